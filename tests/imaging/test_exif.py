from datetime import datetime
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cracksys.imaging.decode import open_header
from cracksys.imaging.exif import FrameType, read_frame_type, read_metadata, read_xmp
from tests.support.images import encode_image, make_drone_jpeg, make_exif

PIXELS = np.zeros((480, 640, 3), np.uint8)
XML_FRAGMENTS = [
    "<x>",
    "</x>",
    '<y a="1"/>',
    "&a;",
    "<!DOCTYPE x [<!ENTITY a 'aa'>]>",
    '<?xml version="1.0" encoding="no"?>',
    "\0",
    "é",
]


def test_read_metadata_returns_time_position_and_camera():
    metadata = read_metadata(open_header(make_drone_jpeg(PIXELS)))
    assert metadata.file_taken_at == datetime(2024, 5, 17, 9, 30)
    assert (metadata.latitude, metadata.longitude) == (-33.5, -70.25)
    assert metadata.camera == "DJI M30"


def make_frame(width, height):
    return np.zeros((height, width), np.uint8)


@pytest.mark.parametrize("height", [3000, 2250], ids=["4:3", "16:9"])
def test_read_metadata_computes_scale_from_laser_distance_and_sensor_size(height):
    metadata = read_metadata(open_header(make_drone_jpeg(make_frame(4000, height))))
    focal_length_px = 50 * 5000 / 43.267  # 50 mm equivalent, times the sensor diagonal over the full-frame diagonal.
    assert metadata.file_mm_per_px == pytest.approx(5000 / focal_length_px, rel=1e-4)
    assert metadata.file_scale_source == "laser"


UNRELIABLE_LASER_PHOTOS = {
    "out of range": ((4000, 3000), {"rangefinder_status": "TooFar"}),
    "digital zoom": ((4000, 3000), {"DigitalZoomRatio": 2.0}),
    "size tags kept": ((4000, 3000), {"ExifImageWidth": 8000, "ExifImageHeight": 6000}),
    "size tags dropped": ((4000, 3000), {"ExifImageWidth": None, "ExifImageHeight": None}),
    "size tags rewritten": ((1000, 750), {}),
    "editor named": ((4000, 3000), {"Software": "Adobe Photoshop 25.0"}),
    "crop recorded": ((4000, 3000), {"xmp_attributes": 'd:HasCrop="True"'}),
    "off center": (
        (1000, 750),
        {"xmp_attributes": 'd:CalibratedOpticalCenterX="2000" d:CalibratedOpticalCenterY="1500"'},
    ),
}


@pytest.mark.parametrize("case_name", UNRELIABLE_LASER_PHOTOS)
def test_read_metadata_returns_no_scale_when_laser_scale_is_unreliable(case_name):
    size, options = UNRELIABLE_LASER_PHOTOS[case_name]
    assert read_metadata(open_header(make_drone_jpeg(make_frame(*size), **options))).file_mm_per_px is None


@pytest.mark.parametrize(
    "attributes",
    [
        'GpsLatitude="+10.5" GpsLongitude="-30.25"',
        'GpsLatitude="+10.5" GpsLongtitude="-30.25"',
        'GPSLatitude="10,30.0N" GPSLongitude="30,15,0W"',
    ],
)
def test_read_metadata_returns_position_from_each_xmp_form(attributes):
    metadata = read_metadata(open_header(encode_image(PIXELS, "JPEG", xmp=f"<x {attributes}/>".encode())))
    assert (metadata.latitude, metadata.longitude) == (10.5, -30.25)


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((640, 512), {"exif": make_exif(Make="DJI", Model="ZH20T")}, FrameType.THERMAL),
        ((640, 480), {"exif": make_exif(Make="FLIR Systems AB")}, FrameType.THERMAL),
        ((800, 600), {"xmp": b'<x ImageSource="InfraredCamera"/>'}, FrameType.THERMAL),
        ((800, 600), {"xmp": b"<BandName><Seq><li>LWIR</li></Seq></BandName>"}, FrameType.THERMAL),
        ((800, 600), {"extra": b"\xff\xe1\0\x08FLIR\0\1"}, FrameType.THERMAL),
        ((640, 480), {"exif": make_exif(Make="DJI", Model="ZH20T")}, FrameType.PHOTO),
        ((2560, 1920), {"exif": make_exif(Make="FLIR Systems AB")}, FrameType.PHOTO),
        ((640, 512), {"xmp": b'<x ImageSource="WideCamera"/>'}, FrameType.PHOTO),
    ],
)
def test_read_frame_type_tells_thermal_frame_from_photo(size, options, expected):
    assert read_frame_type(open_header(encode_image(make_frame(*size), "JPEG", **options))) is expected


def test_read_metadata_returns_position_without_scale_for_real_drone_photo(data_directory):
    metadata = read_metadata(open_header((data_directory / "cameras/DJI_0018.JPG").read_bytes()))
    assert (round(metadata.latitude), round(metadata.longitude), metadata.file_mm_per_px) == (47, -92, None)


def test_read_xmp_returns_attributes_and_text_without_namespaces():
    packet = b'<x xmlns:d="dji" d:First="1"><d:Second> 2 </d:Second></x>\0\n'
    assert read_xmp(packet) == {"First": "1", "Second": "2"}


@given(st.binary(max_size=200) | st.lists(st.sampled_from(XML_FRAGMENTS)).map(lambda parts: "".join(parts).encode()))
def test_fuzz_read_xmp_returns_dict_of_text_for_any_bytes(packet):
    values = read_xmp(packet)
    assert isinstance(values, dict)
    assert all(isinstance(value, str) and "aa" not in value for value in values.values())


@given(st.text("abc", min_size=1, max_size=8), st.sampled_from(["<x>&e;</x>", '<x a="&e;"/>', "<x><y>&e;</y></x>"]))
def test_fuzz_read_xmp_rejects_packet_that_declares_entity(entity_value, body):
    packet = f"<!DOCTYPE x [<!ENTITY e '{entity_value}'>]>{body}".encode()
    # The packet is well-formed: the standard library's parser expands the entity.
    assert ElementTree.canonicalize(packet) == ElementTree.canonicalize(body.replace("&e;", entity_value))
    assert read_xmp(packet) == {}
