"""Run a Python command, and measure its wall time, steady-state rate and memory."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import psutil

from bench.completion_log import COMPLETION_LOG_VARIABLE

POLL_INTERVAL_S = 0.02
MEMORY_SAMPLE_INTERVAL_S = 2  # Reading the proportional set size of every process is slow.


class MemorySample(NamedTuple):
    total_gb: float
    """All processes, with shared pages counted once."""
    driver_gb: float


@dataclass(frozen=True)
class Measurement:
    wall_time_s: float
    completion_times_s: np.ndarray
    """When each item was completed, in ascending order, relative to the start of the command."""
    memory_samples: list[MemorySample]
    driver_peak_gb: float
    output: str

    @property
    def item_count(self) -> int:
        return len(self.completion_times_s)

    @property
    def steady_seconds_per_item(self) -> float:
        """The slope of the completion times without their first fifth, or NaN for fewer than two items."""
        times_s = self.completion_times_s[self.item_count // 5 :]
        return float(np.polyfit(np.arange(len(times_s)), times_s, 1)[0]) if len(times_s) > 1 else float("nan")

    @property
    def peak_memory_gb(self) -> float:
        return max((sample.total_gb for sample in self.memory_samples), default=self.driver_peak_gb)


def measure_command(*arguments: object, environment: Mapping[str, str] | None = None) -> Measurement:
    """Run Python with `arguments` and the additional variables in `environment`. Exit if the command fails."""
    with tempfile.NamedTemporaryFile("r") as completion_log, tempfile.TemporaryFile("w+") as output_file:
        memory_samples = []
        driver_peak_gb = 0.0
        start_time = last_sample_time = time.time()
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, **(environment or {}), COMPLETION_LOG_VARIABLE: completion_log.name},
            stdout=output_file,
            stderr=subprocess.STDOUT,
        )
        while process.poll() is None:
            time.sleep(POLL_INTERVAL_S)
            with suppress(psutil.Error):  # A process can exit while it is sampled.
                driver_gb = process.memory_info().rss / 1e9
                driver_peak_gb = max(driver_peak_gb, driver_gb)
                if time.time() > last_sample_time + MEMORY_SAMPLE_INTERVAL_S:
                    last_sample_time = time.time()
                    processes = [process, *process.children(recursive=True)]
                    total_gb = sum(member.memory_full_info().pss for member in processes) / 1e9
                    memory_samples.append(MemorySample(total_gb, driver_gb))
        wall_time_s = time.time() - start_time

        output_file.seek(0)
        output = output_file.read()
        if process.returncode:
            raise SystemExit(f"{arguments} exited with status {process.returncode}:\n{output[-3000:]}")
        completion_times_s = np.sort(np.array(completion_log.read().split(), float)) - start_time
    return Measurement(wall_time_s, completion_times_s, memory_samples, driver_peak_gb, output)


@contextmanager
def poll_in_background(function: Callable[[], object], interval_s: float = 1) -> Iterator[None]:
    """Call `function` every `interval_s` seconds in a thread, until the context exits."""
    stop_event = threading.Event()

    def poll_until_stopped() -> None:
        while not stop_event.wait(interval_s):
            function()

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
