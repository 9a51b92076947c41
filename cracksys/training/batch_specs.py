"""Divide the batches of a plan between workers."""

from dataclasses import dataclass

import numpy as np

from cracksys.training.batch_builder import Seed
from cracksys.training.plan import TrainingPlan
from cracksys.training.sampling import PATCHES_PER_MOSAIC
from cracksys.training.splits import Split


@dataclass(frozen=True)
class BatchSpec:
    """The arguments of BatchBuilder.build_batch for one batch of one worker. `seeds` is None in evaluation."""

    sample_indices: np.ndarray
    seeds: list[Seed] | None = None


def get_training_batch_specs(plan: TrainingPlan, epoch_index: int, rank: int, worker_count: int) -> list[BatchSpec]:
    """Return the part of each batch of epoch `epoch_index` that belongs to worker `rank` of `worker_count`.

    A sample's seed depends on its position in the whole batch, so the data is the same for any `worker_count`.
    """
    mosaic_positions = np.arange(plan.settings.batch_size).reshape(-1, PATCHES_PER_MOSAIC)
    positions = np.array_split(mosaic_positions, worker_count)[rank].ravel().tolist()
    return [
        BatchSpec(indices[positions], [(plan.settings.seed, epoch_index, step, position) for position in positions])
        for step, indices in enumerate(plan.get_epoch_indices(epoch_index))
    ]


def get_eval_batch_specs(plan: TrainingPlan, split: Split, rank: int, worker_count: int) -> list[BatchSpec]:
    """Return the batches of `split` that belong to worker `rank` of `worker_count`.

    Each sample goes to exactly one worker, so workers may get different numbers of batches, or none.
    """
    local_indices = np.array_split(plan.samples.get_split_indices(split), worker_count)[rank]
    batch_size = plan.settings.batch_size
    return [BatchSpec(local_indices[start : start + batch_size]) for start in range(0, len(local_indices), batch_size)]
