from dataclasses import replace

import numpy as np

from cracksys.imaging.read import decode_image
from cracksys.inference.onnx_backend import OnnxBackend
from cracksys.models.bundle import ModelBundle
from cracksys.models.weights import load_network
from tests.support.images import make_cracked_jpeg


def test_export_int8_gives_same_logits_with_packed_stem():
    from cracksys.models.onnx_export import export_int8, trace_network

    model, pixels = ModelBundle.load(), decode_image(make_cracked_jpeg())
    traced = trace_network(load_network(model.card, model.weights), model.card)
    calibration_batches = [pixels[None, :128, :128].copy()]
    packed_export = export_int8(traced, model.card, calibration_batches)
    unpacked_export = export_int8(replace(traced, has_packable_stem=False), model.card, calibration_batches)
    assert packed_export != unpacked_export

    packed_logits, unpacked_logits = (
        OnnxBackend(replace(model, onnx_bytes=onnx_bytes), 0).score_tile(pixels)
        for onnx_bytes in (packed_export, unpacked_export)
    )
    np.testing.assert_array_equal(packed_logits, unpacked_logits)
    assert np.ptp(packed_logits) > 1
