import numpy as np
import pytest
from hypothesis import given
from label_studio_sdk.converter.brush import mask2rle

from cracksys.labels import label_studio
from cracksys.labels.types import Annotation, AnnotationType, LabeledImage
from tests.labels.json_fuzzing import FUZZ_SETTINGS, assert_reads_or_rejects, corrupt_document


def build_result(result_type, **value):
    return {"id": "r", "type": result_type, "original_width": 200, "original_height": 100, "value": value}


def build_annotated_task(*results, **submission_fields):
    return {"data": {"image": "a.jpg"}, "annotations": [{"result": list(results), **submission_fields}]}


def read_tasks(*tasks):
    return label_studio.read_document(list(tasks), "labels.json", lambda name: name)


def build_expected_image(label):
    triangle = Annotation(AnnotationType.OUTLINE, ((0, 0), (0.5, 0), (0.5, 0.5)), label)
    return LabeledImage("a.jpg", annotations=(triangle,))


TRIANGLE_PERCENTAGES = [[0, 0], [50, 0], [50, 50]]
POLYGON = build_result("polygonlabels", points=TRIANGLE_PERCENTAGES, polygonlabels=["Crack"])
ROTATED_RECTANGLE = build_result(
    "rectanglelabels", x=50, y=10, width=20, height=10, rotation=90, rectanglelabels=["Crack"]
)
CHOICE = build_result("choices", choices=["no_crack"])


def test_read_document_returns_outline_for_polygon():
    assert read_tasks(build_annotated_task(POLYGON)).images == [build_expected_image("Crack")]


def test_read_document_takes_class_from_separate_labels_result():
    results = build_result("polygon", points=TRIANGLE_PERCENTAGES), build_result("labels", labels=["Spall"])
    assert read_tasks(build_annotated_task(*results)).images == [build_expected_image("Spall")]


def test_read_document_returns_crop_for_choice():
    assert read_tasks(build_annotated_task(CHOICE)).images == [LabeledImage("a.jpg", label="no_crack")]


def test_read_document_returns_clean_photo_for_empty_submission():
    assert read_tasks(build_annotated_task()).images == [LabeledImage("a.jpg")]


def test_read_document_rotates_rectangle_clockwise_about_its_corner_in_pixels():
    (annotation,) = read_tasks(build_annotated_task(ROTATED_RECTANGLE)).images[0].annotations
    expected_corners = np.array([(100, 10), (100, 50), (90, 50), (90, 10)])
    assert np.array(annotation.points) * (200, 100) == pytest.approx(expected_corners)


def test_read_document_returns_outline_for_brush_mask():
    mask = np.zeros((100, 200), np.uint8)
    mask[10:20, 50:150] = 255
    brush = build_result("brushlabels", rle=mask2rle(mask), brushlabels=["Crack"])
    (annotation,) = read_tasks(build_annotated_task(brush)).images[0].annotations
    assert set(annotation.points) == {(0.25, 0.1), (0.75, 0.1), (0.75, 0.2), (0.25, 0.2)}


def test_read_document_ignores_predictions_drafts_and_cancelled_submissions():
    submissions = [{"result": [POLYGON]}]
    unannotated_task = {"data": {"image": "a.jpg"}, "predictions": submissions, "drafts": submissions}
    labels = read_tasks(unannotated_task, build_annotated_task(POLYGON, was_cancelled=True))
    assert not labels.images
    assert "2 of 2 tasks" in labels.errors[0]


@pytest.mark.parametrize(
    ("is_ground_truth", "expected_image"), [(False, LabeledImage("a.jpg")), (True, build_expected_image("Crack"))]
)
def test_read_document_uses_latest_submission_unless_another_is_ground_truth(is_ground_truth, expected_image):
    task = build_annotated_task(POLYGON, updated_at="2024-01-01", ground_truth=is_ground_truth)
    task["annotations"].insert(0, {"result": [], "updated_at": "2024-02-01"})
    assert read_tasks(task).images == [expected_image]


@pytest.mark.parametrize(
    ("task", "expected_cause"),
    [
        (build_annotated_task(build_result("keypointlabels", x=1, y=1)), "keypoint"),
        (build_annotated_task(build_result("choices", choices=["a", "b"])), "2 choices"),
        ({"annotation_id": 1}, "JSON-MIN"),
    ],
)
def test_read_document_leaves_out_unsupported_task(task, expected_cause):
    labels = read_tasks(task)
    assert not labels.images
    assert expected_cause in labels.errors[0]


SMALL_BRUSH = build_result("brushlabels", rle=mask2rle(np.eye(2, dtype=np.uint8) * 255))
SMALL_BRUSH |= {"original_width": 2, "original_height": 2}
FUZZ_DOCUMENT = [build_annotated_task(POLYGON, ROTATED_RECTANGLE, SMALL_BRUSH), build_annotated_task(CHOICE)]


@FUZZ_SETTINGS
@given(corrupt_document(FUZZ_DOCUMENT))
def test_fuzz_read_document_reads_or_rejects_corrupt_tasks(document):
    assert_reads_or_rejects(label_studio, document)
