import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cracksys.imaging.geometry import REGION_PX, Box, get_window_corners, partition_image, split_into_regions

SIDE_LENGTHS = st.integers(1, 3000)


@given(SIDE_LENGTHS, SIDE_LENGTHS)
def test_get_window_corners_covers_every_pixel(width, height):
    is_covered = np.zeros((height, width), bool)
    for x, y in get_window_corners(width, height):
        is_covered[y : y + 256, x : x + 256] = True
    assert is_covered.all()


@given(SIDE_LENGTHS, SIDE_LENGTHS)
def test_get_window_corners_keeps_every_window_inside_image(width, height):
    corners = get_window_corners(width, height)
    assert len(corners) > 0
    assert (corners >= 0).all()
    assert (corners + np.minimum(256, (width, height)) <= (width, height)).all()


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(64, 2000))
def test_partition_image_covers_every_pixel_once_with_aligned_boxes(width, height, max_side_px):
    cover_counts = np.zeros((height, width), np.uint8)
    for box in partition_image(width, height, max_side_px, 16):
        cover_counts[box.slices] += 1
        assert box.left % 16 == box.top % 16 == 0
    assert (cover_counts == 1).all()


def test_split_into_regions_returns_one_region_up_to_pixel_limit():
    assert split_into_regions(8000, 8000) == [Box(0, 0, 8000, 8000)]


def test_split_into_regions_returns_bounded_regions_above_pixel_limit():
    regions = split_into_regions(8000, 8001)
    assert len(regions) == 4
    assert max(max(region.width, region.height) for region in regions) <= REGION_PX


def test_expand_clips_box_to_image():
    assert Box(5, 20, 95, 40).expand(10, 100, 100) == Box(0, 10, 100, 50)
