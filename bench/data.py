"""Input data for the benchmarks."""

import io
import os
from pathlib import Path

import pyarrow as pa
from PIL import Image

from cracksys.synthetic.scenes import generate_scene, simulate_camera

PHOTO_SIZE_PX = (4000, 3000)
JPEG_QUALITY = 95
GENERATED_PHOTO_COUNT = 6


def find_data_directory(name: str) -> Path | None:
    """Return the directory of the data set `name` in $CRACKSYS_TEST_DATA, or None if it is not there."""
    root = os.environ.get("CRACKSYS_TEST_DATA")
    return Path(root, name).resolve() if root and Path(root, name).is_dir() else None


def get_data_directory(name: str) -> Path:
    """Return the directory of the data set `name` in $CRACKSYS_TEST_DATA, or exit with a message."""
    if directory := find_data_directory(name):
        return directory
    raise SystemExit(f"the data set '{name}' was not found: set CRACKSYS_TEST_DATA to the directory that contains it")


def encode_photo(image: Image.Image, image_format: str = "JPEG") -> bytes:
    """Encode `image` in the Pillow format `image_format`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **({"quality": JPEG_QUALITY} if image_format == "JPEG" else {}))
    return buffer.getvalue()


def load_survey_photos() -> list[bytes]:
    """Return 12 MP JPEGs: the cropped SDNET photos if $CRACKSYS_TEST_DATA has them, else generated concrete."""
    directory = find_data_directory("sdnet-photos/images")
    print(f"Photos: {'SDNET' if directory else 'generated'}", flush=True)
    if directory:
        return [encode_photo(Image.open(path).crop((0, 0, *PHOTO_SIZE_PX))) for path in sorted(directory.iterdir())]
    scenes = (generate_scene(seed, *PHOTO_SIZE_PX, (3, 8)[: seed % 3]) for seed in range(GENERATED_PHOTO_COUNT))
    return [simulate_camera(pixels) for pixels, _ in scenes]


def repeat_files(contents: list[bytes], file_count: int, suffix: str = "jpg") -> dict[str, bytes]:
    """Return `file_count` files by name, cycling through `contents`."""
    return {f"{index}.{suffix}": contents[index % len(contents)] for index in range(file_count)}


def build_table(schema: pa.Schema, row_count: int, **columns: object) -> pa.Table:
    """Return a table of `schema` with `row_count` rows, in which every column not given in `columns` is null."""
    arrays = {field.name: columns.get(field.name, pa.nulls(row_count, field.type)) for field in schema}
    return pa.table(arrays).cast(schema)
