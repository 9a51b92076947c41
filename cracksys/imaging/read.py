"""Upright RGB pixels from a file of any supported format, or from an image in memory."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from cracksys.errors import InvalidImageError, UsageError
from cracksys.imaging.decode import MAX_PIXELS, convert_to_rgb, decode_with_header, open_header
from cracksys.imaging.geometry import Box
from cracksys.imaging.tiff import is_tiff


def decode_image(data: bytes) -> np.ndarray:
    """Return the upright RGB pixels of the image file `data`, or raise InvalidImageError."""
    if not is_tiff(data):
        pixels, _ = decode_with_header(data, open_header(data))
        return pixels
    from cracksys.imaging.tiff_reader import TiffReader

    with TiffReader(io.BytesIO(data)) as reader:
        if reader.width * reader.height > MAX_PIXELS:
            raise InvalidImageError(f"too many pixels: {reader.width} x {reader.height} is over {MAX_PIXELS:,}")
        pixels, _ = reader.read_region(Box(0, 0, reader.width, reader.height))
        return pixels


def read_preview(file: BinaryIO, box: tuple[int, int, int, int] | None, longest_px: int) -> np.ndarray:
    """Return `box` of the TIFF `file`, or the whole image if `box` is None, with no side longer than `longest_px`.

    The pixels are downscaled while they are read, so the TIFF can have any size.
    """
    from cracksys.imaging.tiff_reader import TiffReader

    with TiffReader(file) as reader:
        region = Box(*box) if box else Box(0, 0, reader.width, reader.height)
        pixels, _ = reader.read_region(region, scale=min(1.0, longest_px / max(region.width, region.height)))
        return pixels


def convert_to_pixels(image: Image.Image | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the upright RGB pixels and the valid mask of a Pillow `image`, or of an upright RGB or gray array."""
    if isinstance(image, Image.Image):
        return convert_to_rgb(ImageOps.exif_transpose(image))
    if not isinstance(image, np.ndarray):
        raise UsageError(f"image must be a path, bytes, a Pillow image or a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise UsageError(
            "an image array must have dtype uint8 and shape (height, width) or (height, width, 3), "
            f"not dtype {image.dtype} and shape {image.shape}"
        )
    return np.ascontiguousarray(image if image.ndim == 3 else np.dstack([image] * 3)), None
