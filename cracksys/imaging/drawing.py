"""Draw cracks on a photo."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import shapely

BOX_COLOR = (255, 200, 0)
OUTLINE_COLOR = (255, 45, 85)
_TEXT_COLOR = (20, 20, 20)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_cracks(pixels: np.ndarray, cracks: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return a copy of the upright RGB `pixels` with the outline, box and score of each of `cracks` drawn on it.

    `cracks` are rows of the `cracks` table. The line thickness is proportional to the size of the image.
    """
    canvas = np.array(pixels, order="C")
    thickness = max(1, round(max(canvas.shape[:2]) / 1000))
    for crack in cracks:
        _draw_outline_and_box(canvas, crack, thickness)
    for crack in cracks:  # Scores are drawn last, so that no line crosses one.
        _draw_score(canvas, crack, thickness)
    return canvas


def _draw_outline_and_box(canvas: np.ndarray, crack: Mapping[str, Any], thickness: int) -> None:
    rings = shapely.get_rings(shapely.get_parts(shapely.from_wkt(crack["outline"])))
    polylines = [shapely.get_coordinates(ring).round().astype(np.int32) for ring in rings]
    cv2.polylines(canvas, polylines, True, OUTLINE_COLOR, thickness, cv2.LINE_AA)
    top_left, bottom_right = (crack["x_min"], crack["y_min"]), (crack["x_max"] - 1, crack["y_max"] - 1)
    cv2.rectangle(canvas, top_left, bottom_right, BOX_COLOR, thickness)


def _draw_score(canvas: np.ndarray, crack: Mapping[str, Any], thickness: int) -> None:
    """Draw the score of `crack` above its box, moved inside `canvas` where it would not fit."""
    text, font_scale, padding = f"{crack['score']:.2f}", 0.5 * thickness, 3 * thickness
    (text_width, text_height), _ = cv2.getTextSize(text, _FONT, font_scale, thickness)
    width, height = text_width + 2 * padding, text_height + 2 * padding
    left = max(0, min(crack["x_min"], canvas.shape[1] - width))
    top = max(0, crack["y_min"] - height)
    cv2.rectangle(canvas, (left, top), (left + width, top + height), BOX_COLOR, cv2.FILLED)
    text_origin = left + padding, top + height - padding
    cv2.putText(canvas, text, text_origin, _FONT, font_scale, _TEXT_COLOR, thickness, cv2.LINE_AA)
