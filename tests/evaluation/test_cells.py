import numpy as np

from cracksys.evaluation.cells import classify_cells, compute_cell_scores
from cracksys.inference.results import Crack
from cracksys.labels.label_map import FIRST_CRACK, rasterize_annotations
from cracksys.labels.types import Annotation, LabeledImage


def build_horizontal_crack(left, right, score):
    return Crack(0, 0, 0, 0, f"POLYGON (({left} 0, {right} 0, {right} 2, {left} 2, {left} 0))", score, "crack")


def test_classify_cells_applies_min_span_and_clean_margin():
    label_map = np.zeros((300, 1024), np.uint8)
    label_map[10, :64] = FIRST_CRACK  # Exactly the minimum span.
    label_map[100:163, 400] = FIRST_CRACK  # One pixel less.
    label_map[290, 1000] = FIRST_CRACK  # One pixel in a partial cell.
    label_map[100, 736] = FIRST_CRACK  # 32 px from the next cell.
    is_cracked, is_clean = classify_cells(label_map)
    assert is_cracked.tolist() == [[True, False, False, False], [False] * 4]
    assert is_clean.tolist() == [[False] * 4, [True, True, True, False]]


def test_classify_cells_applies_no_margin_when_labels_are_whole_cells():
    image = LabeledImage("a.jpg", annotations=(Annotation.from_box(0.333333, 0, 0.666667, 0.5),))
    label_map, _ = rasterize_annotations(image, 768, 512)
    is_cracked, is_clean = classify_cells(label_map)
    assert is_cracked.tolist() == [[False, True, False], [False] * 3]
    assert (is_clean == ~is_cracked).all()


def test_compute_cell_scores_returns_highest_threshold_that_reaches_flagged_span():
    cracks = [
        build_horizontal_crack(0, 16, 0.9),  # This and the next crack reach the span only together.
        build_horizontal_crack(50, 66, 0.6),
        build_horizontal_crack(481, 768, 0.8),  # 31 px in the second cell, and all of the third.
    ]
    assert compute_cell_scores(cracks, 1024, 300).tolist() == [[0.6, 0, 0.8, 0], [0] * 4]
