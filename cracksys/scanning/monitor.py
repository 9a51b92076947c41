"""Publish the progress of a scan: to the terminal, and as Ray metrics."""

import time

from cracksys.progress import Progress

UPDATE_INTERVAL_S = 0.2


class ScanMonitor:
    """Forwards file counts to `progress` and to the `ray_cracksys_photos_*` gauges."""

    def __init__(self, progress: Progress) -> None:
        from ray.util.metrics import Gauge

        self._progress = progress
        self._completed_gauge = Gauge("cracksys_photos_done", "Files that this run has completed")
        self._failed_gauge = Gauge("cracksys_photos_failed", "Completed files that are failed or unavailable")
        self._rate_gauge = Gauge("cracksys_photos_per_second", "Mean rate since this run started scanning")
        self._start_time = self._last_update_time = time.monotonic()

    def update_counts(self, completed_count: int, failed_count: int, total_count: int) -> None:
        """Publish the counts, at most once per UPDATE_INTERVAL_S unless `completed_count` is `total_count`."""
        now = time.monotonic()
        if now < self._last_update_time + UPDATE_INTERVAL_S and completed_count < total_count:
            return
        self._last_update_time = now
        self._progress.update(completed_count, total_count, f"{failed_count:,} failed or unavailable")
        self._completed_gauge.set(completed_count)
        self._failed_gauge.set(failed_count)
        self._rate_gauge.set(completed_count / (now - self._start_time))
