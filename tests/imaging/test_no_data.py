import numpy as np
import pytest

from cracksys.imaging.no_data import RIM_PX, find_no_data_areas


def make_gray_pixels():
    return np.full((481, 643, 3), 128, np.uint8)


@pytest.mark.parametrize("margin", [np.s_[:10], np.s_[-10:], np.s_[:, -10:], np.s_[200:330, 200:330]])
def test_find_no_data_areas_excludes_black_margin_or_hole_with_rim(margin):
    pixels = make_gray_pixels()
    pixels[margin] = 0
    areas = find_no_data_areas(pixels, None, np.asarray)
    assert areas.data_mask is None
    assert not areas.valid_mask[margin].any()
    assert (pixels[..., 0] == 0).sum() < (areas.valid_mask == 0).sum() < areas.valid_mask.size / 10


def test_find_no_data_areas_keeps_wide_black_crack_that_touches_masked_area():
    pixels = make_gray_pixels()
    pixels[:, :150] = pixels[200:260] = 0
    areas = find_no_data_areas(pixels, (pixels[..., 0] > 0).view(np.uint8), np.asarray)
    assert not areas.data_mask[:, :148].any()
    assert not areas.valid_mask[:, : 148 + RIM_PX].any()
    assert areas.valid_mask[:, 220:].all()
