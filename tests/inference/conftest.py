import pytest

from cracksys.inference.predictor import Predictor
from cracksys.models.bundle import ModelBundle
from cracksys.system import has_nvidia_gpu

# Without a GPU, the CUDA variants are left out instead of being listed as skipped.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)] if has_nvidia_gpu() else ["cpu"]


@pytest.fixture(scope="session")
def bundled_model():
    return ModelBundle.load()


@pytest.fixture(scope="session", params=DEVICES)
def predictor(request, bundled_model):
    """A Predictor with the bundled model, on each device of this machine."""
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch cannot use the GPU")
    return Predictor.from_device(request.param, bundled_model)
