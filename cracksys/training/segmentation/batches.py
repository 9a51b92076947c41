"""Batches for segmentation: patches with per-pixel targets, augmented one 2 x 2 mosaic at a time."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cracksys.labels.label_map import FIRST_CRACK, KNOWN_CLEAN, DecodedImage
from cracksys.labels.types import CLEAN_CLASS
from cracksys.synthetic.distractors import add_distractor
from cracksys.synthetic.drawing import sample_log_uniform
from cracksys.synthetic.textures import add_crack, generate_concrete
from cracksys.training.augmentation import (
    apply_camera_effects,
    build_affine_transform,
    sample_orientation,
    sample_uncropped_transform,
    warp_label_map,
    warp_pixels,
)
from cracksys.training.batch_builder import Batch, BatchBuilder, Sample, stack_samples
from cracksys.training.sample_table import SampleTable
from cracksys.training.sampling import PATCHES_PER_MOSAIC
from cracksys.training.segmentation.mosaics import mosaics_to_patches, patches_to_mosaics
from cracksys.training.segmentation.targets import (
    CERTAIN_NEGATIVE,
    IGNORED,
    PATCH_PX,
    POSITIVE,
    WEAK_POSITIVE,
    build_target,
    dilate_mask,
)

MOSAIC_PX = 2 * PATCH_PX
SYNTHETIC_MOSAIC_PROBABILITY = 0.25
WIDE_VIEW_PROBABILITY = 0.4


class MosaicBatchBuilder(BatchBuilder):
    """Builds batches with the keys `pixels`, `target` and `label`.

    With `use_distillation`, some mosaics are synthetic concrete on which only the synthetic cracks are labeled, so that
    the teacher supervises the rest.
    """

    def __init__(self, samples: SampleTable, *, augment: bool, use_distillation: bool) -> None:
        super().__init__(samples, augment=augment)
        self._use_distillation = use_distillation

    def build_unaugmented_sample(self, sample: Sample) -> dict[str, np.ndarray]:
        transform = build_affine_transform(np.eye(2) * PATCH_PX / sample.longest_side_px, sample.center, PATCH_PX / 2)
        return self._render_view(sample.image, sample.class_name, transform, PATCH_PX)

    def build_augmented_batch(self, sample_indices: np.ndarray, rngs: Sequence[Generator]) -> Batch:
        mosaics = [
            self._build_mosaic(sample_indices[start : start + PATCHES_PER_MOSAIC], rngs[start])
            for start in range(0, len(sample_indices), PATCHES_PER_MOSAIC)
        ]
        return {name: np.concatenate([mosaic[name] for mosaic in mosaics]) for name in mosaics[0]}

    def _build_mosaic(self, sample_indices: np.ndarray, rng: Generator) -> Batch:
        """Return the four patches of one mosaic, which share their synthetic content and camera effects.

        The mosaic is synthetic concrete, one wide view of the first of `sample_indices`, or one view of each of them.
        """
        first_sample = self.load_sample(sample_indices[0])
        first_image = first_sample.image
        if self._use_distillation and rng.random() < SYNTHETIC_MOSAIC_PROBABILITY:
            pixels = generate_concrete(rng, MOSAIC_PX, MOSAIC_PX)
            target = np.full((MOSAIC_PX, MOSAIC_PX), IGNORED, np.uint8)
            labels = np.repeat(self.encode_label(CLEAN_CLASS), PATCHES_PER_MOSAIC)
        elif first_image.label_map is not None and rng.random() < WIDE_VIEW_PROBABILITY:
            view = self._sample_view(first_sample, rng, MOSAIC_PX)
            pixels, target = view["pixels"], view["target"]
            labels = np.repeat(view["label"], PATCHES_PER_MOSAIC)
        else:
            views = stack_samples(
                [self._sample_view(self.load_sample(index), rng, PATCH_PX) for index in sample_indices]
            )
            pixels, target = patches_to_mosaics(views["pixels"])[0], patches_to_mosaics(views["target"])[0]
            labels = views["label"]

        # A photo without annotated cracks may show anything, such as a street.
        is_concrete = self._use_distillation or first_image.label_map is None or bool(first_image.class_names)
        image = add_synthetic_content(rng, pixels, target, is_concrete=is_concrete)
        pixels = apply_camera_effects(rng, image, is_mild=bool((target == WEAK_POSITIVE).any()))
        return {"pixels": mosaics_to_patches(pixels[None]), "target": mosaics_to_patches(target[None]), "label": labels}

    def _sample_view(self, sample: Sample, rng: Generator, size: int) -> dict[str, np.ndarray]:
        """Return a view of `sample` of `size` pixels, with a random orientation, zoom and position."""
        classes = self.samples.classes
        if sample.image.label_map is None:
            # Clean crops get the same transforms as cracked crops. Otherwise the transform would reveal the class.
            max_degrees = 0 if rng.random() < 0.7 else 8
            orientation, class_name = sample_orientation(rng, sample.class_name, classes, max_degrees)
            fill_fraction = min(1, rng.uniform(0.7, 1.8))
            transform = sample_uncropped_transform(rng, orientation, sample.image.pixels.shape, size, fill_fraction)
            if class_name == CLEAN_CLASS and rng.random() < 0.25:
                zoom = rng.uniform(0.6, 1.2)
                center = sample_crop_center(rng, sample, size)
                transform = build_affine_transform(orientation * zoom, center, size / 2)
        else:
            # With several crack classes, a class may depend on the direction, so only quarter turns are safe.
            max_degrees = 45 if len(classes) == 2 and rng.random() < 0.6 else 0
            orientation, class_name = sample_orientation(rng, sample.class_name, classes, max_degrees)
            zoom = 1.0 if rng.random() < 0.25 else sample_log_uniform(rng, 0.4, 1.3)
            center = sample_crop_center(rng, sample, size / zoom)
            transform = build_affine_transform(orientation * zoom, center, size / 2)
        return self._render_view(sample.image, class_name, transform, size)

    def _render_view(
        self, image: DecodedImage, class_name: str, transform: np.ndarray, size: int
    ) -> dict[str, np.ndarray]:
        """Return the pixels, target and label of the square of `size` pixels that `transform` selects from `image`."""
        pixels = warp_pixels(image.pixels, transform, size)
        if image.label_map is None:
            target = np.full((size, size), CERTAIN_NEGATIVE if class_name == CLEAN_CLASS else WEAK_POSITIVE, np.uint8)
        else:
            label_map = warp_label_map(image.label_map, transform, size)
            target = build_target(pixels, label_map, has_annotated_cracks=bool(image.class_names))
        return {"pixels": pixels, "target": target, "label": self.encode_label(class_name)}


def sample_crop_center(rng: Generator, sample: Sample, crop_px: float) -> np.ndarray:
    """Return a random (x, y) center for a crop of `crop_px` pixels of `sample`, which keeps the crop in the image.

    The center is near a pixel that is labeled with the sample's class. In an entirely clean window it is near the most
    crack-like of 200 random pixels, which makes the crop a hard negative.
    """
    image, box = sample.image, sample.box
    if image.label_map is None or not image.label_map[box.slices].any():
        green_channel = image.pixels[box.slices][..., 1]
        darkness = cv2.morphologyEx(green_channel, cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8))
        rows = rng.integers(darkness.shape[0], size=200)
        columns = rng.integers(darkness.shape[1], size=200)
        darkest = darkness[rows, columns].argmax()
        row, column = rows[darkest], columns[darkest]
    else:
        label_map = image.label_map[box.slices]
        class_mask = label_map == KNOWN_CLEAN if sample.class_name == CLEAN_CLASS else label_map >= FIRST_CRACK
        row, column = divmod(rng.choice(np.flatnonzero(class_mask)), box.width)
    center = np.array([box.left + column, box.top + row]) + rng.uniform(-0.4, 0.4, 2) * crop_px
    image_size = np.array([image.pixels.shape[1], image.pixels.shape[0]])
    margin = np.minimum(crop_px, image_size) / 2
    return np.asarray(center.clip(margin, image_size - margin))


def add_synthetic_content(rng: Generator, pixels: np.ndarray, target: np.ndarray, *, is_concrete: bool) -> np.ndarray:
    """Return `pixels` as float32 with random distractors and possibly a synthetic crack. Updates `target` in place.

    Less is drawn unless `is_concrete` is true.
    """
    weak_positive_mask = target == WEAK_POSITIVE
    positive_mask = target == POSITIVE
    background = pixels.astype(np.float32)
    if (target == CERTAIN_NEGATIVE).all() and rng.random() < 0.06:
        background = generate_concrete(rng, *target.shape)

    image = background.copy()
    is_occluded = False
    distractor_count = rng.choice(4, p=(0.3, 0.3, 0.25, 0.15) if is_concrete else (0.7, 0.3, 0, 0))
    for _ in range(distractor_count):
        is_occluded |= add_distractor(rng, image)
    # A distractor may darken a labeled crack, but must not erase it.
    image[positive_mask] = np.minimum(image[positive_mask], background[positive_mask])

    if is_occluded:
        target[positive_mask] = IGNORED
    elif rng.random() < (0.55 if is_concrete and not positive_mask.any() else 0.12):
        crack_mask = add_crack(rng, image)
        target[dilate_mask(crack_mask, 5) & (target < IGNORED)] = IGNORED
        target[crack_mask & ~weak_positive_mask] = POSITIVE
    # The loss would take anything drawn on a weak positive for its crack, so restore those pixels.
    cv2.copyTo(background, weak_positive_mask.view(np.uint8), image)
    return image
