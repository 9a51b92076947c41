"""The command line: arguments, output and exit statuses."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import cracksys
from cracksys.cli import build_parser, format_result, main
from cracksys.settings import COMMAND_SETTINGS
from tests.compatibility.stored_files import V1_DIRECTORY


def test_main_prints_version():
    output = subprocess.check_output([sys.executable, "-m", "cracksys", "--version"], text=True)
    assert output == f"cracksys {cracksys.__version__}\n"


@pytest.mark.parametrize("command", COMMAND_SETTINGS)
def test_main_lists_every_setting_in_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    help_text = capsys.readouterr().out
    settings_class = COMMAND_SETTINGS[command]
    for name in settings_class.model_fields:
        is_positional = name in settings_class.positional_fields
        assert (name.upper() if is_positional else f"--{name.replace('_', '-')}") in help_text


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "COMMAND"),
        (["scan", "photos"], "cracksys scan --help"),
        (["scan", "photos", "tables", "--thresh", "0.5"], "--thresh"),
        (["scan", "photos", "tables", "--threshold", "2"], "threshold = '2'"),
    ],
)
def test_main_prints_one_line_and_returns_2_for_invalid_arguments(arguments, expected_message, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("cracksys: ")
    assert expected_message in line


def test_main_exits_quietly_when_stdout_is_closed():
    command = [sys.executable, "-m", "cracksys", "status", V1_DIRECTORY / "finished_scan"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_build_parser_returns_only_given_values():
    arguments = ["train", "a", "b", "--out", "model", "--clean", "c", "--clean", "d", "e", "--no-augment"]
    assert vars(build_parser().parse_args(arguments)) == {
        "command": "train",
        "data": ["a", "b"],
        "out": "model",
        "clean": ["c", "d", "e"],
        "augment": False,
    }


def test_format_result_prints_one_line_per_metric():
    metrics = {"cell_f1": 0.9, "precision": None, "statuses": {"ok": 3, "failed": 1}, "left_out": ["a.jpg", "b.jpg"]}
    assert format_result(metrics).splitlines() == [
        "cell f1                 0.9",
        "statuses                3 ok, 1 failed",
        "left out                2",
    ]


def test_format_result_prints_confusion_matrix_as_table():
    matrix = {"no_crack": {"no_crack": 8, "crack": 1}, "crack": {"no_crack": 2, "crack": 9}}
    assert format_result({"confusion": matrix}).splitlines() == [
        "true \\ predicted          no_crack     crack",
        "no_crack                         8         1",
        "crack                            2         9",
    ]


def test_format_result_prints_metrics_before_and_after_training():
    card = SimpleNamespace(model_id="fast-0123", metrics={"validation": {"recall": 0.9}, "before": {"recall": 0.5}})
    assert format_result(card).splitlines() == [
        "Before, on the validation split:",
        "  recall                  0.5",
        "Model fast-0123, on the validation split:",
        "  recall                  0.9",
    ]
