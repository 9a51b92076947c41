"""Random paths and the compositing operations that draw them.

An `image` is float32 RGB in the range 0 to 255. A `path` is an (N, 2) array of (x, y) points one pixel apart.
A `coverage` array holds, for each pixel, the fraction that a shape covers. A `heading` is an angle in radians.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

_SUBPIXEL_BITS = 4  # OpenCV takes fixed-point coordinates, here in sixteenths of a pixel.
_INK_COLORS = (
    (25, 25, 30),
    (60, 60, 65),
    (170, 35, 40),
    (35, 55, 150),
    (240, 240, 235),
    (225, 200, 60),
    (40, 120, 70),
)


@dataclass(frozen=True)
class Line:
    """A straight line of `length` pixels from the (x, y) point `start`."""

    start: np.ndarray
    heading: float
    length: int

    @property
    def tangent(self) -> np.ndarray:
        """The unit vector along the line."""
        return np.array([np.cos(self.heading), np.sin(self.heading)])

    @property
    def normal(self) -> np.ndarray:
        """The unit vector perpendicular to the line."""
        return np.array([-np.sin(self.heading), np.cos(self.heading)])


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_ink_color(rng: Generator) -> np.ndarray:
    """Return the RGB color of a pen, chalk or paint mark."""
    return np.array(_INK_COLORS[rng.integers(len(_INK_COLORS))]) + rng.uniform(-20, 20, 3)


def sample_crossing_line(rng: Generator, size: int) -> Line:
    """Return a line that passes through a square image of `size` pixels."""
    heading = rng.uniform(0, 2 * np.pi)
    if rng.random() < 0.3:  # Structures and cameras are usually level, so axis-aligned lines are more frequent.
        heading = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.03)
    start = rng.uniform(0.15, 0.85, 2) * size - 0.7 * size * np.array([np.cos(heading), np.sin(heading)])
    return Line(start, heading, int(1.6 * size))


def generate_noise_1d(rng: Generator, length: int, period: float) -> np.ndarray:
    """Return `length` samples that interpolate between standard normal values `period` samples apart."""
    knot_count = int(length / period) + 2
    return np.interp(np.linspace(0, knot_count - 1, length), np.arange(knot_count), rng.standard_normal(knot_count))


def integrate_headings(start: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Return the path that takes one unit step from `start` for each of `headings`."""
    return start + np.cumsum(np.stack([np.cos(headings), np.sin(headings)], axis=1), axis=0)


def rasterize_path(
    shape: tuple[int, ...], path: np.ndarray, widths_px: np.ndarray | float, supersampling: int = 3
) -> np.ndarray:
    """Return the coverage of `path` in an image of `shape`. `widths_px` is one width, or one for each point.

    The path is drawn on a grid that is `supersampling` times finer than the pixels. A width below the grid spacing
    is drawn fainter instead of thinner.
    """
    widths_px = np.broadcast_to(widths_px, len(path))
    canvas = np.zeros((shape[0] * supersampling, shape[1] * supersampling), np.uint8)
    points = np.round(((path + 0.5) * supersampling - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
    # OpenCV's lines are an odd number of pixels wide: a center pixel and a half width on each side.
    half_widths = np.round((widths_px * supersampling - 1) / 2).clip(0).astype(int)
    for indices in np.split(np.arange(len(path)), np.flatnonzero(np.diff(half_widths)) + 1):
        first, last = indices[0], indices[-1]
        intensity = int(255 * min(1.0, float(widths_px[first]) * supersampling))
        thickness = max(1, 2 * int(half_widths[first]))
        cv2.polylines(canvas, [points[first : last + 2]], False, (intensity,), thickness, cv2.LINE_8, _SUBPIXEL_BITS)
    return cv2.resize(canvas, shape[1::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def shift_randomly(rng: Generator, coverage: np.ndarray, offset_px: float) -> np.ndarray:
    """Return `coverage` rolled by up to `offset_px` + 1 pixels on each axis, to place a highlight or a shadow."""
    offsets = np.round(rng.uniform(-1, 1, 2) * (1 + offset_px)).astype(int)
    return np.roll(coverage, offsets.tolist(), (0, 1))


def apply_gain(image: np.ndarray, gain: np.ndarray) -> None:
    """Multiply every channel of `image` by the per-pixel `gain`, in place."""
    image *= cv2.merge([gain.astype(np.float32)] * 3)


def blend_color(image: np.ndarray, coverage: np.ndarray, color: np.ndarray) -> None:
    """Blend `color`, an RGB triple or an image, into `image` in place, with `coverage` as its opacity."""
    image += cv2.merge([coverage.astype(np.float32)] * 3) * (color.astype(np.float32) - image)
