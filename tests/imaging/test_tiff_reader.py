import io

import numpy as np
import pytest

from cracksys.errors import Unfinished
from cracksys.imaging.geometry import Box
from tests.support.images import encode_tiff


class FailingFile(io.BytesIO):
    """A file whose reads raise a storage error once `is_failing` is set."""

    is_failing = False

    def read(self, size=-1):
        if self.is_failing:
            raise Unfinished("connection reset")
        return super().read(size)


def test_read_region_raises_storage_error_that_gdal_discards():
    from cracksys.imaging.tiff_reader import TiffReader

    file = FailingFile(encode_tiff(np.ones((512, 512, 3), np.uint8), tile=(256, 256)))
    with TiffReader(file) as reader:
        file.is_failing = True
        with pytest.raises(Unfinished, match="connection reset"):
            reader.read_region(Box(0, 0, 512, 512))
