import io
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch

from cracksys.errors import Unfinished
from cracksys.imaging.decode import Orientation, apply_orientation
from cracksys.inference.predictor import Predictor
from cracksys.inference.torch_backend import TorchBackend, apply_tensor_orientation
from tests.support.images import make_cracked_jpeg

# An out-of-bounds index triggers a device-side assertion, after which the CUDA context is unusable.
DETECT_AFTER_CUDA_ASSERTION = """
import cracksys, sys, torch
detector = cracksys.Detector(device="cuda")
torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")]
detector.detect(sys.stdin.buffer.read())
"""


def make_out_of_memory_predictor(model, error_count):
    """Return a Predictor whose first `error_count` forward passes run out of memory."""
    errors = [torch.OutOfMemoryError("CUDA out of memory.") for _ in range(error_count)]

    def raise_next_error(*_):
        if errors:
            raise errors.pop()

    backend = TorchBackend(model, "cpu")
    backend.network.register_forward_pre_hook(raise_next_error)
    return Predictor(model, backend)


@pytest.mark.parametrize("orientation", [Orientation(*flags) for flags in product([False, True], repeat=3)])
def test_apply_tensor_orientation_matches_cpu_decoder(orientation):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    expected_pixels = apply_orientation(pixels, orientation)
    np.testing.assert_array_equal(apply_tensor_orientation(torch.tensor(pixels), orientation), expected_pixels)


def test_predict_file_retries_out_of_memory_error(bundled_model):
    predictor = make_out_of_memory_predictor(bundled_model, error_count=2)
    assert len(predictor.predict_file(io.BytesIO(make_cracked_jpeg())).cracks) == 1


def test_predict_file_raises_unfinished_after_max_out_of_memory_attempts(bundled_model):
    predictor = make_out_of_memory_predictor(bundled_model, error_count=3)
    with pytest.raises(Unfinished, match="out of memory"):
        predictor.predict_file(io.BytesIO(make_cracked_jpeg()))


@pytest.mark.gpu
def test_detect_raises_device_lost_error_after_cuda_assertion(gpu):
    command = [sys.executable, "-c", DETECT_AFTER_CUDA_ASSERTION]
    process = subprocess.run(command, input=make_cracked_jpeg(4, 1403, 901), capture_output=True)
    assert b"cracksys.errors.DeviceLostError: the GPU failed" in process.stderr, process.stderr
