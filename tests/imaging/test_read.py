import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.Image import Transpose

from cracksys.imaging.decode import get_upright_size, open_header
from cracksys.imaging.read import decode_image, read_preview
from cracksys.imaging.tiff import read_pixel_count
from tests.support.images import encode_image, encode_tiff, make_cracked_jpeg, make_exif

# For each EXIF orientation, the transposition of the upright image that the tag reverses.
STORED_TRANSPOSITIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_90,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_270,
}


@pytest.fixture(scope="module")
def upright_pixels():
    return decode_image(make_cracked_jpeg())[200:296, 200:360]


def encode_with_orientation(upright_pixels, image_format, orientation):
    stored_image = Image.fromarray(upright_pixels).transpose(STORED_TRANSPOSITIONS[orientation])
    if image_format == "TIFF":
        return encode_tiff(np.asarray(stored_image), extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    return encode_image(stored_image, image_format, exif=make_exif(Orientation=orientation).tobytes(), quality=95)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", STORED_TRANSPOSITIONS)
def test_decode_image_returns_upright_pixels(upright_pixels, image_format, orientation):
    pixels = decode_image(encode_with_orientation(upright_pixels, image_format, orientation))
    assert pixels.shape == upright_pixels.shape
    assert np.abs(pixels.astype(int) - upright_pixels).mean() < 2.5


def test_decode_image_returns_upright_pixels_for_real_photos(data_directory):
    reference, *rotated_versions = (
        decode_image((data_directory / f"cameras/Landscape_{orientation}.jpg").read_bytes()).astype(int)
        for orientation in (1, 3, 6, 8)
    )
    assert max(np.abs(pixels - reference).mean() for pixels in rotated_versions) < 5


@pytest.mark.parametrize("orientation", [3, 6])
def test_get_upright_size_applies_orientation(upright_pixels, orientation):
    assert get_upright_size(open_header(encode_with_orientation(upright_pixels, "JPEG", orientation))) == (160, 96)


@pytest.mark.parametrize("orientation", STORED_TRANSPOSITIONS)
def test_read_preview_interprets_box_as_upright(upright_pixels, orientation):
    file = io.BytesIO(encode_with_orientation(upright_pixels, "TIFF", orientation))
    np.testing.assert_array_equal(read_preview(file, (10, 20, 70, 50), 1000), upright_pixels[20:50, 10:70])


def test_read_preview_downscales_to_longest_px(upright_pixels):
    assert read_preview(io.BytesIO(encode_tiff(upright_pixels)), None, 40).shape == (24, 40, 3)


def test_read_pixel_count_returns_size_from_header(upright_pixels):
    assert read_pixel_count(io.BytesIO(encode_tiff(upright_pixels))) == 160 * 96


def test_read_pixel_count_returns_zero_when_header_is_corrupt():
    assert read_pixel_count(io.BytesIO(b"II*\0\xff\xff\xff\x7f")) == 0
