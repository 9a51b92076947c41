import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cracksys.errors import UsageError
from cracksys.models.bundle import ModelBundle, ModelCard, parse_card

JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5), lambda elements: st.lists(elements, max_size=4)
)


@pytest.fixture(scope="module")
def bundled_model():
    return ModelBundle.load()


def write_model(directory, files):
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return str(directory)


def test_bundled_model_is_under_10_mb(bundled_model):
    assert sum(map(len, bundled_model.to_files().values())) < 10_000_000


def test_load_returns_model_that_to_files_wrote(bundled_model, tmp_path):
    assert ModelBundle.load(write_model(tmp_path, bundled_model.to_files())) == bundled_model


@pytest.mark.parametrize("file_name", ["cpu.onnx", "weights.safetensors"])
def test_load_raises_usage_error_when_file_does_not_match_digest(bundled_model, tmp_path, file_name):
    location = write_model(tmp_path, bundled_model.to_files() | {file_name: b"other"})
    with pytest.raises(UsageError, match=f"{file_name} .* does not match"):
        ModelBundle.load(location)


def test_load_raises_usage_error_when_format_version_is_newer(bundled_model, tmp_path):
    newer_card = json.dumps(bundled_model.card.model_dump() | {"format_version": 2}).encode()
    location = write_model(tmp_path, bundled_model.to_files() | {"card.json": newer_card})
    with pytest.raises(UsageError, match="upgrade"):
        ModelBundle.load(location)


def test_load_raises_usage_error_when_directory_has_no_model(tmp_path):
    with pytest.raises(UsageError, match="no model at"):
        ModelBundle.load(str(tmp_path))


@given(st.dictionaries(st.sampled_from(list(ModelCard.model_fields)), JSON_VALUES, max_size=2), st.integers(0, 3000))
def test_fuzz_parse_card_returns_valid_card_or_raises_usage_error(bundled_model, field_overrides, truncated_length):
    card_json = json.dumps(bundled_model.card.model_dump() | field_overrides).encode()
    for data in (card_json, card_json[:truncated_length]):
        try:
            assert 0 < parse_card(data, "models/example").threshold < 1
        except UsageError as error:
            assert "models/example" in str(error)
