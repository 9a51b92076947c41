"""Export a trained network as an fp32 or int8 ONNX graph whose input is uint8 pixels.

`model_id` hashes the exported bytes, which include every tensor name in this module.
"""

import contextlib
import copy
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from cracksys.models.bundle import ONNX_INPUT_NAME, ModelCard
from cracksys.models.classifier import WindowClassifier
from cracksys.models.weights import fold_batch_norm, normalize_pixels

_NORMALIZED_INPUT_NAME = "x"
_NHWC_TO_NCHW = [0, 3, 1, 2]
_NCHW_TO_NHWC = [0, 2, 3, 1]


@dataclass(frozen=True)
class TracedNetwork:
    """An fp32 `onnx_model` with normalized input. `has_packable_stem` is true if `_pack_stem_channels` applies."""

    onnx_model: onnx.ModelProto
    has_packable_stem: bool


def trace_network(network: nn.Module, card: ModelCard) -> TracedNetwork:
    """Convert `network`, which `card` describes, to ONNX with its batch norms folded."""
    is_segmenter = not isinstance(network, WindowClassifier)
    if is_segmenter:  # One tile of any height and width.
        side_px = 4 * card.tile_geometry.grid_px
        example_input = torch.zeros(1, 3, side_px, side_px)
        dynamic_axes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    else:  # Any number of windows of a fixed size.
        example_input = torch.zeros(2, 3, card.input_px, card.input_px)
        dynamic_axes = {0: torch.export.Dim.DYNAMIC}
    folded_network = fold_batch_norm(copy.deepcopy(network))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            folded_network,
            (example_input,),
            input_names=[_NORMALIZED_INPUT_NAME],
            output_names=["logits"],
            dynamic_shapes=(dynamic_axes,),
            opset_version=18,
        )
    assert program is not None
    onnx_model: onnx.ModelProto = program.model_proto
    graph = onnx_model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del element.metadata_props[:]  # These hold stack traces with local paths.
    del graph.value_info[:]
    return TracedNetwork(onnx_model, has_packable_stem=is_segmenter)


def export_fp32(traced: TracedNetwork, card: ModelCard) -> bytes:
    """Return the fp32 export of `traced`, with the normalization of `card`."""
    return _fuse_preprocessing(copy.deepcopy(traced.onnx_model), card, pack_stem=False)


def export_int8(traced: TracedNetwork, card: ModelCard, calibration_batches: Sequence[np.ndarray]) -> bytes:
    """Return the int8 export of `traced`, with the normalization of `card`.

    `calibration_batches` are uint8 pixels of shape (batch, height, width, 3). They set the range of each activation.
    """
    quantized_model = _quantize_model(traced.onnx_model, card, calibration_batches)
    return _fuse_preprocessing(quantized_model, card, pack_stem=traced.has_packable_stem)


def _quantize_model(
    onnx_model: onnx.ModelProto, card: ModelCard, calibration_batches: Sequence[np.ndarray]
) -> onnx.ModelProto:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The ONNX Runtime wheels send telemetry by default.
    from onnxruntime import quantization

    # One black and one white pixel make the calibrated input range exactly 0 to 255.
    full_range_batch = calibration_batches[0].copy()
    full_range_batch[0, 0, :2] = [[0], [255]]
    inputs = (
        {_NORMALIZED_INPUT_NAME: normalize_pixels(torch.from_numpy(batch), card).contiguous().numpy()}
        for batch in [full_range_batch, *calibration_batches]
    )

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(inputs, None)

    logging.disable(logging.WARNING)  # The quantizer logs its recommendations to the root logger.
    try:
        with tempfile.TemporaryDirectory() as temp_directory:
            fp32_path, int8_path = Path(temp_directory, "fp32.onnx"), Path(temp_directory, "int8.onnx")
            onnx.save(onnx_model, fp32_path)
            quantization.quantize_static(
                fp32_path,
                int8_path,
                CalibrationReader(),
                quant_format=quantization.QuantFormat.QOperator,
                op_types_to_quantize=["Conv", "Relu", "Clip", "Add", "MaxPool", "Resize"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                reduce_range=True,  # 7-bit weights cannot overflow on CPUs without VNNI, so all CPUs agree.
            )
            return onnx.load(int8_path)
    finally:
        logging.disable(logging.NOTSET)


def _fuse_preprocessing(onnx_model: onnx.ModelProto, card: ModelCard, *, pack_stem: bool) -> bytes:
    """Change `onnx_model` in place to take uint8 pixels, and return it serialized.

    If quantizing the input would only undo the normalization of `card`, both steps are removed and the pixels go
    directly to the first layer. `pack_stem` applies in that case only.
    """
    graph = onnx_model.graph
    first_node = _find_consumer(graph, _NORMALIZED_INPUT_NAME)
    if _is_inverse_of_normalization(first_node, graph, card):
        quantized_name = first_node.output[0]
        graph.node.remove(first_node)
        if pack_stem:
            input_nodes = _pack_stem_channels(graph, quantized_name)
        else:
            input_nodes = [helper.make_node("Transpose", [ONNX_INPUT_NAME], [quantized_name], perm=_NHWC_TO_NCHW)]
    else:
        input_nodes = _build_normalization_nodes(graph, card)
    for node in reversed(input_nodes):
        graph.node.insert(0, node)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(ONNX_INPUT_NAME, TensorProto.UINT8, ["n", "h", "w", 3]))
    del graph.value_info[:]
    return bytes(onnx_model.SerializeToString())


def _find_consumer(graph: onnx.GraphProto, tensor_name: str) -> onnx.NodeProto:
    """Return the first node of `graph` that has `tensor_name` as an input."""
    return next(node for node in graph.node if tensor_name in node.input)


def _get_initializer(graph: onnx.GraphProto, name: str) -> onnx.TensorProto:
    return next(tensor for tensor in graph.initializer if tensor.name == name)


def _is_inverse_of_normalization(node: onnx.NodeProto, graph: onnx.GraphProto, card: ModelCard) -> bool:
    """Return whether `node` of `graph` quantizes pixels normalized for `card` back to their original values."""
    if node.op_type != "QuantizeLinear":
        return False
    scale, zero_point = (numpy_helper.to_array(_get_initializer(graph, name)).item() for name in node.input[1:3])
    return np.allclose(card.mean, zero_point) and np.allclose(1 / np.array(card.std), scale)


def _build_normalization_nodes(graph: onnx.GraphProto, card: ModelCard) -> list[onnx.NodeProto]:
    """Add the mean and std of `card` to `graph`, and return the nodes that normalize the pixels."""
    for name, values in (("mean", card.mean), ("std", card.std)):
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32).reshape(3, 1, 1), name))
    return [
        helper.make_node("Transpose", [ONNX_INPUT_NAME], ["planes"], perm=_NHWC_TO_NCHW),
        helper.make_node("Cast", ["planes"], ["values"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["values", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], [_NORMALIZED_INPUT_NAME]),
    ]


def _pack_stem_channels(graph: onnx.GraphProto, input_name: str) -> list[onnx.NodeProto]:
    """Remove the convolution that reads `input_name` from `graph`, and return faster nodes with the same output.

    ONNX Runtime's fast int8 kernel needs a multiple of 4 input channels. So 4 adjacent RGB pixels are viewed as one
    pixel of 12 channels, and the outputs that they produce (2 at stride 2, or 1 at stride 4) as one output with all of
    their channels. Neither view copies data.
    """
    stem = _find_consumer(graph, input_name)
    graph.node.remove(stem)
    # Inputs 3, 4, 5 and 8 of QLinearConv.
    kernel, scale, zero_point, bias = (_get_initializer(graph, stem.input[index]) for index in (3, 4, 5, 8))
    weights = numpy_helper.to_array(kernel)
    size = weights.shape[2]
    stride, padding = (helper.get_node_attr_value(stem, name)[0] for name in ("strides", "pads"))
    # Pad the kernel columns to 12 (3 packed pixels), at one offset for each output.
    offsets = range(4 - padding, 8 - padding, stride)
    padded_weights = np.concatenate([np.pad(weights, [(0, 0)] * 3 + [(left, 12 - size - left)]) for left in offsets])
    packed_weights = padded_weights.reshape(-1, 3, size, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, size, 3)
    kernel.CopyFrom(numpy_helper.from_array(packed_weights, kernel.name))
    for tensor in (scale, zero_point, bias):
        tensor.CopyFrom(numpy_helper.from_array(np.tile(numpy_helper.to_array(tensor), len(offsets)), tensor.name))
    packed_shape_name, unpacked_shape_name = "in_fours", "one_by_one"
    for name, channel_count in ((packed_shape_name, 12), (unpacked_shape_name, len(weights))):
        graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, channel_count]), name))
    return [
        helper.make_node("Reshape", [ONNX_INPUT_NAME, packed_shape_name], ["fours"]),
        helper.make_node("Transpose", ["fours"], [input_name], perm=_NHWC_TO_NCHW),
        helper.make_node(
            "QLinearConv", stem.input, ["pair_planes"], strides=[stride, 1], pads=[padding, 1, padding, 1]
        ),
        helper.make_node("Transpose", ["pair_planes"], ["pairs"], perm=_NCHW_TO_NHWC),
        helper.make_node("Reshape", ["pairs", unpacked_shape_name], ["singles"]),
        helper.make_node("Transpose", ["singles"], stem.output, perm=_NHWC_TO_NCHW),
    ]
