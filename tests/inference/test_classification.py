"""The sliding-window scan, against a direct implementation of the published method."""

import cv2
import numpy as np
import pytest
import shapely
import torch

from cracksys.imaging.geometry import get_window_corners
from cracksys.imaging.read import decode_image
from cracksys.inference.classification import compute_window_probabilities
from cracksys.inference.onnx_backend import OnnxBackend
from cracksys.inference.predictor import Predictor
from cracksys.inference.torch_backend import TorchBackend
from cracksys.models.bundle import ModelBundle, ModelCard
from cracksys.models.pretrained import IMAGENET_MEAN, IMAGENET_STD
from cracksys.models.weights import build_network, load_network, serialize_weights
from tests.support.images import make_cracked_jpeg

WIDTH, HEIGHT, INPUT_PX = 900, 700, 64


@pytest.fixture(scope="module")
def paper_model():
    """A `paper` model with a small input, and random weights that give each window a different score."""
    from cracksys.models.onnx_export import export_fp32, trace_network

    torch.manual_seed(0)
    card = ModelCard(
        architecture="paper", classes=("no_crack", "crack"), mean=IMAGENET_MEAN, std=IMAGENET_STD, input_px=INPUT_PX
    )
    weights = serialize_weights(build_network(card))
    onnx_bytes = export_fp32(trace_network(load_network(card, weights), card), card)
    return ModelBundle.from_contents(card, weights, onnx_bytes)


@pytest.fixture(scope="module")
def pixels():
    """A photo with a brightness gradient, which spreads the scores."""
    gains = np.linspace(0.2, 1.3, WIDTH)[:, None]
    return (decode_image(make_cracked_jpeg(4, WIDTH, HEIGHT)) * gains).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def reference_scores(paper_model, pixels):
    """The crack probability by window corner, from a plain loop over the three published passes."""
    network = load_network(paper_model.card, paper_model.weights)
    scores = {}
    for origin in (0, 96, 176):
        for y in range(origin, HEIGHT - 255, 256):
            for x in range(origin, WIDTH - 255, 256):
                window = pixels[y : y + 256, x : x + 256]
                window = cv2.resize(window, (INPUT_PX, INPUT_PX), interpolation=cv2.INTER_AREA)
                inputs = (torch.tensor(window) - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
                scores[x, y] = network(inputs.permute(2, 0, 1)[None]).softmax(1)[0, 1].item()
    assert np.ptp(list(scores.values())) > 0.05
    return scores


@pytest.fixture(scope="module", params=["onnx", "torch"])
def backend(request, paper_model):
    return OnnxBackend(paper_model, 0) if request.param == "onnx" else TorchBackend(paper_model, "cpu")


@pytest.fixture(scope="module")
def window_scores(backend, pixels):
    """The crack probability by window corner, from `backend`."""
    corners = get_window_corners(WIDTH, HEIGHT)
    probabilities = compute_window_probabilities(backend, backend.to_device(pixels), corners, 256, 256)
    return dict(zip(map(tuple, corners.tolist()), probabilities[:, 1], strict=True))


def test_compute_window_probabilities_matches_reference_loop(window_scores, reference_scores):
    assert {corner: window_scores[corner] for corner in reference_scores} == pytest.approx(reference_scores, abs=1e-3)


def test_predict_pixels_returns_union_of_positive_windows(
    paper_model, backend, pixels, window_scores, reference_scores
):
    threshold = float(np.median(list(reference_scores.values()))) + 0.002
    positive_windows = [
        shapely.box(x, y, x + 256, y + 256) for (x, y), score in window_scores.items() if score >= threshold
    ]
    assert 0 < len(positive_windows) < len(window_scores)
    cracks = Predictor(paper_model, backend, threshold).predict_pixels(pixels).cracks
    outlines = [shapely.from_wkt(crack.outline) for crack in cracks]
    assert shapely.union_all(outlines).equals(shapely.union_all(positive_windows))
