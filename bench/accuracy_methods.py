"""The sections of the accuracy benchmark that compare backends, and compare the model with other methods."""

from collections.abc import Sequence

import cv2
import numpy as np
from skimage.filters import sato

from bench.accuracy_data import DATA_SET_NAMES, Benchmark, create_predictor, read_labeled_images
from bench.output import print_header, print_row
from cracksys.evaluation.job import evaluate_images
from cracksys.evaluation.metrics import compute_cell_metrics, select_threshold
from cracksys.inference.centerlines import HYSTERESIS_LOW_THRESHOLD
from cracksys.inference.onnx_backend import OnnxBackend
from cracksys.inference.predictor import Predictor
from cracksys.labels.types import LabeledImage
from cracksys.models.bundle import ModelBundle
from cracksys.system import get_cpu_count

DataSets = dict[str, Sequence[LabeledImage]]

METRIC_NAMES = ("cracked_cells", "clean_cells", "precision", "recall", "cell_f1", "clean_cells_flagged")
RIDGE_LEVELS = (0.015, 0.03, 0.06)


class RidgeFilterBackend(OnnxBackend):
    """Replaces the network with Sato's filter for dark lines. A filter response of `level` gets the logit 0."""

    def __init__(self, level: float) -> None:
        self.level = level

    def score_tile(self, tile: np.ndarray) -> np.ndarray:
        log_gray = np.log(cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8)
        response = sato(log_gray, sigmas=(1, 3), mode="reflect")
        max_pooled = cv2.dilate(response, np.ones((2, 2)), anchor=(0, 0))[::2, ::2]
        return 4 * np.log(max_pooled[None] / self.level + 1e-6)


def tune_ridge_filter(model: ModelBundle, max_image_count: int | None) -> Predictor:
    """Return the ridge filter with the level and threshold that have the best F1 on a sample of the training data."""
    images = read_labeled_images("sdnet-tiles")[::20][:max_image_count]
    images += read_labeled_images("crack-seg")[::40][:max_image_count]
    candidates = []
    for level in RIDGE_LEVELS:
        predictor = Predictor(model, RidgeFilterBackend(level), HYSTERESIS_LOW_THRESHOLD, "half")
        evaluations = evaluate_images(predictor, images, get_cpu_count())
        # There is no threshold if the sample has too few cells.
        threshold = select_threshold(evaluations, use_survey_prior=False) or HYSTERESIS_LOW_THRESHOLD
        cell_f1 = compute_cell_metrics(evaluations, threshold)["cell_f1"] or 0
        candidates.append((cell_f1, level, max(threshold, HYSTERESIS_LOW_THRESHOLD)))
    _, level, threshold = max(candidates)
    return Predictor(model, RidgeFilterBackend(level), threshold)


def print_metrics(title: str, predictor: Predictor, data_sets: DataSets) -> None:
    """Print a row of cell metrics for `predictor` on each of `data_sets`."""
    for name, images in data_sets.items():
        metrics = compute_cell_metrics(evaluate_images(predictor, images, get_cpu_count()), predictor.threshold)
        print_row(title, name, *(metrics[metric_name] for metric_name in METRIC_NAMES))


def print_backend_table(benchmark: Benchmark) -> None:
    """Cell metrics of the CPU export, of plain fp32 and, with a GPU, of CUDA."""
    from cracksys.inference.torch_backend import TorchBackend, is_cuda_available  # Loads torch.

    model = benchmark.model
    data_sets: DataSets = {name: benchmark.get_images(name) for name in benchmark.select_data_sets(*DATA_SET_NAMES)}
    print_header("Backend", "Data", *METRIC_NAMES)
    for name in data_sets:
        metrics = compute_cell_metrics(benchmark.evaluate_data_set(name), model.card.threshold)
        print_row("CPU export", name, *(metrics[metric_name] for metric_name in METRIC_NAMES))
    print_metrics("Plain fp32", Predictor(model, TorchBackend(model, "cpu")), data_sets)
    if is_cuda_available():
        print_metrics("CUDA", Predictor.from_device("cuda", model), data_sets)


def print_method_table(benchmark: Benchmark) -> None:
    """Cell metrics of a ridge filter, and of the published method with --paper-model."""
    names = benchmark.select_data_sets("sdnet-photos", "uav75", "street", "park")
    data_sets: DataSets = {name: benchmark.get_images(name) for name in names}
    print_header("Method", "Data", *METRIC_NAMES)
    # The filter replaces the network of a single-stage segmenter, and uses that model's tracing.
    ridge_filter = tune_ridge_filter(benchmark.baseline_model or benchmark.model, benchmark.max_image_count)
    print_metrics(f"Ridge filter ({ridge_filter.backend.level}, {ridge_filter.threshold})", ridge_filter, data_sets)
    if benchmark.paper_model:
        # The published method is slow, so it gets every third photo: a deck, a pavement and a wall.
        subset: DataSets = {name: images[::3] for name, images in data_sets.items() if name == "sdnet-photos"}
        print_metrics("Published method", create_predictor(benchmark.paper_model), data_sets | subset)
        print_metrics("cracksys", create_predictor(benchmark.model), subset)
