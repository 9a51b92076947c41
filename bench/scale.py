"""Measure planning, a long scan and the dispatch rate at the scale of an archive.

The exit status is 1 if planning or the long scan violates a guarantee.
"""

import argparse
import gzip
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from bench.data import build_table
from bench.measurement import measure_command, poll_in_background
from bench.output import print_header, print_machine, print_row
from cracksys.file_status import FileStatus
from cracksys.synthetic.scenes import generate_scene, simulate_camera
from cracksys.system import override_environment
from cracksys.tables.scan_output import ScanOutput
from cracksys.tables.schema import CRACKS, PHOTOS
from tests.support.s3_servers import create_bucket, run_s3_server, upload_files

KEYS_PER_INVENTORY_FILE = 500_000
MAX_DRIVER_MEMORY_GB = 1
MAX_TIME_PER_KEY_GROWTH = 1.5
MIN_RATE_RATIO = 0.7
MAX_MEMORY_GROWTH = 1.15
INTERVAL_COUNT = 5
PHOTO_SIZE_BYTES = 4_000_000


class DispatchCase(NamedTuple):
    actor_count: int
    sleep_s: float
    file_count: int
    file_size_bytes: int
    shard_size: int
    min_batch_bytes: int | None = None


DISPATCH_CASES = (
    *(DispatchCase(actor_count, 0.25, 40 * actor_count, PHOTO_SIZE_BYTES, 32) for actor_count in (1, 4, 16, 32)),
    DispatchCase(4, 0, 4000, PHOTO_SIZE_BYTES, 1024),
    DispatchCase(4, 0, 50_000, PHOTO_SIZE_BYTES, 1024, min_batch_bytes=512 << 20),  # The batches of a large pool.
    DispatchCase(4, 0, 50_000, 0, 1024),
    DispatchCase(4, 0, 4000, 0, 8),
)


def format_inventory_row(index: int) -> str:
    """Return the CSV line of photo `index`: its bucket, key, size and ETag."""
    key = f"B{index // 200:07d}/2024-05-17/DSC_{index:08d}.JPG"
    return f'"b","{key}","{PHOTO_SIZE_BYTES}","{index * 2654435761:032x}"\n'


def upload_inventory(bucket: str, key_count: int) -> str:
    """Write an S3 Inventory of `key_count` fictitious photos to `bucket`, and return the location of its manifest."""
    inventory_files = []
    for start_index in range(0, key_count, KEYS_PER_INVENTORY_FILE):
        rows = map(format_inventory_row, range(start_index, min(key_count, start_index + KEYS_PER_INVENTORY_FILE)))
        key = f"inventory/{start_index}"
        upload_files(bucket, {key: gzip.compress("".join(rows).encode(), compresslevel=1)})
        inventory_files.append({"key": key})
    bucket_name = bucket.removeprefix("s3://")
    manifest = {
        "sourceBucket": bucket_name,
        "destinationBucket": bucket_name,
        "fileFormat": "CSV",
        "fileSchema": "Bucket, Key, Size, ETag",
        "files": inventory_files,
    }
    upload_files(bucket, {"manifest.json": json.dumps(manifest).encode()})
    return f"{bucket}/manifest.json"


def complete_alternate_shards(output: ScanOutput, plan_directory: Path) -> int:
    """Write `ok` rows for every second shard that was planned in `plan_directory`. Return the number of rows."""
    row_count = 0
    for shard_index in output.list_shard_indices()[::2]:
        files = pq.read_table(plan_directory / f"{shard_index}.parquet")
        photos = build_table(
            PHOTOS,
            len(files),
            path=files["path"],
            size_bytes=files["size"],
            file_version=files["version"],
            status=[FileStatus.OK.value] * len(files),
        )
        output.write_shard(shard_index, photos, CRACKS.empty_table())
        row_count += len(files)
    return row_count


def measure_planning(size_fraction: float) -> list[str]:
    """Plan and resume 10⁶ and 10⁷ keys, times `size_fraction`. Return the violated guarantees."""
    print_header("Keys", "Step", "Files to scan", "Seconds", "Driver peak memory, GB")
    violations = []
    first_seconds_per_key: dict[str, float] = {}
    for key_count in (round(10**6 * size_fraction), round(10**7 * size_fraction)):
        bucket = create_bucket()
        inventory, output_location = upload_inventory(bucket, key_count), f"{bucket}/out"
        expected_file_count = key_count
        with tempfile.TemporaryDirectory() as temp_directory:
            for step in ("first plan", "resume, half complete"):
                if step != "first plan":
                    expected_file_count -= complete_alternate_shards(ScanOutput(output_location), Path(temp_directory))
                result = measure_command("-m", "bench.plan_only", bucket, inventory, output_location, temp_directory)
                plan = json.loads(result.output.splitlines()[-1])
                print_row(key_count, step, plan["file_count"], plan["seconds"], result.driver_peak_gb)

                case = f"{step}, {key_count} keys"
                seconds_per_key = plan["seconds"] / key_count
                if plan["file_count"] != expected_file_count:
                    violations.append(f"{case}: planned {plan['file_count']} files, expected {expected_file_count}")
                if result.driver_peak_gb >= MAX_DRIVER_MEMORY_GB:
                    violations.append(f"{case}: the driver used {result.driver_peak_gb:.2f} GB")
                if seconds_per_key >= MAX_TIME_PER_KEY_GROWTH * first_seconds_per_key.setdefault(step, seconds_per_key):
                    violations.append(f"{case}: the time per key grew by {MAX_TIME_PER_KEY_GROWTH} times or more")
    return violations


def measure_long_scan(size_fraction: float) -> list[str]:
    """Scan 10⁵ small JPEGs, times `size_fraction`. Return the violated guarantees."""
    file_count = round(100_000 * size_fraction)
    contents = [simulate_camera(generate_scene(seed, 64, 64, ())[0]) for seed in range(50)]
    files = {f"{index // 1000}/{index}.jpg": contents[index % len(contents)] for index in range(file_count)}
    source = upload_files(create_bucket(), files)

    spill_paths: set[Path] = set()
    with (
        tempfile.TemporaryDirectory() as spill_directory,
        poll_in_background(lambda: spill_paths.update(filter(Path.is_file, Path(spill_directory).rglob("*")))),
    ):
        environment = {"RAY_object_spilling_directory": spill_directory}
        result = measure_command("-m", "bench.timed_scan", source, create_bucket(), environment=environment)
    if len(result.memory_samples) < INTERVAL_COUNT:
        return [f"the scan of {file_count} files was too short to sample its memory: increase --size-fraction"]

    rates = [round(len(times) / np.ptp(times)) for times in np.array_split(result.completion_times_s, INTERVAL_COUNT)]
    peaks_gb = [samples.max(axis=0) for samples in np.array_split(result.memory_samples, INTERVAL_COUNT)]
    print_header("Fifth of the run", "Files per second", "All processes, GB", "Driver, GB")
    for index in range(INTERVAL_COUNT):
        print_row(index + 1, rates[index], *peaks_gb[index])
    print(f"\n{result.item_count} files in {result.wall_time_s:.0f} s\n{result.output[-500:]}")

    violations = []
    if result.item_count != file_count:
        violations.append(f"processed {result.item_count} files, expected {file_count}")
    if spill_paths:
        violations.append(f"Ray wrote {len(spill_paths)} spill files")
    if min(rates) <= MIN_RATE_RATIO * max(rates):
        violations.append(f"the rate varied from {min(rates)} to {max(rates)} files per second")
    if (peaks_gb[-1] >= MAX_MEMORY_GROWTH * peaks_gb[1]).any():  # The first interval includes start-up.
        violations.append(f"the total and driver memory grew from {peaks_gb[1].round(2)} to {peaks_gb[-1].round(2)} GB")
    return violations


def create_sparse_files(directory: Path, file_count: int, size_bytes: int) -> None:
    """Create files that are batched by `size_bytes`, as photos are, but are named as videos and so are never read."""
    directory.mkdir()
    for index in range(file_count):
        with (directory / f"{index}.mp4").open("wb") as file:
            file.truncate(size_bytes)


def print_dispatch_row(case: DispatchCase, file_count: int) -> None:
    """Scan `file_count` files with the stub processor and the settings of `case`, and print the rates."""
    options = ["--workers", case.actor_count, "--shard-size", case.shard_size, "--stub-sleep", case.sleep_s]
    if case.min_batch_bytes:
        options += ["--min-batch-bytes", case.min_batch_bytes]
    with tempfile.TemporaryDirectory() as temp_directory:
        source = Path(temp_directory, "source")
        create_sparse_files(source, file_count, case.file_size_bytes)
        result = measure_command("-m", "bench.timed_scan", source, Path(temp_directory, "out"), *options)
    files_per_second = 1 / result.steady_seconds_per_item
    print_row(
        case.actor_count,
        case.sleep_s,
        f"{file_count} of {case.file_size_bytes} bytes",
        case.shard_size,
        case.min_batch_bytes,
        round(files_per_second),
        round(case.actor_count / case.sleep_s) if case.sleep_s else None,
        files_per_second / case.shard_size,
        result.wall_time_s,
    )


def measure_dispatch(size_fraction: float, max_actor_count: int) -> None:
    """Run the DISPATCH_CASES that have at most `max_actor_count` actors, on `size_fraction` of their files."""
    settings_columns = ("Actors", "Sleep, s", "Files", "Shard size", "Minimum batch, bytes")
    print_header(*settings_columns, "Files per second", "Ideal", "Shards per second", "Wall time, s")
    for case in DISPATCH_CASES:
        if case.actor_count <= max_actor_count:
            print_dispatch_row(case, max(2, round(case.file_count * size_fraction)))


def main() -> int:
    case_names = ("planning", "objects", "dispatch")
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=case_names, help="cases to run (default: all)")
    parser.add_argument("--size-fraction", type=float, default=1, help="fraction of each case's files (default: 1)")
    parser.add_argument("--max-actors", type=int, default=32, help="largest pool of `dispatch` (default: 32)")
    options = parser.parse_args()
    cases = options.cases or case_names

    print_machine()
    violations = []
    with run_s3_server("minio") as s3_environment, override_environment(s3_environment):
        if "planning" in cases:
            violations += measure_planning(options.size_fraction)
        if "objects" in cases:
            violations += measure_long_scan(options.size_fraction)
    if "dispatch" in cases:
        measure_dispatch(options.size_fraction, options.max_actors)
    for violation in violations:
        print(f"FAILED: {violation}", file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
