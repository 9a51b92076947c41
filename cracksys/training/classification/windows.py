"""Select the windows of an annotated photo whose class is unambiguous."""

from collections import defaultdict

import cv2
import numpy as np

from cracksys.imaging.geometry import SCAN_ORIGINS_PX, WINDOW_PX, Box
from cracksys.labels.label_map import FIRST_CRACK, KNOWN_CLEAN, classify_direction, compute_span, get_dominant_class
from cracksys.labels.types import CLEAN_CLASS
from cracksys.training.sample_table import Window
from cracksys.training.task import iter_scan_windows

DIRECTION_WINDOW_PX = 128
"""Smaller than a scan's window, so that an image of a crack also has clean windows."""


def find_scan_windows(label_map: np.ndarray, class_names: tuple[str, ...]) -> list[Window]:
    """Return the scan windows of `label_map` that are entirely clean, or in which a crack spans a quarter or more.

    `class_names` are the crack classes of `label_map`.
    """
    min_crack_span = min(WINDOW_PX, max(label_map.shape)) // 4
    windows = []
    for box in iter_scan_windows(label_map, SCAN_ORIGINS_PX):
        window_labels = label_map[box.slices]
        if compute_span(window_labels >= FIRST_CRACK) >= min_crack_span:
            windows.append(Window(box, get_dominant_class(window_labels, class_names)))
        elif (window_labels == KNOWN_CLEAN).all():
            windows.append(Window(box, CLEAN_CLASS))
    return windows


def find_direction_windows(pixels: np.ndarray, label_map: np.ndarray) -> list[Window]:
    """Return one window of the image `pixels` for each class, clean or a crack direction, that `label_map` has."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    height, width = label_map.shape
    stride = DIRECTION_WINDOW_PX // 2
    boxes_by_class: dict[str, list[Box]] = defaultdict(list)
    for top in range(0, height - DIRECTION_WINDOW_PX + 1, stride):
        for left in range(0, width - DIRECTION_WINDOW_PX + 1, stride):
            box = Box(left, top, left + DIRECTION_WINDOW_PX, top + DIRECTION_WINDOW_PX)
            # Clean windows would contain padding more often than cracked ones, which would reveal the class.
            if not _has_dark_padding(gray[box.slices]) and (class_name := _classify_window(label_map[box.slices])):
                boxes_by_class[class_name].append(box)
    return [Window(boxes[len(boxes) // 2], class_name) for class_name, boxes in boxes_by_class.items()]


def _has_dark_padding(gray: np.ndarray) -> bool:
    """Return whether a corner of the window `gray` is much darker than its median."""
    corners = gray[[0, 0, -1, -1], [0, -1, 0, -1]]
    return bool((corners < 0.35 * np.median(gray)).any())


def _classify_window(label_map: np.ndarray) -> str | None:
    """Return the clean class or the crack direction of the window `label_map`, or None if it is ambiguous."""
    if (label_map == KNOWN_CLEAN).all():
        return CLEAN_CLASS
    crack_mask = label_map >= FIRST_CRACK
    return classify_direction(crack_mask) if compute_span(crack_mask) >= DIRECTION_WINDOW_PX // 2 else None
