"""The window classification loss."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cracksys.models.bundle import ModelCard
from cracksys.models.weights import normalize_pixels
from cracksys.training.objective import LossResult, compute_logits


@dataclass(frozen=True)
class ClassificationObjective:
    """Cross entropy for the network that `card` describes."""

    card: ModelCard
    precision: torch.dtype

    def compute_loss(self, network: nn.Module, batch: dict[str, Tensor]) -> LossResult:
        """Run `network` on the windows of `batch`, and compare its logits with their labels."""
        logits = compute_logits(network, normalize_pixels(batch["pixels"], self.card), self.precision)
        losses = F.cross_entropy(logits, batch["label"], reduction="none")
        return LossResult(losses, logits.argmax(1), batch["label"])
