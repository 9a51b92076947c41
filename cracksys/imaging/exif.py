"""Read the capture time, position, camera and scale from EXIF and XMP. A value that is not stated is None."""

import math
from collections.abc import Callable
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from defusedxml import ElementTree
from PIL import ExifTags, Image
from PIL.ExifTags import GPS as GpsTag
from PIL.ExifTags import Base as Tag

from cracksys.imaging.cameras import get_sensor_size, is_thermal_frame, is_thumbnail
from cracksys.imaging.error_causes import raise_unless_caused_by_content

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_INCH_UNIT = 2
_MM_PER_RESOLUTION_UNIT = {_INCH_UNIT: 25.4, 3: 10.0, 4: 1.0}
_HEMISPHERE_SIGNS = {"N": 1, "E": 1, "S": -1, "W": -1}
_MAX_TEXT_LENGTH = 200


class ImageMetadata(NamedTuple):
    """What an image file states about itself. The field names are the column names of the `photos` table."""

    file_taken_at: datetime | None = None
    latitude: float | None = None
    longitude: float | None = None
    camera: str | None = None
    file_mm_per_px: float | None = None
    file_scale_source: str | None = None
    crs: str | None = None
    geo_transform: list[float] | None = None


class FrameType(Enum):
    """What the metadata of an image shows it to be."""

    PHOTO = auto()
    THERMAL = auto()
    THUMBNAIL = auto()


def read_frame_type(header: Image.Image) -> FrameType:
    """Return the FrameType that the metadata of `header` shows, or PHOTO if it shows nothing."""
    tags = _read_tags(header)
    if is_thermal_frame(header, _parse_text(tags.get(Tag.Make))):
        return FrameType.THERMAL
    return FrameType.THUMBNAIL if _read_or_none(lambda: is_thumbnail(header.size, tags)) else FrameType.PHOTO


def read_metadata(header: Image.Image) -> ImageMetadata:
    """Return the metadata in the EXIF and XMP of `header`. EXIF takes precedence."""
    xmp = read_xmp(header.info["xmp"]) if header.info.get("xmp") else {}
    tags = _read_tags(header)
    if not tags and not xmp:
        return ImageMetadata()
    latitude, longitude = _read_position(header, xmp) or (None, None)
    mm_per_px = _read_or_none(lambda: _compute_laser_scale(xmp, tags, header.size))
    return ImageMetadata(
        file_taken_at=_read_capture_time(tags, xmp),
        latitude=latitude,
        longitude=longitude,
        camera=_read_camera_name(tags),
        file_mm_per_px=mm_per_px,
        file_scale_source="laser" if mm_per_px else None,
    )


def read_xmp(packet: bytes | str) -> dict[str, str]:
    """Return each attribute and text element of the XMP `packet`, keyed by its name without the namespace.

    The result is empty if `packet` is not well-formed XML, or declares entities.
    """
    xml = packet.strip(b"\0 \r\n") if isinstance(packet, bytes) else packet
    root = _read_or_none(lambda: ElementTree.fromstring(xml))
    if root is None:
        return {}
    values = {}
    for element in root.iter():
        for qualified_name, value in [*element.attrib.items(), (element.tag, element.text or "")]:
            if value.strip():
                values[qualified_name.rpartition("}")[2]] = value.strip()
    return values


def _read_tags(header: Image.Image) -> dict[int, Any]:
    """Return the readable tags of the main and the EXIF directory of `header`."""
    main_tags = _read_or_none(lambda: dict(header.getexif())) or {}
    return main_tags | (_read_or_none(lambda: header.getexif().get_ifd(ExifTags.IFD.Exif)) or {})


def _read_or_none[Value](read_value: Callable[[], Value]) -> Value | None:
    """Return `read_value()`, or None if it raises because of the file's content.

    Cameras and editors write every type of malformed tag, and one unreadable tag must not affect the others.
    """
    try:
        return read_value()
    except Exception as error:
        raise_unless_caused_by_content(error)
        return None


def _parse_text(value: Any) -> str:
    """Return the tag `value` up to its first NUL, or "" if it is not text."""
    return value.partition("\0")[0].strip()[:_MAX_TEXT_LENGTH] if isinstance(value, str) else ""


def _read_capture_time(tags: dict[int, Any], xmp: dict[str, str]) -> datetime | None:
    """Return the camera's local time from the EXIF `tags`, or else from `xmp`."""
    exif_text = _parse_text(tags.get(Tag.DateTimeOriginal))[:19]
    exif_time = _read_or_none(lambda: datetime.strptime(exif_text, "%Y:%m:%d %H:%M:%S"))
    return exif_time or _read_or_none(lambda: datetime.fromisoformat(xmp["DateTimeOriginal"]).replace(tzinfo=None))


def _read_camera_name(tags: dict[int, Any]) -> str | None:
    """Return the make and model in `tags`, without repeating a make that the model already includes."""
    make, model = _parse_text(tags.get(Tag.Make)), _parse_text(tags.get(Tag.Model))
    name = model if model.lower().startswith(make.lower()) else f"{make} {model}".strip()
    return name or None


def _read_position(header: Image.Image, xmp: dict[str, str]) -> tuple[float, float] | None:
    """Return (latitude, longitude) from the GPS tags of `header`, or else from `xmp`."""
    position = _read_or_none(lambda: _parse_gps_tags(header.getexif().get_ifd(ExifTags.IFD.GPSInfo)))
    return position or _read_or_none(lambda: _parse_xmp_position(xmp))


def _parse_xmp_position(xmp: dict[str, str]) -> tuple[float, float] | None:
    values = {name.lower(): value for name, value in xmp.items()}
    longitude = values.get("gpslongitude") or values["gpslongtitude"]  # Some DJI cameras write the second spelling.
    return _validate_position(_parse_xmp_degrees(values["gpslatitude"]), _parse_xmp_degrees(longitude))


def _parse_xmp_degrees(text: str) -> float:
    """Convert `text` in DJI's form, "-30.25", or in the standard one, "30,15.0W", to signed decimal degrees."""
    return _parse_degrees(text[:-1].split(","), text[-1]) if text[-1] in _HEMISPHERE_SIGNS else float(text)


def _parse_gps_tags(gps_tags: dict[int, Any]) -> tuple[float, float] | None:
    if _parse_text(gps_tags.get(GpsTag.GPSStatus)) == "V":  # "Void": the receiver had no fix.
        return None
    return _validate_position(
        _parse_degrees(gps_tags[GpsTag.GPSLatitude], gps_tags[GpsTag.GPSLatitudeRef]),
        _parse_degrees(gps_tags[GpsTag.GPSLongitude], gps_tags[GpsTag.GPSLongitudeRef]),
    )


def _parse_degrees(components: Any, hemisphere: str) -> float:
    """Convert `components` (degrees, minutes, seconds) in `hemisphere` to signed decimal degrees."""
    degrees = sum(float(component) / 60**index for index, component in enumerate(components))
    return _HEMISPHERE_SIGNS[_parse_text(hemisphere)] * degrees


def _validate_position(latitude: float, longitude: float) -> tuple[float, float] | None:
    """Return the position, or None if it is out of range or is (0, 0), which cameras write without a GPS fix."""
    is_in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    return (latitude, longitude) if is_in_range and (latitude or longitude) else None


def _compute_laser_scale(xmp: dict[str, str], tags: dict[int, Any], image_size: tuple[int, int]) -> float | None:
    """Return millimeters per pixel: the laser rangefinder's distance in `xmp` over the focal length in pixels.

    Altitude is never used, because it is not the distance to the concrete.
    """
    if xmp["LRFStatus"] != "Normal" or float(tags.get(Tag.DigitalZoomRatio) or 1) > 1:
        return None
    sensor_size = get_sensor_size(image_size, tags, xmp)
    if sensor_size is None:
        return None
    if tags.get(Tag.FocalPlaneXResolution):
        mm_per_unit = _MM_PER_RESOLUTION_UNIT[tags.get(Tag.FocalPlaneResolutionUnit, _INCH_UNIT)]
        sensor_px_per_mm = float(tags[Tag.FocalPlaneXResolution]) / mm_per_unit
        focal_length_px = float(tags[Tag.FocalLength]) * sensor_px_per_mm
    else:
        focal_length_px = float(tags[Tag.FocalLengthIn35mmFilm]) * math.hypot(*sensor_size) / _FULL_FRAME_DIAGONAL_MM
    mm_per_px = 1000 * float(xmp["LRFTargetDistance"]) / focal_length_px
    return mm_per_px if 0 < mm_per_px < math.inf else None
