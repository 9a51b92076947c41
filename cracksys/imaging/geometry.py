"""Rectangles in an image: network tiles, TIFF regions, and the sliding windows of the published method."""

from typing import NamedTuple

import numpy as np

WINDOW_PX = 256
"""The side and the stride of a sliding window."""

SCAN_ORIGINS_PX = (0, 96, 176)
"""The published method makes one pass of windows from each of these offsets, in both x and y."""

MAX_SINGLE_REGION_PIXELS = 64_000_000
"""The largest TIFF that is processed as one region."""

REGION_PX = 7168
"""The maximum side of a region of a larger TIFF."""

_REGION_ALIGNMENT_PX = 512


class Box(NamedTuple):
    """A rectangle in whole pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices that crop an array to this box."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def expand(self, margin_px: int, image_width: int, image_height: int) -> Box:
        """Return this box with `margin_px` added on each side, clipped to `image_width` and `image_height`."""
        return Box(
            max(0, self.left - margin_px),
            max(0, self.top - margin_px),
            min(image_width, self.right + margin_px),
            min(image_height, self.bottom + margin_px),
        )

    def translate(self, x_offset: int, y_offset: int) -> Box:
        """Return this box moved right by `x_offset` and down by `y_offset`."""
        return Box(self.left + x_offset, self.top + y_offset, self.right + x_offset, self.bottom + y_offset)

    def relative_to(self, other: Box) -> Box:
        """Return this box in coordinates whose origin is the top left corner of `other`."""
        return self.translate(-other.left, -other.top)

    def to_cells(self, cell_px: int) -> Box:
        """Return this box in units of `cell_px` pixels, with each edge rounded up."""
        return Box(*(_divide_rounding_up(edge, cell_px) for edge in self))

    def contains_box(self, other: Box) -> bool:
        """Return whether all of `other` lies inside this box."""
        return (
            self.left <= other.left
            and self.top <= other.top
            and other.right <= self.right
            and other.bottom <= self.bottom
        )


def partition_image(width: int, height: int, max_side_px: int, alignment_px: int) -> list[Box]:
    """Cover a `width` by `height` image with the minimum number of near-equal, disjoint boxes, in row-major order.

    Each box starts on a multiple of `alignment_px`. No side exceeds `max_side_px` rounded up to such a multiple.
    """

    def split_axis(length: int) -> list[tuple[int, int]]:
        interval_count = _divide_rounding_up(length, max_side_px)
        step = _divide_rounding_up(length, interval_count * alignment_px) * alignment_px
        return [(start, min(length, start + step)) for start in range(0, length, step)]

    return [Box(left, top, right, bottom) for top, bottom in split_axis(height) for left, right in split_axis(width)]


def split_into_regions(width: int, height: int) -> list[Box]:
    """Return the regions in which a `width` by `height` TIFF is read and scored. An ordinary photo is one region."""
    if width * height <= MAX_SINGLE_REGION_PIXELS:
        return [Box(0, 0, width, height)]
    return partition_image(width, height, REGION_PX, _REGION_ALIGNMENT_PX)


def get_window_corners(width: int, height: int, origins: tuple[int, ...] = SCAN_ORIGINS_PX) -> np.ndarray:
    """Return the top left (x, y) of each sliding window in a `width` by `height` image, one pass for each of `origins`.

    The published passes miss the right and bottom edges, so windows flush with those edges are added. Along an
    image side that is shorter than WINDOW_PX, the window spans that side.
    """
    max_x, max_y = max(0, width - WINDOW_PX), max(0, height - WINDOW_PX)
    grids = []
    for origin in origins:
        xs, ys = np.arange(origin, max_x + 1, WINDOW_PX), np.arange(origin, max_y + 1, WINDOW_PX)
        if origin == 0:
            xs, ys = np.union1d(xs, [max_x]), np.union1d(ys, [max_y])
        grids.append(np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2))
    return np.unique(np.concatenate(grids), axis=0)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
