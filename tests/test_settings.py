"""The settings classes convert and validate values for the command line, the Python API and job files."""

from pathlib import Path

import pytest

from cracksys.errors import UsageError
from cracksys.settings import COMMAND_SETTINGS, ScanSettings, TrainSettings

SCAN_VALUES = {"source": "photos", "out": "tables"}
TRAIN_VALUES = {"data": "labels", "out": "model"}


def test_from_values_converts_strings_and_paths():
    settings = ScanSettings.from_values(source=Path("photos"), out="tables", mm_per_px="0.2", device=" CUDA ")
    assert (settings.source, settings.mm_per_px, settings.device) == ("photos", 0.2, "cuda")


def test_from_values_accepts_single_location_for_list_field():
    assert TrainSettings.from_values(data=Path("labels"), out="model").data == ("labels",)


@pytest.mark.parametrize(
    ("settings_class", "values", "expected_message"),
    [
        (ScanSettings, {"source": "photos"}, "the setting 'out' is required"),
        (ScanSettings, SCAN_VALUES | {"treshold": 0.5}, "did you mean 'threshold'"),
        (ScanSettings, SCAN_VALUES | {"xyz": 1}, "the settings are .*dry_run"),
        (ScanSettings, SCAN_VALUES | {"threshold": "0,5"}, "threshold = '0,5'"),
        (ScanSettings, SCAN_VALUES | {"mm_per_px": "inf"}, "mm_per_px = 'inf'"),
        (ScanSettings, SCAN_VALUES | {"workers": 0, "shard_size": 0}, "workers = 0: .*; shard_size = 0"),
        (TrainSettings, TRAIN_VALUES | {"exclude": "("}, "not a regular expression"),
        (TrainSettings, TRAIN_VALUES | {"init": "bundled", "from_scratch": True}, "mutually exclusive"),
        (TrainSettings, TRAIN_VALUES | {"test_share": 0.8}, "validation_share=0.2 and test_share=0.8"),
    ],
)
def test_from_values_names_invalid_setting(settings_class, values, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        settings_class.from_values(**values)


def test_from_values_omits_value_of_unknown_setting():
    with pytest.raises(UsageError, match="unknown setting") as raised:
        ScanSettings.from_values(**SCAN_VALUES, aws_secret_access_key="hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("command", COMMAND_SETTINGS)
def test_command_settings_describe_every_field(command):
    assert [name for name, field in COMMAND_SETTINGS[command].model_fields.items() if not field.description] == []
