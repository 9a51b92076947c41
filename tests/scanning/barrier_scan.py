"""A scan that processes no file until a second one has also planned its work and started an actor.

usage: python barrier_scan.py SOURCE OUT BARRIER_DIRECTORY
"""

import os
import sys
import time
from pathlib import Path

from cracksys.scanning.job import run_scan
from cracksys.scanning.processor import FileProcessor
from cracksys.settings import ScanSettings

SCAN_COUNT = 2


def run_barrier_scan(source, output_location, barrier_directory):
    marker_path = Path(barrier_directory, str(os.getpid()))

    def create_processor(config):
        processor = FileProcessor(config)
        marker_path.touch()
        while len(list(marker_path.parent.iterdir())) < SCAN_COUNT:
            time.sleep(0.01)
        return processor

    print(run_scan(ScanSettings(source=source, out=output_location, workers=1), create_processor=create_processor))


if __name__ == "__main__":
    run_barrier_scan(*sys.argv[1:])
