"""Progress with a rate and the remaining time: a bar on a terminal, periodic log lines otherwise."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

logger = logging.getLogger(__name__)

LOG_INTERVAL_S = 15
LOG_LINE_FORMAT = "{desc}: {n:,} of {total:,}, {rate_noinv_fmt}, {remaining} left{postfix}"


class Progress:
    """A context manager that reports the progress of the task `title`, counted in `unit`.

    `initial_count` is the work that earlier runs completed, which is excluded from the rate. Without a terminal, a line
    is logged at most once every `log_interval_s` seconds.
    """

    def __init__(self, title: str, unit: str, initial_count: int = 0, log_interval_s: float = LOG_INTERVAL_S) -> None:
        self._title = title
        self._unit = f" {unit}"  # tqdm puts no space between a number and its unit.
        self._initial_count = initial_count
        self._log_interval_s = log_interval_s
        self._note = ""
        self._start_time = self._last_log_time = time.monotonic()
        shows_bar = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=title, unit=self._unit, initial=initial_count, smoothing=0.05, disable=not shows_bar)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, completed_count: int, total_count: int, note: str | None = None) -> None:
        """Report that `completed_count` of `total_count` units are done. A `note` of None keeps the previous note."""
        if note is not None:
            self._note = note
        if self._bar.disable:
            self._log_if_due(completed_count, total_count)
        else:
            self._bar.total = total_count
            self._bar.set_postfix_str(self._note, refresh=False)
            self._bar.update(completed_count - self._bar.n)

    def _log_if_due(self, completed_count: int, total_count: int) -> None:
        """Log `completed_count` of `total_count`, unless a line was logged within the log interval."""
        now = time.monotonic()
        if now < self._last_log_time + self._log_interval_s:
            return
        self._last_log_time = now
        line = tqdm.format_meter(
            n=completed_count,
            total=max(total_count, completed_count),
            elapsed=now - self._start_time,
            prefix=self._title,
            unit=self._unit,
            bar_format=LOG_LINE_FORMAT,
            postfix=self._note,
            initial=self._initial_count,
        )
        logger.info(line)
