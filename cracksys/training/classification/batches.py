"""Batches for window classification: resized windows with one class each."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cracksys.labels.label_map import FIRST_CRACK, KNOWN_CLEAN, classify_direction, compute_span
from cracksys.labels.types import CLEAN_CLASS
from cracksys.training.augmentation import (
    build_affine_transform,
    jitter_contrast,
    sample_orientation,
    sample_uncropped_transform,
    warp_label_map,
    warp_pixels,
)
from cracksys.training.batch_builder import Batch, BatchBuilder, Sample, stack_samples
from cracksys.training.sample_table import SampleTable

MAX_ROTATION_DEGREES = 12
MAX_DIRECTION_ROTATION_DEGREES = 45  # A direction class is recomputed after the rotation, so any angle is valid.
LABEL_CHECK_PX = 128
"""The size at which a view's label map is rendered to determine its class, whatever the network's input size."""


class WindowBatchBuilder(BatchBuilder):
    """Builds batches with the keys `pixels`, of `input_px` pixels, and `label`.

    With `direction_classes`, the class of an augmented view is the direction of the crack in that view.
    """

    def __init__(self, samples: SampleTable, input_px: int, *, augment: bool, direction_classes: bool) -> None:
        super().__init__(samples, augment=augment)
        self._input_px = input_px
        self._direction_classes = direction_classes

    def build_unaugmented_sample(self, sample: Sample) -> dict[str, np.ndarray]:
        return {"pixels": self._resize_window(sample), "label": self.encode_label(sample.class_name)}

    def build_augmented_batch(self, sample_indices: np.ndarray, rngs: Sequence[Generator]) -> Batch:
        views = []
        for index, rng in zip(sample_indices, rngs, strict=True):
            sample = self.load_sample(index)
            pixels, class_name = self._sample_cropped_view(sample, rng) or self._sample_uncropped_view(sample, rng)
            views.append({"pixels": jitter_contrast(rng, pixels), "label": self.encode_label(class_name)})
        return stack_samples(views)

    def _resize_window(self, sample: Sample) -> np.ndarray:
        window = sample.image.pixels[sample.box.slices]
        return cv2.resize(window, (self._input_px, self._input_px), interpolation=cv2.INTER_AREA)

    def _sample_uncropped_view(self, sample: Sample, rng: Generator) -> tuple[np.ndarray, str]:
        """Return the pixels and class of a random view that contains the whole window of `sample`."""
        max_degrees = MAX_ROTATION_DEGREES * rng.random()
        orientation, class_name = sample_orientation(rng, sample.class_name, self.samples.classes, max_degrees)
        window = self._resize_window(sample)
        transform = sample_uncropped_transform(rng, orientation, window.shape, self._input_px, rng.uniform(0.92, 1))
        return warp_pixels(window, transform, self._input_px), class_name

    def _sample_cropped_view(self, sample: Sample, rng: Generator) -> tuple[np.ndarray, str] | None:
        """Return the pixels and class of a randomly rotated, shifted and zoomed view of `sample`.

        Return None if the image has no label map, or if the label map does not give the view an unambiguous class.
        """
        if sample.image.label_map is None:
            return None
        max_degrees = MAX_DIRECTION_ROTATION_DEGREES if self._direction_classes else MAX_ROTATION_DEGREES
        orientation, class_name = sample_orientation(rng, sample.class_name, self.samples.classes, max_degrees)
        center = sample.center + rng.uniform(-0.1, 0.1, 2) * sample.longest_side_px
        to_unit_square = orientation * rng.uniform(1, 1.25) / sample.longest_side_px

        def build_transform(size: int) -> np.ndarray:
            return build_affine_transform(to_unit_square * size, center, size / 2)

        label_map = warp_label_map(sample.image.label_map, build_transform(LABEL_CHECK_PX), LABEL_CHECK_PX)
        view_class_name = self._classify_view(label_map, class_name)
        if view_class_name is None or view_class_name not in self.samples.classes:
            return None
        return warp_pixels(sample.image.pixels, build_transform(self._input_px), self._input_px), view_class_name

    def _classify_view(self, label_map: np.ndarray, class_name: str) -> str | None:
        """Return the class of a view with `label_map` of a sample of `class_name`, or None if it is ambiguous."""
        if class_name == CLEAN_CLASS:
            return class_name if (label_map == KNOWN_CLEAN).all() else None
        crack_mask = label_map >= FIRST_CRACK
        if compute_span(crack_mask) < LABEL_CHECK_PX // 4:
            return None
        return classify_direction(crack_mask) if self._direction_classes else class_name
