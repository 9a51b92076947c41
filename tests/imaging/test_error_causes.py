import errno
import gc
import io
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio

from cracksys.imaging.error_causes import raise_unless_caused_by_content
from cracksys.imaging.geometry import Box
from tests.support.images import encode_image, encode_tiff

DECODE_UNDER_MEMORY_LIMIT = """
import resource, sys
from pathlib import Path
import cracksys.imaging.tiff_reader
from cracksys.imaging.read import decode_image

for path in sorted(Path(sys.argv[1]).iterdir()):
    data = path.read_bytes()
    for spare_mb in (4, 40, 70):
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (spare_mb << 20), resource.RLIM_INFINITY))
        try:
            decode_image(data)
        except Exception as error:
            print(path.name, "InvalidImageError" if type(error).__module__ == "cracksys.errors" else "transient")
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
"""


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (MemoryError(), MemoryError),
        (ImportError("libheif.so.1"), ImportError),
        (OSError(errno.EIO, "Input/output error"), OSError),
        (cv2.error("Unknown C++ exception"), cv2.error),
        (OSError("out of memory when reading image file"), MemoryError),
        (ValueError("Insufficient memory (case 4)"), MemoryError),
    ],
)
def test_raise_unless_caused_by_content_raises_error_of_machine(error, expected_type):
    with pytest.raises(expected_type):
        raise_unless_caused_by_content(error)


@pytest.mark.parametrize("successful_read_count", [0, 3, 12, 30])
def test_tiff_reader_raises_io_error_from_any_read(successful_read_count):
    from cracksys.imaging.tiff_reader import TiffReader

    class FailingFile(io.BytesIO):
        read_count = 0

        def read(self, size=-1):
            self.read_count += 1
            if self.read_count > successful_read_count:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    file = FailingFile(encode_tiff(np.ones((512, 512, 3), np.uint8), tile=(64, 64)))
    with pytest.raises(OSError, match="Input/output error"), TiffReader(file) as reader:
        reader.read_region(Box(0, 0, 512, 512))
    # A dataset that is still open at exit crashes the interpreter.
    assert not [item for item in gc.get_objects() if type(item) is rasterio.DatasetReader and not item.closed]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_decode_image_does_not_blame_file_when_memory_is_short(tmp_path):
    pixels = np.full((3000, 4000, 3), 100, np.uint8)
    files = {
        "progressive.jpg": encode_image(pixels, "JPEG", progressive=True),
        "photo.png": encode_image(pixels, "PNG", compress_level=1),
        "photo.webp": encode_image(pixels, "WEBP", method=0),
        "one_strip.tif": encode_tiff(pixels, compression="zlib", rowsperstrip=3000),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    output = subprocess.check_output([sys.executable, "-c", DECODE_UNDER_MEMORY_LIMIT, tmp_path], text=True)
    assert set(output.splitlines()) == {f"{name} transient" for name in files}
