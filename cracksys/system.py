"""Properties of the current process: CPU count, GPUs, environment variables and installed extras."""

import ctypes
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal

from cracksys.errors import UsageError

log = logging.getLogger(__name__)

Extra = Literal["gpu", "train", "cluster"]

EXTRA_MODULES: dict[Extra, tuple[str, ...]] = {
    "gpu": ("torch", "safetensors", "pynvml", *(["nvidia.nvimgcodec"] if sys.platform == "linux" else [])),
    "train": ("torch", "safetensors", "onnx", "onnxscript", "huggingface_hub", "matplotlib", "tensorboardX"),
    "cluster": ("aiohttp", "aiohttp_cors", "virtualenv"),
}
"""The modules that must be importable for each extra in pyproject.toml to count as installed."""


def get_cpu_count() -> int:
    """Return the number of cores that this process may use, after CPU affinity and container limits."""
    from joblib import cpu_count

    return int(cpu_count())


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables`, and restore their previous values on exit."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def has_extra(extra: Extra) -> bool:
    """Return whether every module of `extra` is installed, without loading those modules."""
    try:
        return all(map(find_spec, EXTRA_MODULES[extra]))
    except ModuleNotFoundError:  # Raised for a dotted name whose parent package is missing.
        return False


def format_install_hint(extra: Extra) -> str:
    """Return the instruction that installs `extra` into the environment of this interpreter.

    cracksys is not on PyPI. The command works in any directory even so, because pip keeps the installed cracksys,
    whatever its origin, and fetches only the requirements of `extra`.
    """
    return f"run `{shlex.join([sys.executable, '-m', 'pip', 'install', f'cracksys[{extra}]'])}`"


def require_extra(extra: Extra, feature: str) -> None:
    """Raise UsageError with the install command if `extra`, which `feature` needs, is not installed."""
    if not has_extra(extra):
        raise UsageError(f"{feature} needs the [{extra}] extra: {format_install_hint(extra)}")


def has_nvidia_gpu() -> bool:
    """Return whether the NVIDIA driver reports a GPU that this process may use. This needs no extra."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    gpu_count = ctypes.c_int()
    # Both functions return 0 on success.
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(gpu_count)) == 0 and gpu_count.value > 0


def can_use_gpu(
    has_gpu: Callable[[], bool] = has_nvidia_gpu, is_installed: Callable[[Extra], bool] = has_extra
) -> bool:
    """Return whether this machine has a GPU and the [gpu] extra. Log a warning if only the extra is missing.

    `has_gpu` and `is_installed` make the two checks.
    """
    if not has_gpu():
        return False
    if not is_installed("gpu"):
        log.warning(
            "This machine has an NVIDIA GPU, but the [gpu] extra is not installed, so detection runs on the CPU. "
            "To use the GPU, %s. To silence this warning, use --device cpu.",
            format_install_hint("gpu"),
        )
        return False
    return True
