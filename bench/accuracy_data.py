"""The data sets of the accuracy benchmark, and a cache of the evaluations that its sections share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data import get_data_directory
from cracksys.evaluation.job import evaluate_images
from cracksys.evaluation.metrics import ImageEvaluation
from cracksys.inference.predictor import Predictor
from cracksys.labels.discovery import read_clean_images, read_labels
from cracksys.labels.label_map import FIRST_CRACK, load_labeled_image
from cracksys.labels.types import LabeledImage
from cracksys.models.bundle import ModelBundle
from cracksys.settings import DetectorSettings
from cracksys.system import get_cpu_count

DATA_SET_NAMES = ("bridges", "uav75-joined", "uav75", "sdnet-photos", "street", "park")
STREET_PHOTO_COUNT = 40  # The last photos of street-clutter by name. The others are training data.
JOINED_COLUMN_COUNT = 5


def read_labeled_images(directory_name: str) -> list[LabeledImage]:
    """Return the labeled images in `directory_name` of $CRACKSYS_TEST_DATA."""
    return read_labels(str(get_data_directory(directory_name))).images


def join_tiles(tiles: Sequence[np.ndarray], column_count: int) -> np.ndarray:
    """Return `tiles`, which have one shape, as a grid of `column_count` columns in row-major order."""
    return np.vstack([np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)])


def create_predictor(model: ModelBundle, threshold: float | None = None) -> Predictor:
    """Return the predictor that `cracksys evaluate --device cpu` uses for `model` and `threshold`."""
    return Predictor.from_settings(model, DetectorSettings(device="cpu", threshold=threshold), thread_count=1)


@dataclass
class Benchmark:
    """The options of one run, with its data sets and evaluations. Each is computed at most once, on first use."""

    model: ModelBundle
    baseline_model: ModelBundle | None
    paper_model: ModelBundle | None
    data_set_names: Sequence[str]
    max_image_count: int | None
    min_threshold: float
    calibration_plot_path: Path
    temp_directory: Path
    _images: dict[str, list[LabeledImage]] = field(default_factory=dict)
    _evaluations: dict[tuple[str, str, float], list[ImageEvaluation]] = field(default_factory=dict)

    def select_data_sets(self, *names: str) -> list[str]:
        """Return those of `names` that --data selects."""
        return [name for name in names if name in self.data_set_names]

    def get_images(self, name: str) -> list[LabeledImage]:
        """Return up to `max_image_count` images of the data set `name`."""
        if name not in self._images:
            self._images[name] = self._read_data_set(name)[: self.max_image_count]
        return self._images[name]

    def evaluate_data_set(
        self, name: str, model: ModelBundle | None = None, threshold: float | None = None
    ) -> list[ImageEvaluation]:
        """Evaluate `model` (default: `self.model`) on the data set `name`, at `threshold` (default: the model's)."""
        model = model or self.model
        key = name, model.card.model_id, threshold or model.card.threshold
        if key not in self._evaluations:
            evaluations = evaluate_images(create_predictor(model, threshold), self.get_images(name), get_cpu_count())
            self.store_evaluations(name, model, evaluations, threshold)
        return self._evaluations[key]

    def store_evaluations(
        self, name: str, model: ModelBundle, evaluations: list[ImageEvaluation], threshold: float | None = None
    ) -> None:
        """Cache the `evaluations` of `model` on the data set `name` at `threshold`. Exit if an image was left out."""
        if errors := [evaluation.error for evaluation in evaluations if evaluation.error]:
            raise SystemExit(f"the data set '{name}' is incomplete: {'; '.join(errors)}")
        self._evaluations[name, model.card.model_id, threshold or model.card.threshold] = evaluations

    def _read_data_set(self, name: str) -> list[LabeledImage]:
        match name:
            case "uav75-joined":
                return [self._write_joined_photo()]
            case "street":
                return read_clean_images(str(get_data_directory("street-clutter"))).images[-STREET_PHOTO_COUNT:]
            case "park":
                return read_clean_images(str(get_data_directory("cameras")), exclude="Landscape").images
            case _:
                return read_labeled_images(name)

    def _write_joined_photo(self) -> LabeledImage:
        """Join the 25 crops of uav75, in the order of their names, into one lossless photo of 2560 x 2560 px."""
        crops = [load_labeled_image(image) for image in read_labeled_images("uav75")]
        photo_path, mask_path = self.temp_directory / "uav75.png", self.temp_directory / "uav75_mask.png"
        pixels = join_tiles([crop.pixels for crop in crops], JOINED_COLUMN_COUNT)
        crack_mask = join_tiles([crop.label_map for crop in crops], JOINED_COLUMN_COUNT) >= FIRST_CRACK
        Image.fromarray(pixels).save(photo_path, compress_level=1)
        Image.fromarray(crack_mask.astype(np.uint8) * 255).save(mask_path, compress_level=1)
        return LabeledImage(str(photo_path), mask_location=str(mask_path))
