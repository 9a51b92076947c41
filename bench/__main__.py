"""Compare cracksys with other frameworks and with the published method, on the same photos from one S3 server."""

import argparse
import shutil
import sys
import tempfile
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.data import load_survey_photos, repeat_files
from bench.measurement import Measurement, measure_command
from bench.output import print_header, print_machine, print_row
from cracksys.system import override_environment
from tests.support.s3_servers import create_bucket, run_s3_server, upload_files

PEERS = ("ray_data", "daft", "sahi", "data_loader")
STAGES = ("fetch_only", "decode_only", "network_only")
WINDOW_RUNS = ("published_network_only", "published_on_ray_data")
"""The runs whose items are windows instead of photos."""
PAPER_MODEL_RUNS = (*WINDOW_RUNS, "cracksys_paper")
GROUPS = {
    "peers": ("cracksys", *PEERS, "data_loader_on_cracksys_backend", *STAGES),
    "published": ("cracksys", *PAPER_MODEL_RUNS),
}
MAX_PHOTO_COUNTS = {
    "cpu": {"published_network_only": 1, "published_on_ray_data": 2, "cracksys_paper": 4},
    "cuda": {"published_network_only": 1, "published_on_ray_data": 60, "cracksys_paper": 300, "sahi": 150},
}
"""By device, the photo limits of the slowest runs. These runs are not repeated."""
WINDOWS_PER_PHOTO = 484  # The three published passes over 4000 x 3000 pixels.


@dataclass(frozen=True)
class RunSummary:
    """The repeats of one run."""

    photo_count: int
    wall_time_s: float
    steady_times_s: list[float]
    """Seconds per photo in steady state, for each repeat."""
    peak_memory_gb: float

    @property
    def steady_time_s(self) -> float:
        return median(self.steady_times_s)


def summarize_run(name: str, photo_count: int, measurements: list[Measurement]) -> RunSummary:
    """Combine the `measurements` of the run `name`, which processed `photo_count` photos each time."""
    items_per_photo = WINDOWS_PER_PHOTO if name in WINDOW_RUNS else 1
    return RunSummary(
        photo_count=photo_count,
        wall_time_s=median(measurement.wall_time_s for measurement in measurements),
        steady_times_s=[measurement.steady_seconds_per_item * items_per_photo for measurement in measurements],
        peak_memory_gb=max(measurement.peak_memory_gb for measurement in measurements),
    )


def measure_runs(names: list[str], options: argparse.Namespace, temp_directory: Path) -> dict[str, RunSummary]:
    """Measure the runs `names` in turn, `options.repeats` times. The `paper` model is written to `temp_directory`."""
    photos = load_survey_photos()
    bucket = create_bucket()
    max_photo_counts = MAX_PHOTO_COUNTS[options.device]
    photo_counts = {name: min(options.photos, max_photo_counts.get(name, options.photos)) for name in names}
    sources = {
        count: upload_files(f"{bucket}/{count}", repeat_files(photos, count)) for count in {*photo_counts.values()}
    }
    if any(name in PAPER_MODEL_RUNS for name in names):
        from bench.paper_model import write_paper_model  # Loads torch.

        write_paper_model(temp_directory)

    measurements = defaultdict(list)
    for repeat_index in range(options.repeats):
        for name in names:
            if repeat_index > 0 and name in max_photo_counts:
                continue
            source = sources[photo_counts[name]]
            if name in ("cracksys", "cracksys_paper"):
                arguments = ["bench.timed_scan", source, f"{bucket}/{uuid.uuid4()}"]
            else:
                arguments = ["bench.peers", name, source, "--actors-per-gpu", options.actors_per_gpu]
            model = temp_directory if name in PAPER_MODEL_RUNS else "bundled"
            result = measure_command("-m", *arguments, "--model", model, "--device", options.device)
            measurements[name].append(result)
            progress = f"{name}: {result.wall_time_s:.1f} s, {result.steady_seconds_per_item:.3g} s per item"
            print(progress, file=sys.stderr, flush=True)
    return {name: summarize_run(name, photo_counts[name], measurements[name]) for name in names}


def print_runs(runs: dict[str, RunSummary]) -> None:
    print_header("Run", "Photos", "Wall time, s", "Steady state, s per photo", "Range", "Peak memory, GB")
    for name, run in runs.items():
        steady_range = f"{min(run.steady_times_s):.3g} to {max(run.steady_times_s):.3g}"
        print_row(name, run.photo_count, run.wall_time_s, run.steady_time_s, steady_range, run.peak_memory_gb)


def print_peer_ratios(runs: dict[str, RunSummary], device: str) -> None:
    scan = runs["cracksys"]
    fastest_peer = min(PEERS, key=lambda name: runs[name].steady_time_s)
    peer_wall_time_s = min(runs[name].wall_time_s for name in PEERS if runs[name].photo_count == scan.photo_count)
    stage_times_s = [runs[name].steady_time_s for name in STAGES]
    # On a CPU the stages share the cores; on a GPU they overlap.
    lower_bound_s = sum(stage_times_s) if device == "cpu" else max(stage_times_s)
    loop_time_s = runs["data_loader_on_cracksys_backend"].steady_time_s

    print_header("Time relative to cracksys", "Ratio")
    print_row(f"Fastest peer ({fastest_peer}), steady state", runs[fastest_peer].steady_time_s / scan.steady_time_s)
    print_row("Fastest peer, wall time", peer_wall_time_s / scan.wall_time_s)
    print_row("DataLoader loop on the cracksys backend, steady state", loop_time_s / scan.steady_time_s)
    print_row("Lower bound from the stages, steady state", lower_bound_s / scan.steady_time_s)


def print_published_ratios(runs: dict[str, RunSummary], device: str) -> None:
    # On a GPU, start-up would dominate the wall time of the few photos that the published method gets.
    if device == "cuda":
        method, times_s = "steady state", {name: run.steady_time_s for name, run in runs.items()}
    else:
        method, times_s = "end to end", {name: run.wall_time_s / run.photo_count for name, run in runs.items()}
    print_header("Model", f"Speed-up over the published method on Ray Data, {method}")
    print_row("bundled", times_s["published_on_ray_data"] / times_s["cracksys"])
    print_row("paper", times_s["published_on_ray_data"] / times_s["cracksys_paper"])


def main() -> None:
    run_names = dict.fromkeys(name for group in GROUPS.values() for name in group)
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--photos", type=int, default=45, help="photos per run (default: 45)")
    parser.add_argument("--repeats", type=int, default=2, help="repeats of each run (default: 2)")
    parser.add_argument("--only", nargs="+", choices=[*GROUPS, *run_names], default=[*GROUPS], help="groups or runs")
    parser.add_argument("--actors-per-gpu", type=int, default=8, help="for Ray Data and Daft (default: 8)")
    options = parser.parse_args()
    selected_names = list(dict.fromkeys(name for choice in options.only for name in GROUPS.get(choice, [choice])))

    print_machine()
    with (
        run_s3_server("minio" if shutil.which("minio") else "moto") as s3_environment,
        override_environment(s3_environment),
        tempfile.TemporaryDirectory() as temp_directory,
    ):
        runs = measure_runs(selected_names, options, Path(temp_directory))
    print_runs(runs)
    if runs.keys() >= set(GROUPS["peers"]):
        print_peer_ratios(runs, options.device)
    if runs.keys() >= set(GROUPS["published"]):
        print_published_ratios(runs, options.device)


if __name__ == "__main__":
    main()
