"""Noise, concrete and cracks. `drawing` defines the array conventions."""

import cv2
import numpy as np
from numpy.random import Generator

from cracksys.synthetic.drawing import (
    Line,
    apply_gain,
    blend_color,
    generate_noise_1d,
    integrate_headings,
    rasterize_path,
    sample_crossing_line,
    sample_ink_color,
    sample_log_uniform,
    shift_randomly,
)

# Each octave is (feature size in pixels, amplitude).
_CONCRETE_OCTAVES = ((400, 0.04), (60, 0.02), (8, 0.015), (2, 0.025))
_CRACK_HEADING_OCTAVES = ((2.5, 1.1), (7, 1.0), (22, 0.7), (70, 0.6))


def generate_noise(rng: Generator, height: int, width: int, feature_px: float) -> np.ndarray:
    """Return smooth noise with features of `feature_px` pixels and a standard deviation of about 1."""
    coarse = rng.standard_normal((int(height / feature_px) + 2, int(width / feature_px) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def generate_modulation(rng: Generator, image: np.ndarray, amplitude: float) -> np.ndarray:
    """Return a factor for each pixel of `image` that varies smoothly around 1 by about `amplitude`."""
    noise = generate_noise(rng, image.shape[0], image.shape[1], sample_log_uniform(rng, 3, 30))
    return (1 + amplitude * noise).clip(0, 1.6)


def generate_concrete(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return a float32 RGB image of gray concrete with mottling, grain and pores."""
    brightness = 1 + sum(
        amplitude * generate_noise(rng, height, width, feature_px) for feature_px, amplitude in _CONCRETE_OCTAVES
    )
    pores = (generate_noise(rng, height, width, 7) - 2.6).clip(0, 0.5)
    color = rng.uniform(145, 185) + np.array([1, 0, -1]) * rng.uniform(-2, 7)
    return np.asarray(brightness - pores, np.float32)[..., None] * color.astype(np.float32)


def generate_crack_path(
    rng: Generator, start: np.ndarray, heading: float, length: int, grain_px: float = 1.0
) -> np.ndarray:
    """Return a path of `length` points from `start`.

    The mean direction is `heading`. Aggregate deflects a real crack at every scale, so the direction has several
    octaves of noise, whose periods are proportional to `grain_px`.
    """
    roughness = rng.uniform(0.18, 0.45)
    deflections = sum(
        amplitude * generate_noise_1d(rng, length, period * grain_px) for period, amplitude in _CRACK_HEADING_OCTAVES
    )
    return integrate_headings(start, heading + roughness * np.asarray(deflections))


def add_crack(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Draw a crack in place on the square `image`, dark enough to be visible on its texture, and return its mask."""
    line = sample_crossing_line(rng, len(image))
    width_px = sample_log_uniform(rng, 0.35, 2.0) if rng.random() < 0.75 else sample_log_uniform(rng, 2, 22)
    grain_px = sample_log_uniform(rng, 0.7, 2.0) * max(1.0, width_px / 3)
    paths = _generate_branching_paths(rng, line, grain_px)

    coverage = np.zeros(image.shape[:2], np.float32)
    centerline_mask = np.zeros(image.shape[:2], np.uint8)
    for index, path in enumerate(paths):
        width_factors = np.exp(
            0.25 * generate_noise_1d(rng, len(path), 5 * grain_px) + 0.25 * generate_noise_1d(rng, len(path), 40)
        )
        branch_factor = 0.75 if index else 1
        coverage = np.maximum(coverage, rasterize_path(image.shape, path, width_factors * width_px * branch_factor))
        cv2.polylines(centerline_mask, [np.round(path).astype(np.int32)], False, (1,), 2)

    depth = sample_log_uniform(rng, _compute_min_visible_depth(image, width_px), 0.95)
    gain = 1 - (depth * coverage * generate_modulation(rng, image, 0.25)).clip(0, 0.95)
    if rng.random() < 0.3:  # A highlight on the edge that faces the light.
        gain += rng.uniform(0.1, 0.4) * depth * (shift_randomly(rng, coverage, width_px / 2) - coverage).clip(0)
    if rng.random() < 0.3:  # Moisture, dirt or efflorescence along the crack.
        halo = cv2.GaussianBlur(centerline_mask.astype(np.float32), (0, 0), rng.uniform(1.5, 6))
        gain *= 1 + rng.uniform(-0.25, 0.25) * halo / (halo.max() + 1e-6) * generate_modulation(rng, image, 0.4)
    apply_gain(image, gain)

    if rng.random() < 0.08:  # Inspectors mark a crack with a line next to it.
        pen_path = cv2.blur(paths[0], (1, 31), borderType=cv2.BORDER_REPLICATE)
        pen_path += rng.choice((-1, 1)) * (width_px + rng.uniform(5, 14)) * line.normal
        pen_coverage = rasterize_path(image.shape, pen_path, rng.uniform(1, 4)) * (1 - centerline_mask) * 0.8
        blend_color(image, pen_coverage, sample_ink_color(rng))
    return (centerline_mask > 0) | (coverage > 0.5)


def _generate_branching_paths(rng: Generator, line: Line, grain_px: float) -> list[np.ndarray]:
    """Return the main path of a crack along `line`, followed by up to two branches."""
    main_path = generate_crack_path(rng, line.start, line.heading, int(line.length * rng.uniform(0.6, 1.2)), grain_px)
    paths = [main_path]
    for _ in range(rng.choice(3, p=(0.65, 0.25, 0.1))):
        branch_point = main_path[rng.integers(len(main_path))]
        heading = line.heading + rng.choice((-1, 1)) * rng.uniform(0.4, 1.4)
        length = int(line.length * rng.uniform(0.15, 0.6))
        paths.append(generate_crack_path(rng, branch_point, heading, length, grain_px))
    return paths


def _compute_min_visible_depth(image: np.ndarray, width_px: float) -> float:
    """Return the fraction of the light that a crack of `width_px` must absorb to be visible on `image`."""
    green = image[..., 1]
    texture_contrast = float(np.abs(green - cv2.blur(green, (5, 5))).mean() / (green.mean() + 1))
    min_depth = min(0.8, max(0.12, 5.5 * texture_contrast) / min(width_px, 1.3))
    return max(min_depth, 0.35 if width_px > 2.5 else 0)
