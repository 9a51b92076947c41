"""Distractors: features that a model can mistake for cracks.

Each `_draw_*` function modifies a square `image` in place. `drawing` defines the array conventions.
"""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from cracksys.synthetic.drawing import (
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
from cracksys.synthetic.textures import generate_crack_path, generate_modulation, generate_noise

_HANDWRITING_CHARACTERS = list(string.digits * 3 + string.ascii_letters + "./-<>")
_STAIN_COLORS = ((35, 35, 35), (70, 65, 55), (130, 75, 35), (60, 80, 45), (235, 235, 230))
_FOLIAGE_OCTAVES = ((1, 0.4), (3, 0.35), (10, 0.35))  # (feature size in leaves, amplitude)


def add_distractor(rng: Generator, image: np.ndarray) -> bool:
    """Draw a random distractor in place on the square float32 `image`. Return whether it occludes the concrete."""
    draw_functions = list(_DISTRACTOR_PROBABILITIES)
    draw_function = draw_functions[rng.choice(len(draw_functions), p=list(_DISTRACTOR_PROBABILITIES.values()))]
    draw_function(rng, image)
    return draw_function is _draw_foliage


def _draw_joint(rng: Generator, image: np.ndarray) -> None:
    """Draw joints, formwork lines or a fence: straight, often parallel lines with ragged edges."""
    size = len(image)
    line = sample_crossing_line(rng, size)
    normal = line.normal
    width_px = sample_log_uniform(rng, 0.5, 3) if rng.random() < 0.6 else sample_log_uniform(rng, 3, 22)
    spacing_px = 2 * width_px + rng.uniform(3, 90)
    raggedness = rng.uniform(0, 0.35)

    coverage = np.zeros(image.shape[:2], np.float32)
    for index in range(rng.choice((1, 1, 1, 2, 3))):
        headings = line.heading + rng.uniform(0, 0.07) * generate_noise_1d(rng, line.length, 4)
        path = integrate_headings(line.start + normal * spacing_px * index, headings)
        widths_px = width_px * np.exp(raggedness * generate_noise_1d(rng, line.length, 6))
        coverage = np.maximum(coverage, rasterize_path(image.shape, path, widths_px))
    if rng.random() < 0.5:  # Chipped edges, and grit in the groove.
        blurred = cv2.blur(coverage, (3 + int(width_px / 2),) * 2)
        grit = rng.uniform(0.2, 0.8) * generate_noise(rng, size, size, 1.5 + width_px / 4)
        coverage = (blurred * (1.3 + grit) - 0.1).clip(0, 1)
    coverage *= generate_modulation(rng, image, rng.uniform(0, 0.7))

    depth = sample_log_uniform(rng, 0.1, 0.95)
    gain = 1 - (depth * coverage).clip(0, 0.95)
    if rng.random() < 0.55:  # A fin or a step has a lit side.
        gain += rng.uniform(0.05, 0.35) * shift_randomly(rng, coverage, width_px)
    if rng.random() < 0.4:  # Adjacent formwork boards and pours differ in brightness.
        rows, columns = np.ogrid[:size, :size]
        signed_distance = (columns - line.start[0]) * normal[0] + (rows - line.start[1]) * normal[1]
        gain *= 1 + rng.uniform(-0.3, 0.2) * (signed_distance + 0.5).clip(0, 1)
    if rng.random() < 0.3:  # Dirt along the joint.
        gain *= 1 - rng.uniform(0.1, 0.6) * cv2.blur(coverage, (13, 13)) * generate_modulation(rng, image, 0.6)
    apply_gain(image, gain)


def _generate_smooth_path(rng: Generator, size: int, curvature: float, period: float) -> np.ndarray:
    """Return a path through an image of `size` pixels that turns by about `curvature` radians per pixel.

    The curvature changes every `period` pixels.
    """
    line = sample_crossing_line(rng, size)
    heading_offsets = np.cumsum(curvature * generate_noise_1d(rng, line.length, period))
    path = integrate_headings(line.start, line.heading + heading_offsets - heading_offsets.mean())
    return path - path[line.length // 2] + rng.uniform(0.2, 0.8, 2) * size


def _draw_cable(rng: Generator, image: np.ndarray) -> None:
    """Draw a dark, gently curved cable, sometimes with its shadow."""
    width_px = sample_log_uniform(rng, 0.7, 10)
    path = _generate_smooth_path(rng, len(image), sample_log_uniform(rng, 0.001, 0.015), 80)
    coverage = rasterize_path(image.shape, path, width_px)
    if rng.random() < 0.5:
        shadow_depth = rng.uniform(0.1, 0.5)
        apply_gain(image, 1 - shadow_depth * cv2.blur(shift_randomly(rng, coverage, 2 * width_px + 3), (3, 3)))
    blend_color(image, coverage, rng.uniform(10, 110) + rng.uniform(-12, 12, 3))


def _draw_pen_mark(rng: Generator, image: np.ndarray) -> None:
    """Draw a freehand line or handwriting."""
    if rng.random() < 0.55:
        path = _generate_smooth_path(rng, len(image), sample_log_uniform(rng, 0.01, 0.1), rng.uniform(12, 40))
        start_index = rng.integers(len(path) // 2)
        coverage = rasterize_path(image.shape, path[start_index:], sample_log_uniform(rng, 0.7, 6))
    else:
        coverage = _generate_handwriting(rng, len(image))
    opacity = coverage * rng.uniform(0.4, 1) * generate_modulation(rng, image, rng.uniform(0, 0.35))
    blend_color(image, opacity.clip(0, 1), sample_ink_color(rng))


def _generate_handwriting(rng: Generator, size: int) -> np.ndarray:
    """Return the coverage of six distorted characters in a square of `size` pixels."""
    canvas = np.zeros((size, size), np.uint8)
    text = "".join(rng.choice(_HANDWRITING_CHARACTERS, 6))
    origin = int(rng.uniform(0, 0.3) * size), int(rng.uniform(0.4, 0.8) * size)
    font_scale = sample_log_uniform(rng, 0.5, 2.5)
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), 1, cv2.LINE_AA)
    rows, columns = np.indices((size, size), np.float32)
    source_x = columns + 2 * generate_noise(rng, size, size, 20)
    source_y = rows + 2 * generate_noise(rng, size, size, 20)
    distorted = cv2.remap(canvas, source_x, source_y, cv2.INTER_LINEAR)
    return np.rot90(distorted, int(rng.integers(4))).astype(np.float32) / 255


def _draw_shadow(rng: Generator, image: np.ndarray) -> None:
    """Draw the edge of a shadow, a repair or a member. It can be as jagged as a crack, but only one side is dark."""
    line = sample_crossing_line(rng, len(image))
    length, tangent, normal = line.length, line.tangent, line.normal
    if rng.random() < 0.5:
        edge = generate_crack_path(rng, line.start, line.heading, length)
    else:
        edge = integrate_headings(line.start, np.full(length, line.heading))
    outer_corners = [
        edge[-1] + length * tangent,
        edge[-1] + length * (tangent + normal),
        edge[0] + length * (normal - tangent),
        edge[0] - length * tangent,
    ]
    canvas = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(canvas, [np.vstack([edge, outer_corners]).astype(np.int32)], (255,), cv2.LINE_AA)
    coverage = cv2.GaussianBlur(canvas.astype(np.float32) / 255, (0, 0), sample_log_uniform(rng, 0.4, 3))
    if rng.random() < 0.75:
        apply_gain(image, 1 - rng.uniform(0.15, 0.75) * coverage)
    else:
        blend_color(image, coverage, np.array([170, 200, 235]) * rng.uniform(0.1, 1.1) + rng.uniform(-25, 25, 3))


def _draw_stain(rng: Generator, image: np.ndarray) -> None:
    """Draw blotches, or streaks of water or rust."""
    size = len(image)
    elongation = rng.choice((1, 8, 25))
    streaks = generate_noise(rng, max(2, size // elongation), size, sample_log_uniform(rng, 3, 22))
    streaks = np.rot90(cv2.resize(streaks, (size, size)), int(rng.integers(2)))
    density = streaks + 0.25 * generate_noise(rng, size, size, 2.5) + 0.5 * generate_noise(rng, size, size, 50)
    coverage = ((density - rng.uniform(0.3, 1.4)) * sample_log_uniform(rng, 0.6, 4)).clip(0, 1)
    opacity = coverage * rng.uniform(0.2, 0.75)
    blend_color(image, opacity, np.array(_STAIN_COLORS[rng.integers(len(_STAIN_COLORS))]))


def _draw_gauge(rng: Generator, image: np.ndarray) -> None:
    """Draw a crack gauge or a ruler with a printed scale."""
    size = len(image)
    top = int(rng.uniform(0.2, 0.5) * size)
    plate_height = rng.integers(20, 60)
    tick_spacing = rng.integers(4, 14)
    plate, ticks = np.zeros((2, size, size), np.float32)
    plate[top : top + plate_height, size // 10 :] = 1
    ticks[top : top + plate_height // 2, size // 10 :: tick_spacing] = 1
    rotation = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(0, 360), rng.uniform(0.7, 1.6))
    plate, ticks = (cv2.warpAffine(layer, rotation, (size, size)).astype(np.float32) for layer in (plate, ticks))
    apply_gain(image, 1 - 0.5 * shift_randomly(rng, plate, 1.5))
    blend_color(image, plate, rng.uniform(170, 245) + rng.uniform(-10, 10, 3))
    blend_color(image, ticks, sample_ink_color(rng))


def _draw_masonry(rng: Generator, image: np.ndarray) -> None:
    """Draw bricks, paving or panels: short straight joints whose junctions resemble those of cracks."""
    size = len(image)
    brick_height = int(sample_log_uniform(rng, 14, 90))
    brick_length = int(brick_height * rng.uniform(1, 2.5))
    joint_px = rng.integers(1, 5)
    rows, columns = np.ogrid[: 2 * size, : 2 * size]  # Twice the size, so that the rotated pattern fills the image.
    row_offsets = rows // brick_height * (brick_length // 2) * rng.integers(2)
    is_joint = (rows % brick_height < joint_px) | ((columns + row_offsets) % brick_length < joint_px)
    rotation = cv2.getRotationMatrix2D((size, size), rng.uniform(0, 360), rng.uniform(0.75, 1.2))
    rotation[:, 2] = rotation[:, 2] - size / 2
    rotated = cv2.warpAffine(is_joint.astype(np.float32), rotation, (size, size))
    coverage = cv2.GaussianBlur(rotated, (0, 0), rng.uniform(0.3, 1))
    coverage *= generate_modulation(rng, image, rng.uniform(0.1, 0.6)) * generate_modulation(rng, image, 0.3)
    apply_gain(image, 1 - (sample_log_uniform(rng, 0.1, 0.8) * coverage).clip(0, 0.9))


def _draw_foliage(rng: Generator, image: np.ndarray) -> None:
    """Draw leaves or dry grass, with dark gaps and twigs."""
    size = len(image)
    leaf_px = sample_log_uniform(rng, 1.5, 7)
    log_brightness = sum(
        amplitude * generate_noise(rng, size, size, leaf_px * scale) for scale, amplitude in _FOLIAGE_OCTAVES
    )
    color = np.array((95, 130, 60) if rng.random() < 0.7 else (130, 110, 70)) * rng.uniform(0.85, 1.15, 3)
    foliage = np.exp(np.minimum(log_brightness, 0.8), dtype=np.float32)[..., None] * color.astype(np.float32)
    for _ in range(rng.integers(3)):
        line = sample_crossing_line(rng, size)
        twig = generate_crack_path(rng, line.start, line.heading, line.length, grain_px=3)
        apply_gain(foliage, 1 - 0.7 * rasterize_path(image.shape, twig, rng.uniform(1, 4)))
    density = generate_noise(rng, size, size, 150) + 0.4 * log_brightness + rng.uniform(-0.5, 1.5)
    blend_color(image, (3 * density).clip(0, 1), foliage)


_DISTRACTOR_PROBABILITIES: dict[Callable[[Generator, np.ndarray], None], float] = {
    _draw_joint: 0.39,
    _draw_masonry: 0.06,
    _draw_foliage: 0.04,
    _draw_cable: 0.09,
    _draw_pen_mark: 0.15,
    _draw_shadow: 0.12,
    _draw_stain: 0.12,
    _draw_gauge: 0.03,
}
