import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cracksys.labels import yolo
from cracksys.labels.types import Annotation, AnnotationType

FUZZ_TOKENS = ["0", "1", "-1", "0.5", "nan", "inf", "1e999", " ", " ", "\n", ",", "names:", "[", "*a", "- ", ":"]
FUZZ_TEXT = st.lists(st.sampled_from(FUZZ_TOKENS)).map("".join)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("crack 0.5 0.5 0.1 0.1", "line 2 is not a list of numbers"),
        ("1 0.5 0.5 0.1 0.1", "line 2 starts with 1, which is not a valid class index"),
        ("0 320 240 9 9", "line 2 has coordinates outside 0 to 1"),
        ("0 0.5 0.5 0.1", "line 2 has 3 coordinates"),
    ],
)
def test_parse_annotations_reports_line_and_cause_when_line_is_invalid(line, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        yolo.parse_annotations(f"# comment\n{line}", {0: "crack"})


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("classes.txt", "crack\n\nspall\n"),
        ("data.yaml", "names: [crack, spall]"),
        ("data.yaml", "names: {1: spall, 0: crack}"),
    ],
)
def test_parse_class_names_returns_names_by_index(file_name, text):
    assert yolo.parse_class_names(file_name, text) == {0: "crack", 1: "spall"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("names: [", "not valid YAML"),
        ("names: [[crack]]", "`names` must list the class names"),
        ("names: {first: crack}", "the keys of `names` must be class indices, not ['first']"),
    ],
)
def test_parse_class_names_reports_cause_when_file_is_invalid(text, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        yolo.parse_class_names("data.yaml", text)


def test_format_label_file_round_trips_with_dataset_file():
    class_names = ["crack", "spall"]
    crack = {"label": "spall", "outline": "POLYGON ((0 0, 100 0, 100 50, 0 0))"}
    text = yolo.format_label_file({"width": 200, "height": 100}, [crack], class_names)
    annotations = yolo.parse_annotations(
        text, yolo.parse_class_names("data.yaml", yolo.format_dataset_file(class_names))
    )
    assert annotations == (Annotation(AnnotationType.OUTLINE, ((0, 0), (0.5, 0), (0.5, 0.5)), "spall"),)


@given(st.sampled_from(["", "0 0.5 0.5 0.5 0.5"]), FUZZ_TEXT)
def test_fuzz_parse_annotations_returns_polygons_or_reports_line(prefix, text):
    try:
        annotations = yolo.parse_annotations(prefix + text, {})
    except ValueError as error:
        assert re.match(r"line \d+ (is not a list|starts with|has)", str(error))
    else:
        assert all(np.isfinite(annotation.points).all() and len(annotation.points) >= 3 for annotation in annotations)


@given(st.sampled_from(["", "names: ", "names:\n  "]), FUZZ_TEXT)
def test_fuzz_parse_class_names_returns_names_or_reports_cause(prefix, text):
    try:
        class_names = yolo.parse_class_names("data.yaml", prefix + text)
    except ValueError as error:
        assert str(error).startswith(("not valid YAML", "`names` must list", "the keys of `names`"))
    else:
        assert all(isinstance(index, int) and isinstance(name, str) for index, name in class_names.items())
