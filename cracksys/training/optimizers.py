"""The optimizers: AdamW for pretrained weights, and Muon for convolutions that start from random weights."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

WEIGHT_DECAY = 0.05

_MUON_MOMENTUM = 0.95
_MUON_UPDATE_RMS = 0.2  # That of a typical AdamW update, so that both optimizers can use one learning rate.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def create_adamw(parameters: Iterable[nn.Parameter], learning_rate: float) -> torch.optim.AdamW:
    """Return AdamW for the trainable `parameters`, without weight decay on biases and normalization parameters."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    parameter_groups = [
        {"params": [parameter for parameter in trainable if parameter.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [parameter for parameter in trainable if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(parameter_groups, learning_rate, fused=True)


class ConvolutionMuon(torch.optim.Optimizer):
    """Muon, which orthogonalizes each kernel's momentum. torch.optim.Muon accepts 2-dimensional parameters only."""

    def __init__(self, kernels: Iterable[nn.Parameter], learning_rate: float) -> None:
        kernels_by_shape = defaultdict(list)  # Kernels of one shape are updated in one batch.
        for kernel in kernels:
            kernels_by_shape[kernel.shape].append(kernel)
        super().__init__([{"params": group} for group in kernels_by_shape.values()], {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            directions = []
            for kernel in group["params"]:
                if "momentum" not in self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
                momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - _MUON_MOMENTUM)
                directions.append(kernel.grad.lerp(momentum, _MUON_MOMENTUM))
            updates = orthogonalize_matrices(torch.stack(directions).flatten(2))
            step_size = group["lr"] * _MUON_UPDATE_RMS * math.sqrt(max(updates.shape[1:]))
            for kernel, update in zip(group["params"], updates, strict=True):
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.view(kernel.shape), alpha=step_size)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return the batch of `matrices` with every singular value moved close to 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
