import pytest

from cracksys.inference.predictor import Predictor
from cracksys.inference.torch_backend import TorchBackend
from cracksys.settings import DetectorSettings
from cracksys.system import can_use_gpu, format_install_hint, has_nvidia_gpu


def test_can_use_gpu_warns_with_install_command_when_only_extra_is_missing(caplog):
    assert not can_use_gpu(has_gpu=lambda: True, is_installed=lambda _: False)
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert format_install_hint("gpu") in record.getMessage()


@pytest.mark.parametrize(
    ("has_gpu", "has_extra", "expected"), [(True, True, True), (False, True, False), (False, False, False)]
)
def test_can_use_gpu_does_not_warn_otherwise(caplog, has_gpu, has_extra, expected):
    assert can_use_gpu(has_gpu=lambda: has_gpu, is_installed=lambda _: has_extra) is expected
    assert not caplog.records


@pytest.mark.gpu
def test_has_nvidia_gpu_returns_true_on_gpu_host(gpu):
    assert has_nvidia_gpu()


@pytest.mark.gpu
def test_from_settings_selects_cuda_on_gpu_host(gpu, bundled_model):
    assert isinstance(Predictor.from_settings(bundled_model, DetectorSettings()).backend, TorchBackend)
