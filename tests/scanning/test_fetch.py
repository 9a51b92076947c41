"""Fetching files, and splitting large TIFFs into parts. No test here starts Ray."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from cracksys.scanning.blocks import FileBatch
from cracksys.scanning.fetch import MAX_FILE_BYTES, PREFETCH_BYTES, fetch_file, prefetch_files, split_batch
from cracksys.scanning.file_task import FileTask
from cracksys.storage.local import LocalStore


class RecordingStore(LocalStore):
    """Records the path of each file that is read whole."""

    def __init__(self, location):
        super().__init__(location)
        self.read_paths = []

    def read(self, path, **options):
        self.read_paths.append(path)
        return super().read(path, **options)


def encode_black_tiff(side_px):
    """Return a black, tiled TIFF that is `side_px` wide and high."""
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((side_px, side_px), np.uint8), tile=(512, 512), compression="zlib")
    return file.getvalue()


@pytest.fixture
def source(tmp_path):
    return RecordingStore(str(tmp_path))


@pytest.mark.parametrize(
    ("file_task", "expected_status"),
    [
        (FileTask("clip.mp4", 1, "v"), "skipped"),
        (FileTask("a.jpg", 1, "v", archived=True), "unavailable"),
        (FileTask("a.jpg", MAX_FILE_BYTES + 1, "v"), "failed"),
    ],
    ids=["video", "archived", "too large"],
)
def test_fetch_file_sets_a_status_without_downloading(source, file_task, expected_status):
    source.write(file_task.path, b"data")
    (fetched,) = fetch_file(source, file_task)
    assert (fetched.status, fetched.is_transient, source.read_paths) == (expected_status, False, [])


def test_fetch_file_splits_a_large_tiff_whatever_its_name(source):
    source.write("mosaic.jpg", encode_black_tiff(8192))
    parts = fetch_file(source, FileTask("mosaic.jpg", 1, "v"))
    assert [(part.part_index, part.part_count, part.data) for part in parts] == [(index, 2, None) for index in range(2)]


def test_split_batch_returns_a_batch_for_each_part(source):
    source.write("large.TIF", encode_black_tiff(8192))
    source.write("small.tif", encode_black_tiff(512))
    file_tasks = [FileTask(path, 1, "v") for path in ("a.jpg", "large.TIF", "small.tif", "missing.tif")]
    batches = split_batch(FileBatch(0, file_tasks), source)
    assert [[(task.path, task.part_index) for task in batch.file_tasks] for batch in batches] == [
        [("a.jpg", 0), ("small.tif", 0), ("missing.tif", 0)],
        *([("large.TIF", part_index)] for part_index in range(2)),
    ]
    assert source.read_paths == []


def test_prefetch_files_yields_files_in_order(source):
    contents = [str(index).encode() for index in range(150)]
    for data in contents:
        source.write(data.decode(), data)
    with ThreadPoolExecutor(8) as executor:
        fetched = prefetch_files(source, [FileTask(data.decode(), 1, "v") for data in contents], executor)
        assert [file_task.data for file_task in fetched] == contents


def test_prefetch_files_downloads_ahead_up_to_the_byte_limit(source):
    file_tasks = [FileTask(f"{index}.jpg", PREFETCH_BYTES // 4, "v") for index in range(20)]
    with ThreadPoolExecutor(8) as executor:
        next(prefetch_files(source, file_tasks, executor))
    assert len(source.read_paths) == 5
