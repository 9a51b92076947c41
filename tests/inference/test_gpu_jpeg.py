"""JPEGs that are large enough for the GPU decoder."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cracksys.errors import InvalidImageError
from cracksys.file_status import FileStatus
from cracksys.imaging.decode import open_header
from cracksys.imaging.read import decode_image
from cracksys.inference.gpu_jpeg import GpuJpegDecoder, is_gpu_decodable
from cracksys.inference.predictor import Predictor
from cracksys.inference.torch_backend import TorchBackend
from tests.support.images import encode_image, make_cracked_jpeg, make_exif

PIXELS = decode_image(make_cracked_jpeg(4, 1403, 901))
ENCODING_OPTIONS = {
    "4:2:0": {},
    "4:2:2": {"subsampling": 1},
    "4:4:4": {"subsampling": 0},
    "optimized huffman tables": {"optimize": True},
    "restart marker per row": {"restart_marker_rows": 1},
    "restart marker per 5 blocks": {"restart_marker_blocks": 5, "subsampling": 1},
}
JPEGS = {name: encode_image(PIXELS, "JPEG", quality=90, **options) for name, options in ENCODING_OPTIONS.items()}
END_OF_IMAGE = b"\xff\xd9"
TRAILER = b"trailing video" * 999

ENCODINGS = st.sampled_from(list(JPEGS))
FILE_FRACTIONS = st.floats(0.02, 0.999)


@pytest.fixture
def cuda_predictor(gpu, bundled_model):
    return Predictor.from_device("cuda", bundled_model)


def is_decoded_on_gpu(predictor, data):
    return predictor.backend.jpeg_decoder.decode(data, open_header(data)) is not None


def encode_with_orientation(orientation):
    return encode_image(PIXELS, "JPEG", exif=make_exif(Orientation=orientation), quality=90)


def get_only_box(result):
    (crack,) = result.cracks
    return crack.x_min, crack.y_min, crack.x_max, crack.y_max


@pytest.mark.parametrize("encoding", JPEGS)
def test_is_gpu_decodable_accepts_complete_file_with_trailer(encoding):
    assert is_gpu_decodable(JPEGS[encoding] + TRAILER, open_header(JPEGS[encoding]))


@given(ENCODINGS, FILE_FRACTIONS, st.sampled_from([b"", END_OF_IMAGE]))
def test_fuzz_is_gpu_decodable_rejects_truncated_file(encoding, fraction, suffix):
    data = JPEGS[encoding]
    assert not is_gpu_decodable(data[: int(fraction * len(data))] + suffix, open_header(data))


@given(ENCODINGS, FILE_FRACTIONS, st.integers(1, 9000))
def test_fuzz_is_gpu_decodable_rejects_file_that_cpu_decoder_rejects(encoding, fraction, lost_byte_count):
    data = JPEGS[encoding]
    offset = int(fraction * len(data))
    for replacement in (b"", bytes(lost_byte_count)):
        corrupt_data = data[:offset] + replacement + data[offset + lost_byte_count :]
        try:
            decode_image(corrupt_data)
        except InvalidImageError:
            assert not is_gpu_decodable(corrupt_data, open_header(data))


def test_predict_file_decodes_on_cpu_when_gpu_decoder_rejects_file(bundled_model):
    rejected_files = []  # `append` returns None, which is how nvImageCodec rejects a file.
    backend = TorchBackend(bundled_model, "cpu", GpuJpegDecoder(decode_jpeg=rejected_files.append))
    assert len(Predictor(bundled_model, backend).predict_file(io.BytesIO(JPEGS["4:2:0"])).cracks) == 1
    assert rejected_files == [JPEGS["4:2:0"]]


@pytest.mark.gpu
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_on_gpu_matches_cpu_pixels(cuda_predictor, orientation):
    data, backend = encode_with_orientation(orientation), cuda_predictor.backend
    assert is_decoded_on_gpu(cuda_predictor, data)
    device_pixels, _ = backend.decode(data, open_header(data))
    assert np.abs(backend.to_host(device_pixels).astype(int) - decode_image(data)).mean() < 1


@pytest.mark.gpu
@pytest.mark.parametrize("orientation", range(1, 9))
def test_predict_file_on_gpu_matches_cpu_crack(cuda_predictor, bundled_model, orientation):
    data = encode_with_orientation(orientation)
    cpu_box = get_only_box(Predictor.from_device("cpu", bundled_model).predict_file(io.BytesIO(data)))
    assert get_only_box(cuda_predictor.predict_file(io.BytesIO(data))) == pytest.approx(cpu_box, abs=8)


@pytest.mark.gpu
@pytest.mark.parametrize("encoding", JPEGS)
def test_decode_on_gpu_accepts_file_with_trailer(cuda_predictor, encoding):
    assert is_decoded_on_gpu(cuda_predictor, JPEGS[encoding] + TRAILER)


@pytest.mark.gpu
@pytest.mark.parametrize("encoding", JPEGS)
def test_predict_file_on_gpu_fails_truncated_file_without_affecting_next_photo(cuda_predictor, encoding):
    data = JPEGS[encoding]
    expected_result = cuda_predictor.predict_file(io.BytesIO(data))
    assert len(expected_result.cracks) == 1
    for length in np.linspace(1000, len(data) - 2000, 25, dtype=int):
        for suffix in (b"", END_OF_IMAGE):
            assert cuda_predictor.predict_file(io.BytesIO(data[:length] + suffix)).status == FileStatus.FAILED, length
        assert cuda_predictor.predict_file(io.BytesIO(data)) == expected_result
