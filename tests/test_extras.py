"""The base install works without the extras, and a command that needs an extra says how to install it."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from cracksys.system import EXTRA_MODULES, format_install_hint
from tests.compatibility.stored_files import MODEL_DIRECTORY, V1_DIRECTORY
from tests.support.requirements import BASE_REQUIREMENTS, EXTRA_REQUIREMENTS, PROJECT_DIRECTORY, resolve_distributions

MAX_BASE_INSTALL_BYTES = 1_500_000_000


def create_environment(directory, requirement_lines):
    """Create a virtual environment in `directory` with only cracksys and `requirement_lines`, and return its Python.

    The packages are symbolic links to those of the current environment, so nothing is downloaded or copied.
    """
    venv.create(directory, symlinks=True)
    site_directory = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    (site_directory / "cracksys.pth").write_text(str(PROJECT_DIRECTORY))
    link_targets = {
        file.parts[0]: distribution.locate_file(file.parts[0])
        for distribution in resolve_distributions(requirement_lines).values()
        for file in distribution.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    for name, target in link_targets.items():
        (site_directory / name).symlink_to(target)
    return directory / "bin/python"


def run_python(python, *arguments):
    """Run `python` with `arguments` in its environment's directory, without inheriting a module search path."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "RAY_ADDRESS")}
    return subprocess.run([python, *arguments], cwd=python.parents[1], env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def base_python(tmp_path_factory):
    return create_environment(tmp_path_factory.mktemp("base"), BASE_REQUIREMENTS)


def test_base_install_has_no_torch_or_cuda():
    assert [name for name in resolve_distributions(BASE_REQUIREMENTS) if re.search("torch|nvidia|cuda", name)] == []


def test_base_install_is_within_size_limit():
    distributions = resolve_distributions(BASE_REQUIREMENTS).values()
    size_bytes = sum(file.locate().stat().st_size for distribution in distributions for file in distribution.files)
    assert size_bytes < MAX_BASE_INSTALL_BYTES


def test_demo_scans_and_reports_with_base_install(base_python, tmp_path):
    process = run_python(base_python, "-m", "cracksys", "demo", V1_DIRECTORY / "photos", "--to", tmp_path)
    assert process.returncode == 0, process.stderr
    assert "B-3/deck/4.jpg" in process.stdout
    assert len(list(tmp_path.rglob("index.html"))) == 1


def test_evaluate_runs_with_base_install(base_python):
    arguments = ["evaluate", V1_DIRECTORY / "labeled_data", "--model", MODEL_DIRECTORY, "--json"]
    process = run_python(base_python, "-m", "cracksys", *arguments)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["photos"] == 18


def test_export_and_compare_import_with_base_install(base_python):
    process = run_python(base_python, "-c", "import cracksys.reporting.compare, cracksys.reporting.export")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_extra"),
    [
        (["train", "labels", "--out", "model"], "train"),
        (["study", "--crops", "crops", "--out", "study"], "train"),
        (["submit", "job.yaml"], "cluster"),
        (["evaluate", V1_DIRECTORY / "labeled_data", "--device", "cuda"], "gpu"),
        (["scan", V1_DIRECTORY / "photos", "tables", "--device", "cuda"], "gpu"),
    ],
    ids=["train", "study", "submit", "evaluate", "scan"],
)
def test_command_prints_install_command_when_extra_is_missing(base_python, arguments, expected_extra):
    process = run_python(base_python, "-m", "cracksys", *arguments)
    (message,) = process.stderr.splitlines()
    assert process.returncode == 2
    assert message.endswith(f"run `{base_python} -m pip install 'cracksys[{expected_extra}]'`")


@pytest.mark.parametrize("extra", EXTRA_REQUIREMENTS)
def test_has_extra_detects_only_installed_extra(tmp_path, extra):
    python = create_environment(tmp_path, BASE_REQUIREMENTS + EXTRA_REQUIREMENTS[extra])
    script = "from cracksys.system import EXTRA_MODULES, has_extra; print(*filter(has_extra, EXTRA_MODULES))"
    assert run_python(python, "-c", script).stdout.split() == [extra]


def test_extra_modules_lists_extras_of_pyproject():
    assert EXTRA_MODULES.keys() == EXTRA_REQUIREMENTS.keys()


def test_format_install_hint_gives_command_that_needs_no_index_entry_for_cracksys(tmp_path):
    command = shlex.split(format_install_hint("cluster").split("`")[1])
    assert command[0] == sys.executable
    output = subprocess.check_output([*command, "--dry-run", "--no-index"], cwd=tmp_path, text=True)
    assert "Requirement already satisfied: aiohttp" in output
