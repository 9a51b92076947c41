"""The demo command, run in a subprocess as a user runs it."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import cracksys


@dataclass(frozen=True)
class DemoRun:
    working_directory: Path
    stdout: str


def run_python(working_directory, *arguments):
    """Run Python with `arguments` in `working_directory`, and return its standard output."""
    process = subprocess.run([sys.executable, *arguments], cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("demo")
    return DemoRun(working_directory, run_python(working_directory, "-m", "cracksys", "demo"))


def test_demo_detects_every_generated_crack(demo_run):
    assert "generated, with 4 known cracks" in demo_run.stdout
    assert "; 4 cracks" in demo_run.stdout


def test_demo_writes_annotated_copy_of_each_cracked_photo(demo_run):
    annotated_paths = demo_run.working_directory.glob("cracksys-demo/scan-*/pictures/*.jpg")
    assert sorted(path.name.partition("-")[2] for path in annotated_paths) == [
        "generated-1.jpg",
        "generated-2.jpg",
        "generated-3.jpg",
    ]


def test_demo_prints_report_location_last(demo_run):
    (report_path,) = demo_run.working_directory.glob("cracksys-demo/scan-*/report/index.html")
    assert demo_run.stdout.splitlines()[-1] == f"Open the report: {report_path}"


def test_demo_imports_neither_ray_nor_torch_when_repeated(demo_run):
    script = "import sys, cracksys; cracksys.demo(); print(sorted({'ray', 'torch'} & set(sys.modules)))"
    assert run_python(demo_run.working_directory, "-c", script).strip() == "[]"


def test_demo_writes_nothing_when_output_is_inside_photos(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"photo")
    with pytest.raises(cracksys.UsageError, match="is inside"):
        cracksys.demo(tmp_path, to=tmp_path / "cracksys-demo")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jpg"]
