"""The faults that the chaos scans inject into an actor. Actors import this module, so it stays light."""

import errno
import os
import random
import resource
import signal
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import psutil

from cracksys.scanning.processor import FileProcessor

BROKEN_NODE_MESSAGE = "libexample.so cannot be loaded"
FILE_FAULT_PROBABILITY = 0.4
MAX_MEMORY_HEADROOM_BYTES = 2 << 20


class Event(StrEnum):
    """What the chaos scans count."""

    RUNS = "runs"
    COMMANDS = "commands"
    DRIVER_KILLS = "drivers killed"
    ACTOR_KILLS = "actors killed"
    MEMORY_FAULTS = "failed allocations"
    READ_ERRORS = "I/O errors"
    BROKEN_NODES = "broken nodes"
    S3_FAULTS = "S3 faults"
    VANISHED_FILES = "files vanished"
    CHANGED_ETAGS = "ETags changed"
    CORRUPTED_FILES = "OUT files corrupted"


@dataclass(frozen=True)
class ActorFault:
    """A ProcessorFactory for the fault `event`, if any. Events go to `log_path`, which outlives a killed actor.

    With ACTOR_KILLS, the photo `target_path` kills its actor `kill_count` times.
    """

    event: Event | None
    seed: int
    log_path: Path
    target_path: str = ""
    kill_count: int = 0

    def __call__(self, config):
        return FaultyProcessor(config, self)

    def record_event(self):
        with self.log_path.open("a") as file:
            print(self.event, file=file)

    def read_event_counts(self):
        return Counter(map(Event, self.log_path.read_text().splitlines() if self.log_path.exists() else ()))


@contextmanager
def limit_memory(headroom_bytes):
    """Make each allocation of this process fail once it has mapped `headroom_bytes` more than now."""
    previous_limits = resource.getrlimit(resource.RLIMIT_DATA)  # RLIMIT_AS misses the growth of a malloc arena.
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + headroom_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, previous_limits)


class FaultyProcessor(FileProcessor):
    """Runs the real detection under `fault`."""

    def __init__(self, config, fault):
        super().__init__(config)
        self._fault = fault
        self._rng = random.Random(fault.seed)
        self._is_first_file = True

    def detect_cracks(self, file_task):
        fault = self._fault
        # The first detection of a process needs the most new memory.
        is_selected = self._is_first_file or self._rng.random() < FILE_FAULT_PROBABILITY
        self._is_first_file = False
        match fault.event:
            case Event.BROKEN_NODES:
                raise ImportError(BROKEN_NODE_MESSAGE)
            case Event.ACTOR_KILLS if file_task.path == fault.target_path:
                if fault.read_event_counts().total() < fault.kill_count:
                    fault.record_event()
                    os.kill(os.getpid(), signal.SIGKILL)
            case Event.READ_ERRORS if is_selected:
                fault.record_event()
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            case Event.MEMORY_FAULTS if is_selected:
                try:
                    with limit_memory(self._rng.randrange(MAX_MEMORY_HEADROOM_BYTES)):
                        return super().detect_cracks(file_task)
                except Exception:
                    fault.record_event()
                    raise
        return super().detect_cracks(file_task)
