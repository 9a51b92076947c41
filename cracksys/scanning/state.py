"""Attempt counts, which have to outlive the actor that crashes. This module is light, so its actor starts quickly."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cracksys.scanning.file_task import FileTask


class AttemptCounter:
    """A Ray actor that counts how often each piece of work was started without being completed."""

    def __init__(self) -> None:
        self._attempt_counts: Counter[str] = Counter()
        self._error_messages: dict[str, str] = {}

    def increment_attempts(self, key: str) -> int:
        """Count an attempt at the work `key`, and return its number, starting at 1."""
        self._attempt_counts[key] += 1
        return self._attempt_counts[key]

    def clear_attempts(self, key: str) -> None:
        """Forget the completed work `key`, so that the counter holds only the work in progress."""
        self._attempt_counts.pop(key, None)
        self._error_messages.pop(key, None)

    def set_error_message(self, key: str, message: str) -> None:
        """Keep the `message` of the error that is about to end an attempt at the work `key`."""
        self._error_messages[key] = message

    def get_error_message(self, key: str) -> str | None:
        """Return the last message for the work `key`, or None if its attempts ended without one."""
        return self._error_messages.get(key)


def count_attempt(attempt_counter: Any, key: str) -> int:
    """Count an attempt at the work `key` on the handle `attempt_counter`, and return its number, starting at 1."""
    import ray

    return int(ray.get(attempt_counter.increment_attempts.remote(key)))


def make_attempt_key(scope: str, file_task: FileTask) -> str:
    """Return the key of `file_task`, or of the batch that starts with it, according to `scope`."""
    return f"{scope}/{file_task.part_index}/{file_task.path}"


@contextmanager
def start_attempt_counter() -> Iterator[Any]:
    """Yield the handle of a new AttemptCounter. It runs on the driver's node, so it survives the loss of any other."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options: dict[str, Any] = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    attempt_counter: Any = ray.remote(AttemptCounter).options(scheduling_strategy=strategy, **options).remote()
    try:
        yield attempt_counter
    finally:
        ray.kill(attempt_counter)
