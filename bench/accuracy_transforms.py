"""The sections of the accuracy benchmark that flip, rotate or resize the photos.

The detections are mapped back to the original photo, so that the cells and their labels are the same in every row.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import shapely

from bench.accuracy_data import Benchmark, create_predictor
from bench.output import print_header, print_row
from cracksys.evaluation.metrics import ImageEvaluation, compute_cell_metrics, evaluate_cells
from cracksys.imaging.decode import get_upright_size, open_header
from cracksys.inference.predictor import Predictor
from cracksys.labels.label_map import load_labeled_image
from cracksys.labels.types import LabeledImage
from cracksys.storage.locations import read_file
from cracksys.system import get_cpu_count

PointMapping = Callable[[np.ndarray], np.ndarray]
Transform = Callable[[np.ndarray], tuple[np.ndarray, PointMapping]]
"""From pixels to the transformed pixels, and the mapping from their (x, y) points back to the original."""

SCALE_FACTORS = {"sdnet-photos": (0.25, 0.5, 1), "uav75": (0.5, 1, 2)}
PIXEL_COUNTS_OF_16_MP = range(15_000_000, 17_000_000)
COPY_PIXEL_COUNT = 8_000_000


def flip_photo(pixels: np.ndarray) -> tuple[np.ndarray, PointMapping]:
    width = pixels.shape[1]
    return cv2.flip(pixels, 1), lambda points: points * (-1, 1) + (width, 0)


def rotate_photo(pixels: np.ndarray) -> tuple[np.ndarray, PointMapping]:
    width = pixels.shape[1]
    return cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE), lambda points: points[:, ::-1] * (-1, 1) + (width, 0)


def resize_photo(pixels: np.ndarray, factor: float) -> tuple[np.ndarray, PointMapping]:
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=interpolation), lambda points: points / factor


def resize_to_8_mp(pixels: np.ndarray) -> tuple[np.ndarray, PointMapping]:
    return resize_photo(pixels, math.sqrt(COPY_PIXEL_COUNT / math.prod(pixels.shape[:2])))


def evaluate_transformed_images(
    predictor: Predictor, images: Sequence[LabeledImage], transform: Transform
) -> list[ImageEvaluation]:
    """Run `predictor` on each of `images` after `transform`, and count its cells in the original photo."""

    def evaluate_transformed_image(image: LabeledImage) -> ImageEvaluation:
        decoded_image = load_labeled_image(image)
        pixels, map_to_original = transform(decoded_image.pixels)
        cracks = [
            replace(crack, outline=shapely.transform(shapely.from_wkt(crack.outline), map_to_original).wkt)
            for crack in predictor.predict_pixels(pixels).cracks or ()
        ]
        return evaluate_cells(decoded_image.label_map, cracks)

    with ThreadPoolExecutor(get_cpu_count()) as executor:
        return list(executor.map(evaluate_transformed_image, images))


def has_16_mp(image: LabeledImage) -> bool:
    return math.prod(get_upright_size(open_header(read_file(image.location)))) in PIXEL_COUNTS_OF_16_MP


def print_invariance_table(benchmark: Benchmark) -> None:
    """The change in cell F1 after a flip, after a quarter turn, and on an 8 MP copy of each 16 MP photo."""
    predictor = create_predictor(benchmark.model)
    print_header("Data", "Transform", "Photos", "Cell F1, original", "Cell F1, transformed", "Change")
    for name in benchmark.select_data_sets("bridges", "sdnet-photos", "uav75"):
        images, evaluations = benchmark.get_images(name), benchmark.evaluate_data_set(name)
        all_indices = range(len(images))
        for title, transform, indices in (
            ("flip", flip_photo, all_indices),
            ("quarter turn", rotate_photo, all_indices),
            ("8 MP copy of 16 MP", resize_to_8_mp, [index for index in all_indices if has_16_mp(images[index])]),
        ):
            if not indices:
                continue
            original = [evaluations[index] for index in indices]
            transformed = evaluate_transformed_images(predictor, [images[index] for index in indices], transform)
            original_f1, transformed_f1 = (
                compute_cell_metrics(group, predictor.threshold)["cell_f1"] for group in (original, transformed)
            )
            change = None if original_f1 is None else f"{transformed_f1 - original_f1:+.3f}"
            print_row(f"`{name}`", title, len(indices), original_f1, transformed_f1, change)


def print_scale_table(benchmark: Benchmark) -> None:
    """Recall and clean cells flagged on resized photos."""
    predictor = create_predictor(benchmark.model)
    print_header("Data", "Scale", "Recall", "Clean cells flagged")
    for name in benchmark.select_data_sets(*SCALE_FACTORS):
        for factor in SCALE_FACTORS[name]:
            if factor == 1:
                evaluations = benchmark.evaluate_data_set(name)
            else:
                transform = partial(resize_photo, factor=factor)
                evaluations = evaluate_transformed_images(predictor, benchmark.get_images(name), transform)
            metrics = compute_cell_metrics(evaluations, predictor.threshold)
            print_row(f"`{name}`", factor, metrics["recall"], metrics["clean_cells_flagged"])
