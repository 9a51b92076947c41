"""Each valid encoding of a photo gives the same cracks, and each invalid file gives a status and a reason."""

import io
import struct
import zlib
from functools import partial
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cracksys.file_status import FileStatus
from cracksys.imaging.geometry import partition_image
from cracksys.imaging.read import decode_image
from cracksys.inference.predictor import Predictor
from cracksys.inference.results import merge_region_results
from cracksys.synthetic.scenes import generate_scene
from tests.support.images import encode_image, encode_tiff, make_clean_jpeg, make_cracked_jpeg, make_exif

JPEG = make_cracked_jpeg()
PIXELS = decode_image(JPEG)
END_OF_IMAGE = b"\xff\xd9"
START_OF_SCAN = b"\xff\xda"

# The CUDA variants also run on hosts that have only the packages for JPEG inference.
requires_rasterio = pytest.mark.skipif(not find_spec("rasterio"), reason="rasterio is not installed")


def convert_mode(mode):
    return Image.fromarray(PIXELS).convert(mode)


def scale_to_16_bits(pixels):
    return pixels.astype(np.uint16) * 257


def make_oversized_png():
    """Return a PNG whose header declares 60,000 x 60,000 pixels."""
    header_chunk = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    checksum = struct.pack(">I", zlib.crc32(header_chunk))
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header_chunk + checksum + encode_image(PIXELS[:8, :8], "PNG")[33:]


def make_truncated_jpeg_with_extraneous_bytes():
    """Return a truncated JPEG for which libjpeg's first warning is a harmless one."""
    scan_offset = JPEG.index(START_OF_SCAN)
    return JPEG[:scan_offset] + b"\0\0" + JPEG[scan_offset : len(JPEG) // 2] + END_OF_IMAGE


def make_tiff_with_absurd_tag_count():
    """Return a TIFF with two billion BitsPerSample values, which libtiff reports as a lack of memory."""
    return encode_tiff(PIXELS).replace(struct.pack("<HHI", 258, 3, 3), struct.pack("<HHI", 258, 3, 2_000_000_000), 1)


def encode_with_gdal(pixels, **options):
    """Return gray or RGB `pixels` as a TIFF from GDAL, with the creation `options`."""
    from rasterio import MemoryFile

    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    with MemoryFile() as file:
        with file.open("GTiff", bands.shape[2], bands.shape[1], len(bands), dtype=bands.dtype, **options) as dataset:
            dataset.write(bands)
        return file.read()


def encode_tiff_pages(*pages, **first_page_options):
    import tifffile

    file = io.BytesIO()
    with tifffile.TiffWriter(file, bigtiff=first_page_options.pop("bigtiff", False)) as writer:
        for index, page in enumerate(pages):
            writer.write(page, metadata=None, **({} if index else first_page_options))
    return file.getvalue()


VALID_FILES = {
    "jpeg without end marker": lambda: JPEG[:-2],
    "jpeg zero padding without end marker": lambda: JPEG[:-2] + bytes(5000),
    "png 12 bits in 16": lambda: cv2.imencode(".png", PIXELS[..., ::-1].astype(np.uint16) << 4)[1].tobytes(),
    "png 10 bits in 16 gray": lambda: encode_image(PIXELS[..., 1].astype(np.uint16) << 2, "PNG"),
    "tiff 10 bits in 16": lambda: encode_tiff(PIXELS.astype(np.uint16) << 2),
    "tiff 14 bits in 16": lambda: encode_tiff(PIXELS.astype(np.uint16) << 6),
    "tiff 12 bits declared": lambda: encode_with_gdal(PIXELS.astype(np.uint16) << 4, nbits=12),
    "tiff float to 255": lambda: encode_with_gdal(PIXELS.astype(np.float32)),
    "tiff float to 1": lambda: encode_tiff(PIXELS / np.float32(255), photometric="rgb"),
    "tiff min-is-white from gdal": lambda: encode_with_gdal(255 - PIXELS[..., 1], photometric="miniswhite"),
    "tiff min-is-white 16-bit": lambda: encode_tiff(scale_to_16_bits(255 - PIXELS[..., 1]), photometric="miniswhite"),
    "tiff thumbnail first": lambda: encode_tiff_pages(PIXELS[::4, ::4], PIXELS, subfiletype=1),
    "tiff unflagged thumbnail first": lambda: encode_tiff_pages(PIXELS[::4, ::4], PIXELS, bigtiff=True),
    "tiff photo in sub-ifd": lambda: encode_tiff_pages(PIXELS[::4, ::4], PIXELS, subfiletype=1, subifds=1),
    "jpeg progressive": lambda: encode_image(PIXELS, "JPEG", progressive=True, quality=95),
    "jpeg cmyk": lambda: encode_image(convert_mode("CMYK"), "JPEG", quality=95),
    "jpeg gray": lambda: encode_image(convert_mode("L"), "JPEG", quality=95),
    "jpeg trailer": lambda: JPEG + b"trailing video" * 999,
    "jpeg extraneous bytes": lambda: JPEG[:-2] + b"\1" * 40 + END_OF_IMAGE,
    "jpeg corrupt exif": lambda: encode_image(PIXELS, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7finvalid", quality=95),
    "mpo": lambda: encode_image(PIXELS, "MPO", save_all=True, append_images=[Image.new("RGB", (64, 48))], quality=95),
    "png alpha": lambda: encode_image(convert_mode("RGBA"), "PNG"),
    "png palette": lambda: encode_image(Image.fromarray(PIXELS).quantize(256), "PNG"),
    "png 16-bit": lambda: cv2.imencode(".png", scale_to_16_bits(PIXELS[..., ::-1]))[1].tobytes(),
    "png 16-bit gray": lambda: encode_image(scale_to_16_bits(PIXELS[..., 1]), "PNG"),
    "tiff alpha": lambda: encode_image(convert_mode("RGBA"), "TIFF"),
    "tiff palette": lambda: encode_image(Image.fromarray(PIXELS).quantize(256), "TIFF"),
    "tiff cmyk": lambda: encode_image(convert_mode("CMYK"), "TIFF"),
    "tiff 16-bit": lambda: encode_tiff(scale_to_16_bits(PIXELS)),
    "tiff 16-bit gray": lambda: encode_tiff(scale_to_16_bits(PIXELS[..., 1])),
    "tiff min-is-white": lambda: encode_tiff(255 - PIXELS[..., 1], photometric="miniswhite"),
    "heic": lambda: encode_image(PIXELS, "HEIF", quality=90),
    "webp": lambda: encode_image(PIXELS, "WEBP", quality=95),
}

# Each case has a function that makes the file, the expected status, and a substring of the expected reason.
INVALID_FILES = {
    "empty": (lambda: b"", "failed", "empty"),
    "text": (lambda: b"plain text", "failed", "not an image"),
    "jpeg truncated": (lambda: JPEG[:20_000], "failed", "truncated"),
    "jpeg truncated with end marker": (lambda: JPEG[:20_000] + END_OF_IMAGE, "failed", "truncated"),
    "jpeg truncated progressive": (
        lambda: VALID_FILES["jpeg progressive"]()[:20_000] + END_OF_IMAGE,
        "failed",
        "truncated",
    ),
    "jpeg truncated cmyk": (lambda: VALID_FILES["jpeg cmyk"]()[:20_000] + END_OF_IMAGE, "failed", "truncated"),
    "jpeg truncated after extraneous bytes": (make_truncated_jpeg_with_extraneous_bytes, "failed", "truncated"),
    "jpeg truncated and zero-padded": (lambda: JPEG[:20_000].ljust(len(JPEG), b"\0"), "failed", "truncated"),
    "jpeg zeroed before end marker": (lambda: JPEG[:20_000] + bytes(500_000) + END_OF_IMAGE, "failed", "truncated"),
    "jpeg thermal": (lambda: encode_image(PIXELS, "JPEG", exif=make_exif(Make="FLIR")), "skipped", "thermal image"),
    "tiff crack on second page": (
        lambda: encode_tiff_pages(decode_image(make_clean_jpeg()), PIXELS),
        "unassessable",
        "several photos",
    ),
    "png truncated": (lambda: encode_image(PIXELS, "PNG")[:50_000], "failed", "truncated"),
    "tiff truncated": (lambda: encode_tiff(PIXELS)[:50_000], "failed", "truncated"),
    "tiff absurd tag count": (make_tiff_with_absurd_tag_count, "failed", "damaged"),
    "png oversized": (make_oversized_png, "failed", "too many pixels"),
    "tiff float": (lambda: encode_tiff(np.zeros((64, 64), np.float32)), "skipped", "not a photo"),
    "dark": (lambda: encode_image(decode_image(make_clean_jpeg()) // 16, "JPEG"), "unassessable", "dark"),
    "blank": (lambda: encode_image(np.full_like(PIXELS, 200), "JPEG"), "unassessable", "blank"),
    "blurred": (
        lambda: encode_image(cv2.GaussianBlur(decode_image(make_clean_jpeg()), (0, 0), 12), "JPEG", quality=90),
        "unassessable",
        "blurred",
    ),
    "small": (lambda: encode_image(PIXELS[:9, :9], "PNG"), "unassessable", "small"),
}


def mark_tiff_cases(case_names):
    return [pytest.param(name, marks=requires_rasterio) if name.startswith("tiff") else name for name in case_names]


def predict_bytes(predictor, data):
    return predictor.predict_file(io.BytesIO(data))


def get_boxes(result):
    assert result.status == FileStatus.OK, result.reason
    return np.array([(crack.x_min, crack.y_min, crack.x_max, crack.y_max) for crack in result.cracks])


@pytest.fixture(scope="module")
def reference_boxes(predictor):
    boxes = get_boxes(predict_bytes(predictor, JPEG))
    assert len(boxes) == 1
    return boxes


@pytest.mark.parametrize("case_name", mark_tiff_cases(VALID_FILES))
def test_predict_file_finds_same_crack_in_every_encoding(predictor, reference_boxes, case_name):
    boxes = get_boxes(predict_bytes(predictor, VALID_FILES[case_name]()))
    assert boxes.shape == reference_boxes.shape
    np.testing.assert_allclose(boxes, reference_boxes, atol=10)


@pytest.mark.parametrize("case_name", mark_tiff_cases(INVALID_FILES))
def test_predict_file_returns_null_cracks_when_status_is_not_ok(predictor, case_name):
    make_file, expected_status, reason_substring = INVALID_FILES[case_name]
    result = predict_bytes(predictor, make_file())
    assert (result.status, result.cracks, result.max_score) == (expected_status, None, None)
    assert reason_substring in result.reason


@pytest.mark.parametrize(("case_name", "expected"), [("empty", True), ("text", True), ("jpeg truncated", False)])
def test_predict_file_sets_is_unrecognized_only_when_format_is_unknown(predictor, case_name, expected):
    make_file, _, _ = INVALID_FILES[case_name]
    assert predict_bytes(predictor, make_file()).is_unrecognized is expected


def test_predict_file_assesses_smooth_concrete(predictor):
    smooth_pixels = cv2.GaussianBlur(decode_image(make_clean_jpeg()), (0, 0), 1.2)
    result = predict_bytes(predictor, encode_image(smooth_pixels, "JPEG", quality=90))
    assert (result.status, result.cracks) == (FileStatus.OK, ())


def test_predict_file_finds_crack_in_small_image(predictor):
    assert len(predict_bytes(predictor, make_cracked_jpeg(3, 200, 150)).cracks) == 1


def test_predict_file_reports_no_crack_in_large_transparent_area(predictor):
    pixels, (crack,) = generate_scene(5, 640, 480)
    alpha = np.full((480, 640), 255, np.uint8)
    cv2.polylines(alpha, [crack.centerline.astype(np.int32)], False, 0, 160)
    assert len(predictor.predict_pixels(pixels).cracks) == 1
    assert predict_bytes(predictor, encode_image(np.dstack([pixels, alpha]), "PNG")).cracks == ()


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", *(["TIFF"] if find_spec("rasterio") else [])]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=5),
)
def test_fuzz_predict_file_returns_cracks_or_reason_when_header_is_corrupt(predictor, image_format, byte_changes):
    data = bytearray(encode_image(PIXELS[:64, :64], image_format, exif=make_exif(Orientation=6, Make="X").tobytes()))
    for offset, value in byte_changes:
        data[offset % len(data)] = value
    result = predict_bytes(predictor, bytes(data))
    assert (result.cracks is None) == (result.status != FileStatus.OK) == bool(result.reason)


@pytest.mark.parametrize(
    ("crs", "x", "y", "expected_mm_per_px"),
    [
        ("EPSG:32633", 500_000, 6e6, 2.0),
        ("EPSG:3857", 0, 8_399_738, 1.0),
        ('LOCAL_CS["pier",UNIT["metre",1]]', 0, 10, 2.0),
        ('LOCAL_CS["pier",UNIT["foot",0.3048]]', 0, 10, 0.6096),
    ],
)
def test_predict_file_returns_ground_scale_of_geotiff(predictor, tmp_path, crs, x, y, expected_mm_per_px):
    rasterio = pytest.importorskip("rasterio")
    path = tmp_path / "orthophoto.tif"
    georeference = {"crs": crs, "transform": rasterio.Affine(0.002, 0, x, 0, -0.002, y)}
    with rasterio.open(path, "w", width=640, height=480, count=3, dtype="uint8", **georeference) as dataset:
        dataset.write(PIXELS.transpose(2, 0, 1))
    metadata = predict_bytes(predictor, path.read_bytes()).metadata
    assert metadata.file_mm_per_px == pytest.approx(expected_mm_per_px, rel=0.01)


@pytest.fixture(scope="module")
def wide_tiff():
    return encode_tiff(decode_image(make_cracked_jpeg(4, 2400, 1000)), tile=(256, 256))


@pytest.fixture(scope="module")
def small_region_predictor(bundled_model, predictor):
    split_tiff = partial(partition_image, max_side_px=512, alignment_px=512)
    return Predictor(bundled_model, predictor.backend, split_tiff=split_tiff)


@pytest.fixture(scope="module")
def small_region_result(small_region_predictor, wide_tiff):
    return predict_bytes(small_region_predictor, wide_tiff)


@requires_rasterio
def test_predict_file_merges_crack_across_regions(predictor, wide_tiff, small_region_result):
    (expected,) = predict_bytes(predictor, wide_tiff).cracks
    (merged,) = small_region_result.cracks
    assert (merged.x_min, merged.x_max) == pytest.approx((expected.x_min, expected.x_max), abs=2)
    assert (merged.length_px, merged.width_px) == pytest.approx((expected.length_px, expected.width_px), rel=0.03)


@requires_rasterio
def test_predict_file_part_results_merge_to_result_of_whole_file(
    small_region_predictor, wide_tiff, small_region_result
):
    parts = [small_region_predictor.predict_file_part(io.BytesIO(wide_tiff), index, 3) for index in range(3)]
    assert list(map(len, parts)) == [4, 3, 3]
    region_results = [result for part in parts for result in part]
    (merged,) = merge_region_results(region_results, small_region_predictor.threshold).cracks
    (expected,) = small_region_result.cracks
    assert (merged.x_min, merged.x_max, merged.length_px) == (expected.x_min, expected.x_max, expected.length_px)


@pytest.mark.parametrize(
    ("data", "expected_stages"),
    [(JPEG, {"decode", "inference", "tracing"}), (JPEG[:20_000], {"decode"})],
    ids=["valid", "truncated"],
)
def test_predict_file_records_seconds_of_each_stage_that_ran(bundled_model, predictor, data, expected_stages):
    new_predictor = Predictor(bundled_model, predictor.backend)
    predict_bytes(new_predictor, data)
    seconds_by_stage = new_predictor.timer.pop_seconds()
    assert set(seconds_by_stage) == expected_stages
    assert min(seconds_by_stage.values()) > 0
