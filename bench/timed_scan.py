"""Run a scan that logs the completion time of each file.

The actors log the times, as the other frameworks' workers do. Results reach the driver in batches, which would distort
the rate.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

from bench.completion_log import record_completion
from cracksys.file_status import FileStatus
from cracksys.inference.results import DetectionResult
from cracksys.scanning.file_task import FileResult, FileTask
from cracksys.scanning.job import run_scan
from cracksys.scanning.limits import ScanLimits
from cracksys.scanning.processor import ActorConfig, FileProcessor
from cracksys.settings import ScanSettings


class TimedProcessor(FileProcessor):
    """Processes files as a scan does, and logs each file once, however many parts it has."""

    def process_file(self, file_task: FileTask) -> FileResult:
        result = super().process_file(file_task)
        if file_task.part_index == 0:
            record_completion()
        return result


class StubProcessor:
    """Sleeps for `sleep_s` per file and reports no crack, so that a scan measures only its own overhead."""

    def __init__(self, config: ActorConfig, sleep_s: float) -> None:
        self._sleep_s = sleep_s

    def process_file(self, file_task: FileTask) -> FileResult:
        time.sleep(self._sleep_s)
        record_completion()
        detection = DetectionResult(FileStatus.OK, width=1, height=1, max_score=0.0, cracks=())
        return FileResult(replace(file_task, data=None), [detection])

    def pop_stage_seconds(self) -> dict[str, float]:
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.timed_scan", description=__doc__)
    for argument in ("source", "out", "--model", "--device", "--workers", "--shard-size"):
        parser.add_argument(argument, default=argparse.SUPPRESS, help="as for `cracksys scan`")
    parser.add_argument("--stub-sleep", type=float, help="replace detection with a sleep of this many seconds")
    parser.add_argument("--min-batch-bytes", type=int, help="minimum size of a CPU actor's file batch")
    values = vars(parser.parse_args())

    sleep_s, min_batch_bytes = values.pop("stub_sleep"), values.pop("min_batch_bytes")
    create_processor = TimedProcessor if sleep_s is None else partial(StubProcessor, sleep_s=sleep_s)
    limits = ScanLimits() if min_batch_bytes is None else ScanLimits(min_cpu_batch_bytes=min_batch_bytes)
    print(run_scan(ScanSettings.from_values(**values), create_processor=create_processor, limits=limits))


if __name__ == "__main__":
    main()
