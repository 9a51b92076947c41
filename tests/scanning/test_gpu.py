"""Scans on a real GPU, under its faults. They need no S3 server."""

from contextlib import suppress

import numpy as np
import pytest

from cracksys.imaging.read import decode_image
from cracksys.scanning.job import run_scan
from cracksys.scanning.processor import FileProcessor
from cracksys.settings import ScanSettings
from tests.support.images import encode_image, make_cracked_jpeg
from tests.support.processes import start_scan, wait_for_exit
from tests.support.s3_servers import upload_files
from tests.support.scan_rows import read_scan_rows

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def scan_on_gpu(source, output_directory):
    return wait_for_exit(start_scan(source, output_directory, "--device", "cuda", "--workers", 1))


def scan_with_free_memory(source, output_directory, free_bytes):
    """Scan while this process occupies all but `free_bytes` of the GPU's memory."""
    import torch

    available_bytes, _ = torch.cuda.mem_get_info()
    allocation = torch.empty(available_bytes - free_bytes, dtype=torch.uint8, device="cuda")
    try:
        return scan_on_gpu(source, output_directory)
    finally:
        del allocation
        torch.cuda.empty_cache()


def test_scan_exits_1_when_the_gpu_has_too_little_memory_to_start(tmp_path):
    source = upload_files(tmp_path / "source", {"a.jpg": make_cracked_jpeg()})
    exit_status, output = scan_with_free_memory(source, tmp_path / "out", 100 << 20)
    assert exit_status == 1 and "GPU ran out of memory" in output, output


def test_scan_leaves_a_photo_for_a_rerun_when_the_gpu_is_out_of_memory(tmp_path, query_tables):
    large_pixels = np.pad(decode_image(make_cracked_jpeg()), ((0, 9500), (0, 13_400), (0, 0)), constant_values=150)
    files = {
        "a.jpg": make_cracked_jpeg(),
        "b-large.jpg": encode_image(large_pixels, "JPEG"),
        "c.jpg": make_cracked_jpeg(4, 1400, 900),
    }
    source = upload_files(tmp_path / "source", files)

    exit_status, output = scan_with_free_memory(source, tmp_path / "out", 1500 << 20)
    assert exit_status == 1 and "GPU ran out of memory" in output, output
    statuses = query_tables(tmp_path / "out", "SELECT status FROM photos ORDER BY path")
    assert statuses == [("ok",), ("unavailable",), ("ok",)]

    for name in ("out", "undisturbed"):
        exit_status, output = scan_on_gpu(source, tmp_path / name)
        assert exit_status == 0, output
    assert read_scan_rows(tmp_path / "out") == read_scan_rows(tmp_path / "undisturbed")


def test_scan_assesses_every_photo_after_a_lost_cuda_context(tmp_path, query_tables):
    marker_path = tmp_path / "context-was-lost"

    class ContextLosingProcessor(FileProcessor):
        """Triggers a device-side assertion before the first detection of b.jpg."""

        def detect_cracks(self, file_task):
            import torch

            if file_task.path == "b.jpg" and not marker_path.exists():
                marker_path.touch()
                values, out_of_range_index = torch.zeros(1, device="cuda"), torch.tensor([5], device="cuda")
                with suppress(RuntimeError):  # The next CUDA call, which is the product's, fails in the same way.
                    values[out_of_range_index].cpu()
            return super().detect_cracks(file_task)

    source = upload_files(tmp_path / "source", dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], make_cracked_jpeg()))
    settings = ScanSettings(source=source, out=tmp_path / "out", device="cuda", workers=1)
    run_scan(settings, create_processor=ContextLosingProcessor)
    assert marker_path.exists()
    assert query_tables(tmp_path / "out", "SELECT status, crack_count FROM photos") == [("ok", 1)] * 3
