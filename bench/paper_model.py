"""The published network at full size. Its speed does not depend on its weights, so they are random."""

from pathlib import Path

import numpy as np

from cracksys.models.bundle import ModelBundle, ModelCard
from cracksys.models.onnx_export import export_int8, trace_network
from cracksys.models.pretrained import IMAGENET_MEAN, IMAGENET_STD
from cracksys.models.weights import build_network, serialize_weights


def build_paper_card() -> ModelCard:
    """Return the card of a two-class `paper` model."""
    return ModelCard(architecture="paper", classes=("no_crack", "crack"), mean=IMAGENET_MEAN, std=IMAGENET_STD)


def write_paper_model(directory: Path) -> None:
    """Write a `paper` model with random weights and an int8 export to `directory`."""
    card = build_paper_card()
    network = build_network(card).eval()
    calibration_batch = np.random.default_rng(0).integers(0, 255, (2, 224, 224, 3), np.uint8)
    weights = serialize_weights(network)
    onnx_bytes = export_int8(trace_network(network, card), card, [calibration_batch])
    for file_name, data in ModelBundle.from_contents(card, weights, onnx_bytes).to_files().items():
        (directory / file_name).write_bytes(data)
