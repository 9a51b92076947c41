import cv2
import numpy as np
import pytest

from cracksys.labels.label_map import FIRST_CRACK, KNOWN_CLEAN, UNKNOWN, classify_direction, rasterize_annotations
from cracksys.labels.types import CLEAN_CLASS, Annotation, AnnotationType, LabeledImage


def test_rasterize_annotations_draws_outline_over_box_over_clean():
    def build_annotation(annotation_type, right, label):
        return Annotation(annotation_type, Annotation.from_box(0, 0, right, 1).points, label)

    annotations = (
        build_annotation(AnnotationType.OUTLINE, 0.25, "crack"),
        build_annotation(AnnotationType.BOX, 0.5, "spall"),
        build_annotation(AnnotationType.CLEAN, 0.75, CLEAN_CLASS),
    )
    label_map, class_names = rasterize_annotations(LabeledImage("a", annotations=annotations, is_complete=False), 4, 1)
    assert class_names == ("crack", "spall")
    assert label_map.tolist() == [[FIRST_CRACK, FIRST_CRACK + 3, KNOWN_CLEAN, UNKNOWN]]


@pytest.mark.parametrize(
    ("lines", "expected_class"),
    [
        ([(0, 60, 127, 70)], "horizontal"),
        ([(60, 0, 50, 127)], "vertical"),
        ([(0, 0, 127, 110)], "diagonal"),
        ([(0, 60, 127, 60), (60, 60, 70, 127)], "branched"),
        ([(0, 0, 127, 52)], None),
    ],
)
def test_classify_direction_returns_class_of_drawn_lines(lines, expected_class):
    mask = np.zeros((128, 128), np.uint8)
    for line in lines:
        cv2.line(mask, line[:2], line[2:], 1, 5)
    assert classify_direction(mask > 0) == expected_class
