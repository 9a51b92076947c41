"""Polling with a timeout."""

import time


def wait_until(condition, timeout_s=120, interval_s=0.1):
    """Call `condition` every `interval_s` and return its first truthy result. Raise TimeoutError after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {timeout_s} s")
        time.sleep(interval_s)
    return result
