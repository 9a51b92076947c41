"""Tell a fault of an actor's node from a fault that one file triggers, by processing a generated photo."""

import time
from dataclasses import replace
from functools import cache

import numpy as np

from cracksys.errors import Unfinished
from cracksys.file_status import FileStatus
from cracksys.scanning.file_task import FileResult, FileTask
from cracksys.scanning.limits import ScanLimits
from cracksys.scanning.processor import Processor

SELF_TEST_PATH = "self-test.jpg"
SELF_TEST_FAILED_REASON = "system error: the node could not assess a generated photo either"
SELF_TEST_SHAPE = (800, 1280)  # Over 1 MP, so that a GPU decodes it as it does a survey photo.


class NodeHealthMonitor:
    """Passes files to `processor`, and ends the scan if the node `node_address` fails all of them, by `limits`."""

    def __init__(self, processor: Processor, node_address: str, limits: ScanLimits) -> None:
        self._processor = processor
        self._node_address = node_address
        self._limits = limits
        self._failed_self_test_count = 0
        self._consecutive_error_count = 0

    def process_file(self, file_task: FileTask) -> FileResult:
        """Return the result of the fetched `file_task`. It is `failed`, or a suspect, only if the self-test passes."""
        result = self._processor.process_file(file_task)
        was_processed = file_task.status is None  # Otherwise the fetch has decided the status.
        is_failed = any(detection.status == FileStatus.FAILED for detection in result.detections)
        if was_processed and (is_failed or result.task.is_transient) and not self.run_self_test():
            if is_failed:
                result = self._processor.process_file(file_task.mark_unavailable(Unfinished(SELF_TEST_FAILED_REASON)))
            result = replace(result, task=replace(result.task, is_suspect=False))
        if not result.task.is_transient:
            if was_processed:
                self._consecutive_error_count = self._failed_self_test_count = 0
            return result
        self._consecutive_error_count += 1
        if self._consecutive_error_count >= self._limits.max_consecutive_errors:
            raise make_node_error(
                self._node_address, f"failed {self._consecutive_error_count} consecutive files", result.task.reason
            )
        return result

    def run_self_test(self) -> bool:
        """Return whether the processor can assess a generated photo. Raise Unfinished if it repeatedly cannot."""
        data = _generate_self_test_jpeg()
        result = self._processor.process_file(FileTask(SELF_TEST_PATH, len(data), None, data=data))
        (detection,) = result.detections
        if detection.status not in (FileStatus.UNAVAILABLE, FileStatus.FAILED):
            self._failed_self_test_count = 0
            return True
        self._failed_self_test_count += 1
        if self._failed_self_test_count >= self._limits.max_failed_self_tests:
            raise make_node_error(self._node_address, "fails every photo, including a generated one", detection.reason)
        time.sleep(self._limits.self_test_backoff_s)
        return False


def make_node_error(node_address: str, symptom: str, last_error: str | None) -> Unfinished:
    """Return the error that ends a scan because the node `node_address` shows `symptom`."""
    return Unfinished(
        f"aborted because the node {node_address} {symptom} (last error: {last_error}); "
        "fix the cause and rerun to resume"
    )


@cache
def _generate_self_test_jpeg() -> bytes:
    """Return a JPEG with enough detail to pass the quality check, and a dark line for the network to find."""
    import simplejpeg

    gray = np.random.default_rng(0).integers(120, 180, SELF_TEST_SHAPE, np.uint8)
    rows = np.arange(SELF_TEST_SHAPE[0])
    columns = (400 + rows / 2 + 12 * np.sin(rows / 23)).astype(int)
    gray[rows[:, None], columns[:, None] + np.arange(4)] = 30
    return bytes(simplejpeg.encode_jpeg(np.dstack([gray] * 3)))
