"""Tell a decoder's complaint about a file's bytes from a fault of the machine, a library or the storage."""

import errno
import re

import numpy as np

from cracksys.errors import CracksysError

# The C libraries behind Pillow, simplejpeg and GDAL report a failed allocation in the message only.
_ALLOCATION_FAILURE_REGEX = re.compile(
    r"out of memory|(insufficient|not enough) memory|memory allocation|bad_alloc|no space (for|to)"
    r"|(cannot|can't|could not|failed to|unable to) (allocate|start new thread)",
    re.IGNORECASE,
)
# libheif and libtiff also give an allocation error for an absurd size in a header, without trying to allocate it.
_SIZE_LIMIT_REGEX = re.compile(r'Security limit exceeded|Out of memory reading of "')
_MEMORY_PROBE_BYTES = 256 << 20
_INVALID_OFFSET_ERRNOS = (errno.EINVAL, errno.EOVERFLOW)  # From seeking to an offset that a corrupt file states.


def check_memory_is_available() -> None:
    """Raise MemoryError if this process is short of memory. It settles an error that may have either cause."""
    np.empty(_MEMORY_PROBE_BYTES, np.uint8)


def is_allocation_failure(error: BaseException) -> bool:
    """Return whether `error`, from Python or from a native library, reports that memory could not be allocated."""
    return isinstance(error, MemoryError) or bool(_ALLOCATION_FAILURE_REGEX.search(str(error)))


def raise_unless_caused_by_content(error: BaseException) -> None:
    """Raise `error` unless the bytes of a file may have caused it. A failed allocation is raised as MemoryError.

    Call this first in each handler that blames a file, or that ignores an unreadable part of it.
    """
    is_io_error = isinstance(error, OSError) and error.errno not in (None, *_INVALID_OFFSET_ERRNOS)
    is_opencv_error = type(error).__module__ == "cv2"  # OpenCV only receives pixels that are already decoded.
    if isinstance(error, CracksysError | MemoryError | ImportError) or is_io_error or is_opencv_error:
        raise error
    if _SIZE_LIMIT_REGEX.search(str(error)):
        check_memory_is_available()
    elif is_allocation_failure(error):
        raise MemoryError(str(error)) from error
    if error.__cause__ is not None:
        raise_unless_caused_by_content(error.__cause__)
