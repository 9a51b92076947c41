import numpy as np
import pytest

from cracksys.evaluation.metrics import (
    CropClasses,
    ImageEvaluation,
    compute_cell_metrics,
    compute_metrics,
    select_threshold,
)
from cracksys.file_status import FileStatus


def build_evaluation(cracked_scores, clean_scores):
    is_cracked = [True] * len(cracked_scores) + [False] * len(clean_scores)
    return ImageEvaluation(np.array(is_cracked), np.array([*cracked_scores, *clean_scores]))


def test_compute_cell_metrics_flags_scores_at_or_above_threshold():
    evaluation = build_evaluation([0.9, 0.5, 0.4, 0], [0.6, 0, 0, 0, 0])
    assert compute_cell_metrics([evaluation], threshold=0.5) == {
        "cracked_cells": 4,
        "clean_cells": 5,
        "precision": 0.6667,
        "recall": 0.5,
        "cell_f1": 0.5714,
        "clean_cells_flagged": 0.2,
    }


def test_compute_metrics_does_not_count_unassessable_crop_as_clean():
    crop = ImageEvaluation(np.array([False]), np.zeros(1), FileStatus.UNASSESSABLE, CropClasses("no_crack", "no_crack"))
    metrics = compute_metrics([crop], threshold=0.5, class_names=("no_crack", "crack"))
    assert metrics["accuracy"] == 0
    assert metrics["confusion"]["no_crack"] == {"crack": 0, "no_crack": 0, "not assessed": 1}


def test_select_threshold_returns_midpoint_when_classes_are_separable():
    evaluation = build_evaluation([0.9] * 30, [0.7] * 30)
    assert select_threshold([evaluation], use_survey_prior=True) == pytest.approx(0.8, abs=0.011)


def test_select_threshold_returns_none_when_class_has_too_few_cells():
    assert select_threshold([build_evaluation([0.9] * 10, [0.7] * 30)], use_survey_prior=True) is None
