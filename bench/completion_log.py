"""The log of completion times that a measured program writes. It imports nothing that would add to the time."""

import os
import time
from pathlib import Path

COMPLETION_LOG_VARIABLE = "BENCH_COMPLETION_LOG"
"""The environment variable with the path of the log. Worker processes inherit it."""


def record_completion(item_count: int = 1) -> None:
    """Append the current time to the log, once for each of `item_count` completed items."""
    with Path(os.environ[COMPLETION_LOG_VARIABLE]).open("a") as log_file:
        log_file.write(f"{time.time()}\n" * item_count)
