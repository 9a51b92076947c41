from dataclasses import replace

import numpy as np
import pytest
import shapely

from cracksys.evaluation.job import evaluate_photo
from cracksys.evaluation.matching import match_cracks
from cracksys.evaluation.metrics import ImageEvaluation, compute_crack_metrics
from cracksys.file_status import FileStatus
from cracksys.inference.results import Crack, DetectionResult
from cracksys.labels.label_map import FIRST_CRACK
from cracksys.labels.types import LabeledImage


def build_row(left, right, y=100, score=0.9):
    centerline = shapely.multilinestrings([[(left, y), (right, y)]])
    outline = shapely.box(left, y - 2, right, y + 2)
    return Crack(left, y - 2, right, y + 2, outline.wkt, score, "crack", centerline.wkt)


def build_label_map(*intervals, top=100, bottom=102):
    label_map = np.zeros((301, 1001), np.uint8)
    for left, right in intervals:
        label_map[top:bottom, left:right] = FIRST_CRACK
    return label_map


@pytest.mark.parametrize(
    ("intervals", "expected_count"),
    [
        ([(0, 64)], 1),
        ([(0, 60)], 0),
        ([(0, 100), (132, 300)], 1),
        ([(0, 100), (136, 300)], 2),
        ([(0, 20), (44, 64)], 1),
    ],
)
def test_match_cracks_closes_gaps_and_applies_min_span(intervals, expected_count):
    assert len(match_cracks(build_label_map(*intervals), []).labeled) == expected_count


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (build_row(0, 200, y=132), True),
        (build_row(0, 200, y=137), False),
        (build_row(0, 456), True),  # 232 px are within 32 px of the label.
        (build_row(0, 472), False),
        (build_row(50, 50), True),
        (build_row(1001, 1001, y=301), False),
    ],
)
def test_match_cracks_marks_row_true_when_half_of_centerline_is_near_label(row, expected):
    (reported,) = match_cracks(build_label_map((0, 200)), [row]).reported
    assert reported.is_true is expected


@pytest.mark.parametrize(("left", "expected"), [(0, True), (256, False)])
def test_match_cracks_marks_window_row_true_when_outline_contains_label(left, expected):
    window = Crack(left, 0, left + 256, 256, shapely.box(left, 0, left + 256, 256).wkt, 0.9, "crack")
    (reported,) = match_cracks(build_label_map((0, 200)), [window]).reported
    assert reported.is_true is expected


@pytest.mark.parametrize(("right", "expected_score"), [(376, 0.9), (360, 0)])
def test_match_cracks_finds_crack_when_half_of_centerline_is_near_row(right, expected_score):
    (labeled,) = match_cracks(build_label_map((0, 800)), [build_row(0, right)]).labeled
    assert labeled.found_score == expected_score
    assert labeled.focus[0] > right + 32


def test_match_cracks_finds_wide_label_by_its_centerline():
    (labeled,) = match_cracks(build_label_map((0, 1000), top=50, bottom=250), [build_row(0, 1000, y=150)]).labeled
    assert labeled.found_score == 0.9


def test_match_cracks_returns_centerline_for_each_component_fuzz():
    generator = np.random.default_rng(0)
    for _ in range(100):
        label_map = np.zeros(generator.integers(1, 200, 2), np.uint8)
        side_px = generator.integers(1, 14)
        for y, x in generator.integers(0, 200, (20, 2)):
            label_map[y : y + side_px, x : x + side_px] = FIRST_CRACK
        assert all(labeled.length_px > 0 for labeled in match_cracks(label_map, [build_row(0, 90)]).labeled)


def test_compute_crack_metrics_equals_separate_matching_at_each_threshold():
    label_map = build_label_map((0, 600), (800, 1000))
    rows = [build_row(0, 200), build_row(220, 400, score=0.6), build_row(420, 600, score=0.4), build_row(0, 99, y=250)]
    evaluation = ImageEvaluation(matching=match_cracks(label_map, rows))
    assert compute_crack_metrics([evaluation], 0.6) == {
        "matched_photos": 1,
        "labelled_cracks": 2,
        "reported_cracks": 3,
        "crack_precision": 0.6667,
        "crack_recall": 0.5,
        "false_cracks_per_photo": 1,
        "rows_per_found_crack": 2,
    }
    for threshold in (0.3, 0.6, 0.7, 0.95):
        matching = match_cracks(label_map, [row for row in rows if row.score >= threshold])
        expected = compute_crack_metrics([replace(evaluation, matching=matching)], threshold)
        assert compute_crack_metrics([evaluation], threshold) == expected


@pytest.mark.parametrize(
    ("label_map", "is_complete", "expected_count"),
    [
        (build_label_map((0, 256)), True, 1),
        (build_label_map((0, 256), top=0, bottom=2), True, 1),
        (build_label_map((0, 256), top=0, bottom=256), True, None),
        (build_label_map((0, 256)), False, None),
    ],
    ids=["mask", "mask at cell corner", "whole cell", "partly labeled"],
)
def test_evaluate_photo_counts_cracks_only_when_labels_locate_all(label_map, is_complete, expected_count):
    image = LabeledImage("a.jpg", is_complete=is_complete)
    evaluation = evaluate_photo(image, label_map, DetectionResult(FileStatus.OK, cracks=()))
    assert compute_crack_metrics([evaluation], 0.5)["labelled_cracks"] == expected_count
