"""Check that scans with seeded faults end with the tables of an undisturbed scan."""

import argparse
import sys

from bench.output import print_header, print_row
from cracksys.system import override_environment
from tests.support.chaos import run_chaos_scans
from tests.support.chaos_faults import Event
from tests.support.s3_servers import run_s3_server


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=50, help="number of seeds (default: 50)")
    parser.add_argument("--first-seed", type=int, default=0, help="seed of the first run (default: 0)")
    parser.add_argument("--concurrency", type=int, default=3, help="simultaneous runs (default: 3)")
    options = parser.parse_args()

    seeds = range(options.first_seed, options.first_seed + options.runs)
    with run_s3_server("minio") as s3_environment, override_environment(s3_environment):
        result = run_chaos_scans(seeds, concurrency=options.concurrency)
    print(f"Each run has {result.photo_count} files and {result.crack_count} cracks.")
    print_header(*Event, "runs without a violation")
    print_row(*(result.event_counts[event] for event in Event), options.runs - result.failed_run_count)
    return 1 if result.violations else 0


if __name__ == "__main__":
    sys.exit(main())
