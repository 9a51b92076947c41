"""Carry progress from the workers to the driver.

Workers call `ray.train.report`. Ray Train passes the reports to a callback in its controller, which is a separate
process, and the callback forwards them to the driver through a Ray queue.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import ray
import ray.train
from ray.util.queue import Queue
from torch import distributed

from cracksys.training.history import EpochRecord

REPORT_INTERVAL_S = 5
"""The controller collects one report every 2 s, and more frequent reports would block the training loop."""


@dataclass(frozen=True)
class ProgressReport:
    """The run's `completed_steps`, and the record of its `latest_epoch` if one has completed."""

    completed_steps: int
    latest_epoch: EpochRecord | None


class ProgressReporter:
    """Reports a worker's progress after the first step from `initial_step`, and then every REPORT_INTERVAL_S."""

    def __init__(self, initial_step: int) -> None:
        self._last_report_step = initial_step
        self._next_check_step = initial_step
        self._next_report_time = time.monotonic()

    def report_progress(self, report: ProgressReport) -> None:
        """Send `report` if one is due. Every worker must call this after every step."""
        if report.completed_steps < self._next_check_step:
            return
        if self._is_report_due():
            ray.train.report(asdict(report))
            self._last_report_step = report.completed_steps
            self._next_report_time = time.monotonic() + REPORT_INTERVAL_S
        # Each check synchronizes the workers, so check at growing intervals. A report is at most a quarter late.
        self._next_check_step = report.completed_steps + 1 + (report.completed_steps - self._last_report_step) // 4

    def _is_report_due(self) -> bool:
        """`ray.train.report` is a barrier that all workers must reach at the same step, so rank 0's clock decides."""
        decision = [time.monotonic() >= self._next_report_time]
        if distributed.get_world_size() > 1:
            distributed.broadcast_object_list(decision, src=0)
        return decision[0]


class ForwardProgressCallback(ray.train.UserCallback):
    """Puts the reports of rank 0 on `queue`."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        with suppress(ray.exceptions.RayActorError):  # Losing the progress display must not stop the run.
            self._queue.put(metrics[0])


@contextmanager
def receive_progress(on_progress: Callable[[ProgressReport], None]) -> Iterator[ForwardProgressCallback]:
    """Yield a callback for `RunConfig`. Until exit, a thread calls `on_progress` with each report that it forwards."""
    driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": driver_node})

    def consume_reports() -> None:
        with suppress(ray.exceptions.RayError):  # Raised by the blocked `get` when the queue's actor is killed.
            while True:
                on_progress(ProgressReport(**queue.get()))

    consumer = threading.Thread(target=consume_reports, name="training-progress", daemon=True)
    consumer.start()
    try:
        yield ForwardProgressCallback(queue)
    finally:
        # `Queue.shutdown` would also clear the handle that the consumer thread is using.
        ray.kill(queue.actor)  # type: ignore[arg-type]
        consumer.join(timeout=REPORT_INTERVAL_S)
