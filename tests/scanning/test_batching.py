"""How the files of an execution are grouped into batches."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cracksys.scanning.batching import MAX_FILES_PER_BATCH, iter_file_batches
from cracksys.scanning.planner import ShardTask
from cracksys.storage.listing import LISTING_SCHEMA

PHOTO_BYTES = 4_000_000
MIN_BATCH_BYTES = 16 << 20


@pytest.fixture
def build_batches(tmp_path):
    """A function that returns the (shard index, paths) of each batch, for shards of `shard_sizes` files."""

    def build(shard_sizes, actor_count, file_size=PHOTO_BYTES):
        shard_tasks = []
        for shard_index, file_count in enumerate(shard_sizes):
            rows = [{"path": f"{shard_index}/{index}", "size": file_size} for index in range(file_count)]
            listing_path = tmp_path / f"{shard_index}.parquet"
            pq.write_table(pa.Table.from_pylist(rows, LISTING_SCHEMA), listing_path)
            shard_tasks.append(ShardTask(shard_index, listing_path, file_count, file_count * (file_size or 0), True))
        batches = iter_file_batches(shard_tasks, actor_count, MIN_BATCH_BYTES)
        return [(shard_index, files["path"].to_pylist()) for shard_index, files in batches]

    return build


@pytest.mark.parametrize("file_size", [None, 0, PHOTO_BYTES, 1 << 31])
def test_iter_file_batches_yields_each_file_once_with_its_shard(build_batches, file_size):
    batches = build_batches([1, 37, 300], actor_count=3, file_size=file_size)
    actual_files = [(shard_index, path) for shard_index, paths in batches for path in paths]
    assert actual_files == [
        (shard_index, f"{shard_index}/{index}")
        for shard_index, file_count in enumerate([1, 37, 300])
        for index in range(file_count)
    ]


def test_iter_file_batches_ends_a_small_job_with_single_files(build_batches):
    batch_sizes = [len(paths) for _, paths in build_batches([20], actor_count=2)]
    assert max(batch_sizes) <= 3
    assert batch_sizes[-4:] == [1] * 4


def test_iter_file_batches_keeps_batches_small_for_a_small_pool(build_batches):
    assert max(len(paths) for _, paths in build_batches([16_384] * 2, actor_count=2)) <= 5


def test_iter_file_batches_grows_batches_for_a_large_pool(build_batches):
    batch_sizes = [len(paths) for _, paths in build_batches([16_384] * 8, actor_count=64)]
    assert batch_sizes[0] <= 5
    assert sum(size for size in batch_sizes if size > 100) > sum(batch_sizes) / 2


def test_iter_file_batches_limits_the_file_count_of_a_batch(build_batches):
    batches = build_batches([16_384] * 8, actor_count=64, file_size=0)
    assert max(len(paths) for _, paths in batches) == MAX_FILES_PER_BATCH
