"""How an actor tells a fault of its node from a fault that a file triggers. No test here starts Ray."""

import pytest

from cracksys.errors import Unfinished
from cracksys.file_status import FileStatus
from cracksys.inference.results import DetectionResult
from cracksys.models.bundle import ModelBundle
from cracksys.scanning.file_task import FileTask
from cracksys.scanning.limits import ScanLimits
from cracksys.scanning.node_health import NodeHealthMonitor
from cracksys.scanning.processor import ActorConfig, FileProcessor
from cracksys.storage.locations import open_store
from tests.support.images import make_cracked_jpeg

LIMITS = ScanLimits(max_consecutive_errors=5, max_failed_self_tests=3, self_test_backoff_s=0)


class ScriptedProcessor(FileProcessor):
    """Calls `intercept(path)` before each detection. That may raise, or return detections to use instead."""

    intercept = None

    def detect_cracks(self, file_task):
        return self.intercept(file_task.path) or super().detect_cracks(file_task)


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    source = open_store(str(tmp_path_factory.mktemp("source")))
    return ScriptedProcessor(ActorConfig(source, ModelBundle.load(), 0.5, "auto"))


@pytest.fixture
def monitor(processor):
    processor.intercept = lambda path: None
    return NodeHealthMonitor(processor, "10.0.0.7", LIMITS)


def make_task(path="a.jpg", data=None):
    return FileTask(path, 1, "v", data=data or make_cracked_jpeg())


def raise_value_error(path):
    raise ValueError("bad value")


def test_process_file_keeps_a_corrupt_file_failed_on_a_healthy_node(monitor):
    (detection,) = monitor.process_file(make_task(data=make_cracked_jpeg()[:3000])).detections
    assert detection.status == FileStatus.FAILED


def test_process_file_leaves_a_file_for_a_rerun_when_the_decoder_rejects_every_photo(processor, monitor):
    processor.intercept = lambda path: [DetectionResult(FileStatus.FAILED, "damaged image")]
    result = monitor.process_file(make_task())
    assert (result.detections[0].status, result.task.is_transient) == (FileStatus.UNAVAILABLE, True)


def test_process_file_suspects_the_file_only_when_the_node_passes_the_self_test(processor, monitor):
    processor.intercept = lambda path: path == "a.jpg" and raise_value_error(path)
    assert monitor.process_file(make_task()).task.is_suspect
    processor.intercept = raise_value_error
    assert not monitor.process_file(make_task()).task.is_suspect


def test_process_file_aborts_with_the_node_and_the_cause_when_every_photo_fails(processor, monitor):
    processor.intercept = raise_value_error
    for _ in range(LIMITS.max_failed_self_tests - 1):
        monitor.process_file(make_task())
    with pytest.raises(Unfinished, match=r"node 10\.0\.0\.7 fails every photo.*ValueError: bad value"):
        monitor.process_file(make_task())


def test_process_file_continues_when_a_fault_of_the_node_passes(processor, monitor):
    for _ in range(2):
        processor.intercept = raise_value_error
        for _ in range(LIMITS.max_failed_self_tests - 1):
            monitor.process_file(make_task())
        processor.intercept = lambda path: None
        assert monitor.process_file(make_task()).detections[0].status == FileStatus.OK


def test_process_file_aborts_when_the_node_can_fetch_no_file(monitor):
    file_task = make_task().mark_unavailable(Unfinished("no answer from S3"))
    for _ in range(LIMITS.max_consecutive_errors - 1):
        monitor.process_file(file_task)
    with pytest.raises(Unfinished, match=r"node 10\.0\.0\.7 failed 5 consecutive files.*no answer from S3"):
        monitor.process_file(file_task)
