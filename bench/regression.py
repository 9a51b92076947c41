"""Compare the tables and the wall time of a scan with those of another checkout.

Both checkouts scan $CRACKSYS_TEST_DATA/bridges through the command line, alternately, with this interpreter and its
packages. The exit status is 1 if any scan's tables differ from those of the baseline's first scan.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from bench.data import get_data_directory
from bench.output import print_header, print_machine, print_row
from cracksys.storage.locations import open_store
from cracksys.system import override_environment

CURRENT_CHECKOUT = Path(__file__).resolve().parents[1]
KEY_COLUMNS = {"photos": "path", "cracks": "crack_id"}


def run_python(checkout: Path, *arguments: str) -> str:
    """Run Python with `arguments` so that it and its Ray workers import cracksys from `checkout`. Return its output."""
    python_path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise SystemExit(
            f"{arguments} exited with status {process.returncode} in {checkout}:\n{process.stderr[-3000:]}"
        )
    return process.stdout


def prepare_checkout(checkout: Path) -> None:
    """Check that `checkout` has the package, and compile it so that its first scan does not spend time on that."""
    # Without this check, the installed package would silently be compared with itself.
    if not (checkout / "cracksys/__init__.py").is_file():
        raise SystemExit(f"{checkout} is not a cracksys checkout: it has no cracksys/__init__.py")
    run_python(checkout, "-m", "compileall", "-q", "cracksys")


@contextmanager
def create_locations(photo_directory: Path, *, is_local: bool) -> Iterator[tuple[str, str]]:
    """Yield a source with the files of `photo_directory`, and a temporary location for outputs.

    Both are on a new MinIO server, or are directories if `is_local`.
    """
    if is_local:
        with tempfile.TemporaryDirectory() as temp_directory:
            yield str(photo_directory), temp_directory
        return

    # Imported here so that --local needs none of the test dependencies.
    from tests.support.s3_servers import create_bucket, run_s3_server, upload_files

    store = open_store(str(photo_directory))
    files = {file.path: store.read(file.path) for file in store.list_files()}
    with run_s3_server("minio") as s3_environment, override_environment(s3_environment):
        yield upload_files(create_bucket(), files), create_bucket()


def read_table(output_location: str, table_name: str) -> pa.Table:
    """Read every Parquet file of `table_name` in `output_location`, sorted by the table's key column."""
    store = open_store(f"{output_location}/{table_name}")
    paths = [file.path for file in store.list_files() if file.path.endswith(".parquet")]
    shards = [pq.read_table(io.BytesIO(store.read(path))) for path in paths]
    return pa.concat_tables(shards).sort_by(KEY_COLUMNS[table_name])


def describe_difference(expected: pa.Table, actual: pa.Table) -> str | None:
    """Return how `actual` differs from `expected`, or None if their columns, types and values are equal."""
    if not actual.schema.equals(expected.schema):
        fields = {f"{field.name}: {field.type}" for field in expected.schema}
        fields ^= {f"{field.name}: {field.type}" for field in actual.schema}
        return f"the schemas differ in {sorted(fields) or 'column order or nullability'}"
    if len(actual) != len(expected):
        return f"{len(actual)} rows instead of {len(expected)}"
    differences = []
    for column in expected.column_names:
        value_pairs = zip(expected[column].to_pylist(), actual[column].to_pylist(), strict=True)
        if row_count := sum(expected_value != actual_value for expected_value, actual_value in value_pairs):
            differences.append(f"{column} in {row_count} rows")
    return ", ".join(differences) or None


def compare_tables(table_name: str, output_locations: list[str]) -> bool:
    """Print and return whether `table_name` is equal in all of `output_locations`."""
    expected = read_table(output_locations[0], table_name)
    is_equal = True
    for location in output_locations[1:]:
        if difference := describe_difference(expected, read_table(location, table_name)):
            print(f"{table_name}: DIFFERENT in {location.rpartition('/')[2]}: {difference}")
            is_equal = False
    if is_equal:
        print(f"{table_name}: equal in all {len(output_locations)} scans ({len(expected)} rows)")
    return is_equal


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.regression", description=__doc__)
    parser.add_argument("baseline_checkout", type=Path, help="root directory of the checkout to compare with")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--local", action="store_true", help="use directories instead of MinIO")
    parser.add_argument("--repeats", type=int, default=3, help="scans per checkout (default: 3)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {options.repeats}")

    photo_directory = get_data_directory("bridges")
    checkouts = {"baseline": options.baseline_checkout.resolve(), "current": CURRENT_CHECKOUT}
    for checkout in checkouts.values():
        prepare_checkout(checkout)
    print_machine()

    wall_times_s = defaultdict(list)
    output_locations = []
    with create_locations(photo_directory, is_local=options.local) as (source, output_root):
        print(f"Source: {source}. Device: {options.device}", flush=True)
        for repeat_index in range(options.repeats):
            for name, checkout in checkouts.items():
                output_location = f"{output_root}/{name}-{repeat_index + 1}"
                start_time = time.perf_counter()
                run_python(checkout, "-m", "cracksys", "scan", source, output_location, "--device", options.device)
                wall_times_s[name].append(time.perf_counter() - start_time)
                output_locations.append(output_location)
                print(f"{name}: {wall_times_s[name][-1]:.1f} s", file=sys.stderr, flush=True)
        are_tables_equal = [compare_tables(table_name, output_locations) for table_name in KEY_COLUMNS]

    print_header("Checkout", "Wall times, s", "Median, s")
    for name, times_s in wall_times_s.items():
        print_row(name, ", ".join(f"{time_s:.1f}" for time_s in times_s), f"{median(times_s):.1f}")
    return 0 if all(are_tables_equal) else 1


if __name__ == "__main__":
    sys.exit(main())
