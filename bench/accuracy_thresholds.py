"""The sections of the accuracy benchmark that vary the threshold: precision against recall, and calibration."""

from pathlib import Path

import numpy as np

from bench.accuracy_data import DATA_SET_NAMES, Benchmark, create_predictor
from bench.accuracy_summary import CRACK_METRIC_NAMES, format_metric
from bench.output import print_header, print_row
from cracksys.evaluation.job import evaluate_image
from cracksys.evaluation.metrics import ImageEvaluation, compute_metrics

SWEEP_METRIC_NAMES = ("precision", "recall", "cell_f1", "clean_cells_flagged", *CRACK_METRIC_NAMES)
SWEEP_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
CALIBRATION_BIN_COUNT = 10


def list_outlines(evaluation: ImageEvaluation, threshold: float) -> list[str]:
    """Return the outlines of the rows of `evaluation` that reach `threshold`."""
    return [row.crack.outline for row in evaluation.matching.reported if row.crack.score >= threshold]


def is_single_pass_exact(benchmark: Benchmark, name: str) -> bool:
    """Return whether the threshold only filters the rows of the pass at `min_threshold` over the data set `name`.

    It does not for a window classifier, or below the hysteresis threshold of a segmenter, where it changes the
    outlines. The check runs the image with the most rows at the model's own threshold.
    """
    evaluations = benchmark.evaluate_data_set(name, threshold=benchmark.min_threshold)
    index = max(range(len(evaluations)), key=lambda index: len(evaluations[index].matching.reported))
    threshold = max(benchmark.model.card.threshold, benchmark.min_threshold)
    expected = evaluate_image(create_predictor(benchmark.model, threshold), benchmark.get_images(name)[index])
    return list_outlines(evaluations[index], threshold) == list_outlines(expected, threshold)


def print_threshold_table(benchmark: Benchmark) -> None:
    """Precision against recall, by threshold."""
    card = benchmark.model.card
    thresholds = sorted({*SWEEP_THRESHOLDS, card.threshold, benchmark.min_threshold})
    print_header("Data", "Threshold", *(name.replace("_", " ") for name in SWEEP_METRIC_NAMES))
    for name in benchmark.select_data_sets(*DATA_SET_NAMES):
        is_exact = is_single_pass_exact(benchmark, name)
        for threshold in thresholds[thresholds.index(benchmark.min_threshold) :]:
            pass_threshold = benchmark.min_threshold if is_exact else threshold
            metrics = compute_metrics(benchmark.evaluate_data_set(name, None, pass_threshold), threshold, card.classes)
            title = f"**{threshold}**" if threshold == card.threshold else str(threshold)
            print_row(f"`{name}`", title, *(format_metric(key, metrics[key]) for key in SWEEP_METRIC_NAMES))


def print_calibration_table(benchmark: Benchmark) -> None:
    """Score against the fraction of true rows on bridges. Also writes the plot to --calibration-plot."""
    evaluations = benchmark.evaluate_data_set("bridges", threshold=benchmark.min_threshold)
    rows = [row for evaluation in evaluations for row in evaluation.matching.reported]
    if not rows:
        print(f"\nNo row reaches the threshold {benchmark.min_threshold}.")
        return
    scores, is_true = np.array([row.crack.score for row in rows]), np.array([row.is_true for row in rows])
    bin_indices = np.minimum((scores * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    used_bins, positions, row_counts = np.unique(bin_indices, return_inverse=True, return_counts=True)
    mean_scores = np.bincount(positions, scores) / row_counts
    true_fractions = np.bincount(positions, is_true) / row_counts

    print_header("Score", "Rows", "Mean score", "Fraction of true rows")
    for bin_index, *cells in zip(used_bins, row_counts, mean_scores, true_fractions, strict=True):
        print_row(f"{bin_index / CALIBRATION_BIN_COUNT} to {(bin_index + 1) / CALIBRATION_BIN_COUNT}", *cells)
    calibration_error = np.average(np.abs(mean_scores - true_fractions), weights=row_counts)
    write_calibration_plot(benchmark.calibration_plot_path, mean_scores, true_fractions, row_counts)
    print(f"\nExpected calibration error: {calibration_error:.3f}, over {len(rows)} rows.")
    print(f"\n![Calibration plot]({benchmark.calibration_plot_path})")


def write_calibration_plot(
    path: Path, mean_scores: np.ndarray, true_fractions: np.ndarray, row_counts: np.ndarray
) -> None:
    """Write a PNG to `path` of `true_fractions` against `mean_scores`, with `row_counts` and 95% Wilson intervals."""
    from matplotlib.figure import Figure
    from scipy.stats import binomtest

    intervals = [
        binomtest(round(fraction * count), int(count)).proportion_ci(method="wilson")
        for fraction, count in zip(true_fractions, row_counts, strict=True)
    ]
    figure = Figure(figsize=(5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), "--", color="gray", linewidth=1, label="Perfect calibration")
    axes.vlines(mean_scores, *np.transpose(intervals), alpha=0.4, label="95% interval")
    axes.plot(mean_scores, true_fractions, "o-", label="Rows on bridges, with counts")
    for score, fraction, count in zip(mean_scores, true_fractions, row_counts, strict=True):
        axes.annotate(str(count), (score, fraction), (4, -12), textcoords="offset points")
    axes.set(xlabel="Score", ylabel="Fraction of true rows", xlim=(0, 1.06), ylim=(-0.06, 1.03))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format="png", dpi=120)
