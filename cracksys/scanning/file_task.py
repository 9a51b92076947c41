"""One file on its way through an actor: FileTask before detection, FileResult after it."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cracksys.errors import CracksysError, FileUnavailableError
from cracksys.file_status import FileStatus
from cracksys.imaging.error_causes import is_allocation_failure

if TYPE_CHECKING:
    from cracksys.inference.results import DetectionResult

MAX_REASON_LENGTH = 300
OUT_OF_MEMORY_REASON = "out of memory: run again with fewer --workers"


@dataclass(frozen=True)
class FileTask:
    """A file, or one part of a TIFF. The first four fields are the columns of the listing.

    After the fetch, a task has `data`, or a final `status`, or neither: a large TIFF is read in ranges instead.
    """

    path: str
    size: int | None
    version: str | None
    archived: bool = False
    part_index: int = 0
    part_count: int = 1
    data: bytes | None = None
    status: FileStatus | None = None
    reason: str | None = None
    is_transient: bool = False
    """The error that made the file unavailable may clear, so the run counts as unfinished."""
    is_suspect: bool = False
    """The transient error was a crash or an unexpected exception, which this file may trigger in every run."""

    def with_status(self, status: FileStatus, reason: str) -> FileTask:
        """Return a copy that needs no detection, because its `status` and `reason` are known."""
        return replace(self, data=None, status=status, reason=reason)

    def mark_unavailable(self, error: Exception) -> FileTask:
        """Return a copy whose status is `unavailable`, with `error` as the reason.

        No exception makes a file `failed`: a decoder reports corrupt bytes as a result.
        """
        if isinstance(error, CracksysError):
            reason = re.sub(r": (s3://|/).*", "", str(error), flags=re.DOTALL)  # The row already has the path.
            return self._with_error(reason, is_transient=not isinstance(error, FileUnavailableError))
        if is_allocation_failure(error):
            return self._with_error(OUT_OF_MEMORY_REASON)
        description = f"{type(error).__name__}: {error}"[:MAX_REASON_LENGTH]
        if isinstance(error, ImportError | OSError):
            return self._with_error(f"system error: {description}")
        return self.mark_suspect(f"unexpected error: {description}")

    def mark_suspect(self, reason: str) -> FileTask:
        """Return a copy that is `unavailable` for `reason`, a fault that either the file or the machine triggered."""
        return replace(self._with_error(reason), is_suspect=True)

    def _with_error(self, reason: str, *, is_transient: bool = True) -> FileTask:
        return replace(self.with_status(FileStatus.UNAVAILABLE, reason), is_transient=is_transient)


@dataclass(frozen=True)
class FileResult:
    """The outcome of `task`. `detections` has one result for a whole file, and one per region for a part of a TIFF."""

    task: FileTask
    detections: list[DetectionResult]
    content_hash: str | None = None
