"""How an error in one file becomes its status. No test here starts Ray."""

import errno

import cv2
import numpy as np
import pytest

from cracksys.errors import DeviceLostError, FileMissingError, Unfinished
from cracksys.models.bundle import ModelBundle
from cracksys.scanning.file_task import OUT_OF_MEMORY_REASON, FileTask
from cracksys.scanning.processor import ActorConfig, FileProcessor
from cracksys.storage.locations import open_store

FILE_TASK = FileTask("a.jpg", 4, "v", data=b"data")


class FailingProcessor(FileProcessor):
    """Raises `error` in place of detection."""

    error = None

    def detect_cracks(self, file_task):
        raise self.error


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    source = open_store(str(tmp_path_factory.mktemp("source")))
    return FailingProcessor(ActorConfig(source, ModelBundle.load(), 0.5, "auto"))


@pytest.mark.parametrize(
    ("error", "status", "reason", "is_transient"),
    [
        (MemoryError(), "unavailable", "out of memory: run again with fewer --workers", True),
        (Unfinished("S3 answered 503 SlowDown: s3://b/a.jpg"), "unavailable", "S3 answered 503 SlowDown", True),
        (FileMissingError("not found: /photos/a.jpg"), "unavailable", "not found", False),
        (ValueError("bad value"), "unavailable", "unexpected error: ValueError: bad value", True),
        (ImportError("no libgdal"), "unavailable", "system error: ImportError: no libgdal", True),
        (OSError(errno.EIO, "I/O error"), "unavailable", "system error: OSError: [Errno 5] I/O error", True),
        (RuntimeError("Failed to allocate memory for requested buffer"), "unavailable", OUT_OF_MEMORY_REASON, True),
        (RuntimeError("Exception during execution: std::bad_alloc"), "unavailable", OUT_OF_MEMORY_REASON, True),
    ],
)
def test_process_file_converts_an_error_to_a_status(processor, error, status, reason, is_transient):
    processor.error = error
    result = processor.process_file(FILE_TASK)
    (detection,) = result.detections
    assert (detection.status, detection.reason, result.task.is_transient) == (status, reason, is_transient)
    assert result.task.is_suspect == isinstance(error, ValueError)


def test_process_file_reports_a_failed_allocation_of_opencv_as_out_of_memory(processor):
    with pytest.raises(cv2.error) as raised:
        cv2.resize(np.zeros((1, 1, 3), np.uint8), (1 << 28, 1 << 28))  # More than any address space.
    processor.error = raised.value
    assert processor.process_file(FILE_TASK).task.reason == OUT_OF_MEMORY_REASON


def test_process_file_raises_when_the_device_is_lost(processor):
    processor.error = DeviceLostError("the GPU failed")
    with pytest.raises(DeviceLostError):
        processor.process_file(FILE_TASK)
