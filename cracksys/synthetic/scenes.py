"""Whole generated photos with known cracks, for the demo, the tests and the benchmarks."""

from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from cracksys.synthetic.drawing import rasterize_path
from cracksys.synthetic.textures import generate_concrete, generate_crack_path


@dataclass(frozen=True)
class SyntheticCrack:
    """The ground truth of a generated crack. `centerline` is an (N, 2) array of (x, y) pixel indices."""

    centerline: np.ndarray
    width_px: float


def generate_scene(
    seed: int, width: int, height: int, widths_px: tuple[float, ...] = (4,)
) -> tuple[np.ndarray, list[SyntheticCrack]]:
    """Return a uint8 RGB image of concrete with one crack for each of `widths_px`, and those cracks.

    Each crack runs from left to right in its own horizontal band, so that no two intersect.
    """
    rng = np.random.default_rng(seed)
    image = generate_concrete(rng, height, width)
    cracks = []
    for index, width_px in enumerate(widths_px):
        band_height = height / len(widths_px)
        heading = rng.uniform(-0.3, 0.3)
        path = generate_crack_path(rng, np.zeros(2), heading, int(width * 0.75), grain_px=max(2, width_px / 2))
        path -= (path.min(0) + path.max(0)) / 2
        path[:, 1] *= min(1, 0.6 * band_height / np.ptp(path[:, 1]))
        band_center = np.array([width / 2, (index + 0.5) * band_height])
        cracks.append(draw_crack(image, path + band_center, width_px))
    return image.clip(0, 255).astype(np.uint8), cracks


def draw_crack(image: np.ndarray, centerline: np.ndarray, width_px: float, depth: float = 0.7) -> SyntheticCrack:
    """Darken the float32 `image` in place along `centerline`. `depth` is the fraction of the light that is absorbed."""
    left, top = np.maximum(0, centerline.min(0) - width_px - 2).astype(int)
    right, bottom = (centerline.max(0) + width_px + 2).astype(int)
    region = image[top:bottom, left:right]
    coverage = rasterize_path(region.shape, centerline - (left, top), width_px, supersampling=5)
    region *= 1 - depth * coverage[..., None]
    return SyntheticCrack(centerline, width_px)


def simulate_camera(pixels: np.ndarray, blur_px: float = 0.7, noise_std: float = 2, quality: int = 90) -> bytes:
    """Return `pixels` as a JPEG of `quality`, after lens blur (sigma `blur_px`) and sensor noise (`noise_std`)."""
    noise = noise_std * np.random.default_rng(0).standard_normal((*pixels.shape[:2], 1), np.float32)
    captured = (cv2.GaussianBlur(pixels, (0, 0), blur_px) + noise).clip(0, 255).astype(np.uint8)
    return bytes(simplejpeg.encode_jpeg(captured, quality, colorsubsampling="420"))
