"""Group the files of one Ray Data execution into batches, each of which is one actor call."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cracksys.scanning.planner import ShardTask

FILE_OVERHEAD_BYTES = 200_000
"""The fixed cost of a file, as the number of photo bytes that take as long to process."""

MAX_FILES_PER_BATCH = 128
MAX_BATCH_BYTES = 512 << 20
BATCH_BYTES_PER_ACTOR = 8 << 20
"""Batches grow with the pool, so that the number of batches that the driver dispatches per second does not."""

RAMP_UP_DIVISOR = 64
"""A batch exceeds the minimum size only up to 1/64 of the work before it, so that the first results come early."""

TAIL_BATCHES_PER_ACTOR = 4
"""Batches shrink towards the end, so that each actor has this many left and all actors finish together."""


def compute_total_cost(shard_tasks: Sequence[ShardTask]) -> int:
    """Return the cost of `shard_tasks` in bytes, including FILE_OVERHEAD_BYTES for each file."""
    return sum(task.size_bytes + task.file_count * FILE_OVERHEAD_BYTES for task in shard_tasks)


def iter_file_batches(
    shard_tasks: Sequence[ShardTask], actor_count: int, min_batch_bytes: int
) -> Iterator[tuple[int, pa.Table]]:
    """Yield the shard index and the listing rows of each batch of `shard_tasks`, for `actor_count` actors.

    A batch never spans shards. It costs less than `min_batch_bytes` only at the end of a shard or of the execution,
    or if it has MAX_FILES_PER_BATCH files.
    """
    total_cost = compute_total_cost(shard_tasks)
    max_batch_bytes = max(min_batch_bytes, min(MAX_BATCH_BYTES, actor_count * BATCH_BYTES_PER_ACTOR))
    batched_cost = 0
    for shard_task in shard_tasks:
        files = shard_task.read_listing()
        costs = files["size"].fill_null(0).to_numpy() + FILE_OVERHEAD_BYTES
        preceding_costs = batched_cost + np.cumsum(costs) - costs
        batched_cost += costs.sum()
        # Each array has one value per file: the batch size at that point of the execution, and its fraction of it.
        ramp_up_sizes = (preceding_costs / RAMP_UP_DIVISOR).clip(min_batch_bytes, max_batch_bytes)
        tail_sizes = (total_cost - preceding_costs) / (TAIL_BATCHES_PER_ACTOR * actor_count)
        batch_sizes = np.minimum(ramp_up_sizes, tail_sizes)
        batch_fractions = np.clip(costs / batch_sizes, 1 / MAX_FILES_PER_BATCH, 1)
        batch_indices = np.floor(np.cumsum(batch_fractions) - batch_fractions + 1e-6)  # 1e-6 absorbs rounding errors.
        _, start_indices = np.unique(batch_indices, return_index=True)
        for start_index, end_index in pairwise([*start_indices, len(files)]):
            yield shard_task.shard_index, files[start_index:end_index]
