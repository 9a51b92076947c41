"""The outcome of scanning one file."""

from enum import StrEnum


class FileStatus(StrEnum):
    """The values of `photos.status`, in the order in which summaries list them."""

    OK = "ok"
    """The photo was assessed. This is the only status for which zero cracks means "no crack"."""
    UNASSESSABLE = "unassessable"
    """The photo was decoded, but a crack would not be visible in it."""
    SKIPPED = "skipped"
    """The file is not a survey photo."""
    FAILED = "failed"
    """The file is corrupt, or exceeds a limit."""
    UNAVAILABLE = "unavailable"
    """The storage or the machine kept the file from being assessed. The next run retries it."""
