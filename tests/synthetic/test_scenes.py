import numpy as np

from cracksys.synthetic.scenes import generate_scene


def test_generate_scene_is_determined_by_seed():
    first, repeated, other = (generate_scene(seed, 96, 64)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_generate_scene_returns_centerlines_of_dark_cracks_in_separate_bands():
    pixels, cracks = generate_scene(1, 320, 240, widths_px=(4, 6))
    assert [crack.width_px for crack in cracks] == [4, 6]
    for band_index, crack in enumerate(cracks):
        columns, rows = crack.centerline.round().astype(int).T
        assert (rows // 120 == band_index).all()
        assert pixels[rows, columns].max() < 0.5 * np.median(pixels)
