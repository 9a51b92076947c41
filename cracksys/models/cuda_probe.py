"""Check that PyTorch can run a network on this machine's GPU. Importing this module does not import torch."""

from cracksys.system import Extra, has_nvidia_gpu, require_extra


def probe_gpu(extra: Extra) -> bool:
    """Return whether this machine has a CUDA device for the job that needs `extra`.

    Raise an exception with the cause if it has one that the installed packages cannot use.
    """
    is_nvidia = has_nvidia_gpu()
    if extra == "gpu" and not is_nvidia:  # Detection needs nvImageCodec. Training needs only a torch.cuda device.
        return False
    require_extra(extra, "using the GPU")
    import torch

    if not is_nvidia and not torch.cuda.is_available():
        return False
    run_cuda_kernel()
    return True


def run_cuda_kernel() -> None:
    """Run a convolution on the GPU.

    `torch.cuda.is_available()` is also true for a GPU that this build of PyTorch has no kernels for, such as a V100.
    """
    import torch

    values = torch.ones(1, 1, 3, 3, dtype=torch.float16, device="cuda")
    torch.nn.functional.conv2d(values, values).item()
