"""The Hypothesis strategy and the assertion that the fuzz tests of the JSON formats share."""

import copy

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from cracksys.errors import UsageError

FUZZ_SETTINGS = settings(derandomize=True, deadline=5_000, max_examples=300, database=None)

_JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=2),
    max_leaves=4,
)


def iter_members(value):
    """Yield (container, key) for every value nested in the JSON `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_members(value[key])


@st.composite
def corrupt_document(draw, document):
    """Return a copy of the valid `document` with one value replaced or removed."""
    document = copy.deepcopy(document)
    members = list(iter_members(document))
    container, key = members[draw(st.integers(0, len(members) - 1))]
    if draw(st.booleans()):
        container[key] = draw(_JSON_VALUES)
    else:
        del container[key]
    return document


def assert_reads_or_rejects(json_format, document):
    """Assert that `json_format` reads finite points from `document` or raises UsageError, naming the file in errors."""
    assert isinstance(json_format.matches_format(document), bool)
    try:
        labels = json_format.read_document(document, "labels.json", lambda name: name)
    except UsageError as error:
        assert "labels.json" in str(error)
    else:
        assert all(np.isfinite(annotation.points).all() for image in labels.images for annotation in image.annotations)
        assert all(error.startswith("labels.json") for error in labels.errors)
