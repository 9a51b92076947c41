"""Decode JPEGs on the GPU with nvImageCodec. nvJPEG accepts a truncated file silently, so libjpeg validates first."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import simplejpeg
import torch
from PIL import Image
from torch import Tensor

from cracksys.imaging.decode import JPEG_FORMATS

_MAX_CPU_DECODE_PIXELS = 1_000_000  # Up to this size, nvJPEG would do the Huffman decoding on the CPU anyway.


def is_gpu_decodable(data: bytes, header: Image.Image) -> bool:
    """Return whether `data`, whose header is `header`, is a large, valid, baseline RGB JPEG.

    The CPU decodes every other file, so that a corrupt file gets the same status and reason on every device.
    """
    is_baseline_rgb = header.format in JPEG_FORMATS and header.mode == "RGB" and not header.info.get("progressive")
    if not is_baseline_rgb or header.width * header.height <= _MAX_CPU_DECODE_PIXELS:
        return False
    try:
        # A gray decode at 1/8 scale still reads every Huffman code, in under half the time of a full decode.
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError:
        return False
    return True


class GpuJpegDecoder:
    """A thread-safe GPU decoder.

    `decode_jpeg` maps a file's bytes to a DLPack image, or to None if it rejects the file. The default is nvImageCodec.
    """

    def __init__(self, decode_jpeg: Callable[[bytes], Any] | None = None) -> None:
        self._decode_jpeg = decode_jpeg or _create_nvimgcodec_decoder()
        self._lock = threading.Lock()

    def decode(self, data: bytes, header: Image.Image) -> Tensor | None:
        """Return the pixels of `data` without applying their orientation, or None if the CPU must decode the file."""
        if not is_gpu_decodable(data, header):
            return None
        with self._lock:
            image = self._decode_jpeg(data)
        return None if image is None else torch.from_dlpack(image)


def _create_nvimgcodec_decoder() -> Callable[[bytes], Any]:
    from nvidia import nvimgcodec

    # Only some GPUs have a hardware JPEG engine. The hybrid backend runs on all, and was faster with many actors.
    backend = nvimgcodec.Backend(nvimgcodec.BackendKind.HYBRID_CPU_GPU)
    decoder = nvimgcodec.Decoder(max_num_cpu_threads=1, backends=[backend], options=":num_cuda_streams=1")
    return partial(decoder.decode, params=nvimgcodec.DecodeParams(apply_exif_orientation=False))
