"""What `submit` sends to a cluster. test_multi_node.py submits to a real one."""

from pathlib import Path

import pytest

from cracksys.cli import build_parser
from cracksys.cluster.job_file import read_job_file
from cracksys.cluster.submission import PACKAGE_DIRECTORY, build_command_line, find_missing_requirements, select_extras
from cracksys.errors import UsageError
from cracksys.settings import COMMAND_SETTINGS

JOB_FILES = sorted(Path(__file__).parents[2].glob("jobs/*.yaml"))
REQUIREMENTS = [
    "pillow-heif>=1.10",
    "ray[data]<2.62,>=2.61",
    "nvidia-nvjpeg<14,>=13; (sys_platform == 'linux') and extra == 'gpu'",
    "torch>=2.16; extra == 'gpu'",
    "onnx>=1.24; extra == 'train'",
    "ray[train]<2.62,>=2.61; extra == 'train'",
    'torch>=2.16; extra == "train"',
]


@pytest.mark.parametrize("job_path", JOB_FILES, ids=lambda path: path.name)
def test_build_command_line_preserves_the_settings_of_each_example_job(job_path, monkeypatch):
    monkeypatch.setenv("CRACKSYS_TEST_DATA", "s3://data/it's here")
    command, values = read_job_file(str(job_path))
    values["out"] = "s3://out/a b"
    if command == "train":
        values |= {"augment": False, "from_scratch": False}
    parsed_values = vars(build_parser().parse_args(build_command_line(command, values)))
    assert parsed_values.pop("command") == command
    settings_class = COMMAND_SETTINGS[command]
    assert settings_class.from_values(**parsed_values) == settings_class.from_values(**values)


def test_build_command_line_rejects_a_relative_path():
    with pytest.raises(UsageError, match="source is a relative path"):
        build_command_line("scan", {"source": "photos", "out": "s3://b"})


def test_package_directory_is_the_whole_package():
    assert PACKAGE_DIRECTORY.name == "cracksys"
    assert (PACKAGE_DIRECTORY / "__main__.py").is_file()


@pytest.mark.parametrize(
    ("command", "values", "has_gpus", "expected_extras"),
    [
        ("scan", {}, False, set()),
        ("scan", {}, True, {"gpu"}),
        ("scan", {"device": "cpu"}, True, set()),
        ("scan", {"device": "cuda"}, False, {"gpu"}),
        ("train", {}, False, {"train"}),
        ("study", {}, True, {"train", "gpu"}),
        ("report", {}, True, set()),
    ],
)
def test_select_extras_follows_the_command_and_the_device(command, values, has_gpus, expected_extras):
    assert select_extras(command, values, has_gpus=has_gpus) == expected_extras


@pytest.mark.parametrize(
    ("extras", "installed_packages", "expected_requirements"),
    [
        (set(), ["ray"], ["pillow-heif>=1.10"]),
        (set(), ["ray", "Pillow_HEIF"], []),
        ({"train"}, ["ray", "pillow-heif"], ["onnx>=1.24", "torch>=2.16"]),
        (
            {"gpu", "train"},
            ["ray", "pillow-heif", "onnx"],
            ["nvidia-nvjpeg<14,>=13; (sys_platform == 'linux')", "torch>=2.16"],
        ),
    ],
)
def test_find_missing_requirements_includes_only_the_selected_extras(extras, installed_packages, expected_requirements):
    assert find_missing_requirements(REQUIREMENTS, extras, installed_packages) == expected_requirements
