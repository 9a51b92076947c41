"""Plan a scan from an S3 Inventory without scanning, and print the file count and the seconds as JSON."""

import argparse
import json
import time
from pathlib import Path

import ray.data  # noqa: F401  A scan's driver has it loaded, so it counts in the memory.

from cracksys.scanning.planner import ScanPlanner
from cracksys.storage.listing import list_source_files
from cracksys.storage.locations import open_store
from cracksys.tables.scan_output import ScanOutput


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plan_only", description=__doc__)
    parser.add_argument("source")
    parser.add_argument("inventory")
    parser.add_argument("out")
    parser.add_argument("temp_directory", type=Path)
    options = parser.parse_args()

    output = ScanOutput(options.out)
    start_time = time.monotonic()
    listing = list_source_files(open_store(options.source), output.store, options.inventory)
    with ScanPlanner(output, listing, options.temp_directory) as planner:
        planner.take_all_tasks()
    print(json.dumps({"file_count": planner.file_count, "seconds": time.monotonic() - start_time}))


if __name__ == "__main__":
    main()
