"""Identify a TIFF and find its photo from the headers. This loads no decoder, so fetch tasks can import it cheaply."""

import struct
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from cracksys.imaging.error_causes import raise_unless_caused_by_content

SIGNATURE_BYTES = 4
"""The number of leading bytes that `is_tiff` needs."""

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, each in both byte orders.
_MAX_PAGE_COUNT = 32
_MIN_PHOTO_AREA_FRACTION = 0.3  # Of the largest page. Not all writers flag a preview, and an overview has 0.25.


@dataclass(frozen=True)
class TiffLayout:
    """The first page of a TIFF that is not a thumbnail, an overview or a mask."""

    pixel_count: int = 0
    file_header: bytes = b""
    """A replacement for the leading bytes of the file, which makes that page the first."""
    photo_count: int = 1
    """The number of such pages."""


def is_tiff(leading_bytes: bytes) -> bool:
    """Return whether a file that starts with `leading_bytes` is a TIFF."""
    return leading_bytes.startswith(_SIGNATURES)


def read_layout(file: BinaryIO) -> TiffLayout:
    """Return the layout of the TIFF `file`, or the default if it is corrupt, which the decoder reports later."""
    import tifffile

    try:
        file.seek(0)
        leading_bytes = file.read(8)
        file.seek(0)
        with tifffile.TiffFile(file, name="photo.tif") as tiff:
            first_page = tiff.pages.first
            sub_pages = (first_page.pages or ()) if first_page.is_reduced else ()  # The layout of TIFF/EP.
            pages = [page.aspage() for page in [*islice(tiff.pages, _MAX_PAGE_COUNT), *islice(sub_pages, 8)]]
            areas = {page.offset: page.imagewidth * page.imagelength for page in pages if not page.is_mask}
            reduced_offsets = {page.offset for page in pages if page.is_reduced}
            max_area = max(areas.values())
            offsets = [offset for offset, area in areas.items() if area >= _MIN_PHOTO_AREA_FRACTION * max_area]
            offsets = [offset for offset in offsets if offset not in reduced_offsets] or offsets[:1]
            # The offset of the first page follows a prefix that is as long as the offset.
            file_header = leading_bytes[: tiff.tiff.offsetsize] + struct.pack(tiff.tiff.offsetformat, offsets[0])
            return TiffLayout(int(areas[offsets[0]]), file_header, len(offsets))
    except Exception as error:
        raise_unless_caused_by_content(error)
        return TiffLayout()


def read_pixel_count(file: BinaryIO) -> int:
    """Return width times height of the photo in the TIFF `file`, or 0 if its header is corrupt."""
    return read_layout(file).pixel_count
