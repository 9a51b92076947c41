"""The interface of a task's loss function."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn


class LossResult(NamedTuple):
    """One loss, predicted class index and true class index per sample.

    Losses are not reduced, so a batch can be divided unequally between workers.
    """

    losses: Tensor
    predictions: Tensor
    labels: Tensor


class Objective(Protocol):
    """A task's forward pass and loss. It owns what they need on the device, such as a teacher network."""

    def compute_loss(self, network: nn.Module, batch: dict[str, Tensor]) -> LossResult:
        """Run `network` on `batch`, whose tensors are on the device. `network.training` is false in evaluation."""


def compute_logits(network: nn.Module, inputs: Tensor, precision: torch.dtype) -> Tensor:
    """Run `network` on `inputs` with autocast to `precision`, and return float32 logits."""
    with torch.autocast(inputs.device.type, precision, enabled=precision != torch.float32):
        logits: Tensor = network(inputs).float()
    return logits
