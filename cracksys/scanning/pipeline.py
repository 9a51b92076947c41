"""The Ray Data pipeline: batches of paths go to a pool of actors that is sized to the cluster."""

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cracksys.cluster.local_instance import is_local_ray
from cracksys.cluster.resources import get_gpu_memory_bytes, get_resource_count
from cracksys.cluster.session import unwrap_ray_errors, use_data_context
from cracksys.scanning.actor import CONCURRENT_CALL_COUNT, DetectorActor
from cracksys.scanning.batching import compute_total_cost, iter_file_batches
from cracksys.scanning.blocks import BatchResult, decode_batch_result, encode_listing_rows
from cracksys.scanning.fetch import contains_large_tiff_candidate, split_large_tiffs
from cracksys.scanning.limits import ScanLimits
from cracksys.scanning.planner import ShardTask
from cracksys.scanning.processor import ActorConfig, ProcessorFactory
from cracksys.scanning.state import start_attempt_counter
from cracksys.system import get_cpu_count

if TYPE_CHECKING:
    from ray.data import Dataset

GPU_BYTES_PER_ACTOR = 3 << 30
MAX_CPUS_PER_ACTOR = 0.99  # The remainder leaves each node room for the tasks that split TIFFs.
CPUS_PER_SPLIT_TASK = 0.005
ACTORS_PER_SPLIT_TASK = 4
MIN_ELASTIC_SPLIT_TASK_COUNT = 8  # The task count of an execution is fixed, but an elastic pool grows during it.
BYTES_PER_USEFUL_ACTOR = 32 << 20
"""An execution with few batches still gets an actor for this many bytes, because a large TIFF becomes many batches."""


@dataclass(frozen=True)
class ActorPoolConfig:
    """The size of the actor pool for the nodes that are alive now, and the resources that each actor reserves."""

    actor_count: int
    is_elastic: bool
    """The pool grows and shrinks as nodes join and leave."""
    cpus_per_actor: float
    gpus_per_actor: float
    min_batch_bytes: int
    max_files_per_execution: int


def compute_actor_pool_config(device: str, worker_count: int | None, limits: ScanLimits) -> ActorPoolConfig:
    """Return a pool of `worker_count` actors on `device`. Without a count, the pool fills the cluster."""
    # A cluster that grows from zero has no CPU yet. Each actor then reserves a whole one, so that nodes are added.
    cpu_count = max(1, get_resource_count("CPU") or worker_count or 1)
    if device == "cuda":
        gpu_count = max(1, get_resource_count("GPU"))
        actors_per_gpu = min(limits.max_actors_per_gpu, max(1, get_gpu_memory_bytes() // GPU_BYTES_PER_ACTOR))
        actor_count = worker_count or int(min(cpu_count, gpu_count * actors_per_gpu))
        gpus_per_actor = 1 / max(actors_per_gpu, math.ceil(actor_count / gpu_count))
    else:
        actor_count = worker_count or int(cpu_count)
        gpus_per_actor = 0
    return ActorPoolConfig(
        actor_count=actor_count,
        is_elastic=not worker_count and not is_local_ray(),
        cpus_per_actor=_round_down(MAX_CPUS_PER_ACTOR * min(1, cpu_count / actor_count)),
        gpus_per_actor=_round_down(gpus_per_actor),
        min_batch_bytes=limits.min_gpu_batch_bytes if device == "cuda" else limits.min_cpu_batch_bytes,
        max_files_per_execution=min(limits.max_files_per_execution, limits.max_files_per_actor * actor_count),
    )


def _round_down(resource_amount: float) -> float:
    """Round `resource_amount` down to thousandths, so that the reservations never sum to more than a node has."""
    return math.floor(resource_amount * 1000) / 1000


class DetectionPipeline:
    """Runs shard tasks on Ray, in `worker_count` actors that each process files with `create_processor(config)`."""

    def __init__(
        self, config: ActorConfig, create_processor: ProcessorFactory, worker_count: int | None, limits: ScanLimits
    ) -> None:
        import ray

        self._config = config
        self._config_ref = ray.put(config)  # One copy of the model serves every execution and actor.
        self._create_processor = create_processor
        self._worker_count = worker_count
        self._limits = limits
        self._has_executed = False

    def size_actor_pool(self) -> ActorPoolConfig:
        """Return the pool for the next execution. The cluster may have changed since the previous one."""
        return compute_actor_pool_config(self._config.device, self._worker_count, self._limits)

    def run_execution(self, shard_tasks: Sequence[ShardTask], pool: ActorPoolConfig) -> Iterator[BatchResult]:
        """Process `shard_tasks` in one Ray Data execution on a new `pool`, and yield the results as they arrive."""
        if self._has_executed:
            gc.collect()  # Ray Data's operators form a reference cycle, which holds the previous input blocks.
        self._has_executed = True
        with unwrap_ray_errors(), start_attempt_counter() as attempt_counter:
            dataset = self._build_dataset(shard_tasks, pool, attempt_counter)
            for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                yield decode_batch_result(block)

    def _build_dataset(self, shard_tasks: Sequence[ShardTask], pool: ActorPoolConfig, attempt_counter: Any) -> Dataset:
        import ray.data

        blocks: list[pa.Table] = []
        needs_split_stage = False
        for shard_index, files in iter_file_batches(shard_tasks, pool.actor_count, pool.min_batch_bytes):
            blocks.append(encode_listing_rows(shard_index, files))
            needs_split_stage = needs_split_stage or contains_large_tiff_candidate(files)
        useful_actor_count = max(len(blocks), compute_total_cost(shard_tasks) // BYTES_PER_USEFUL_ACTOR)
        actor_count = min(pool.actor_count, useful_actor_count)
        thread_count = max(1, get_cpu_count() // actor_count) if is_local_ray() else 1
        min_split_task_count = MIN_ELASTIC_SPLIT_TASK_COUNT if pool.is_elastic else 1
        split_task_count = max(min_split_task_count, math.ceil(pool.actor_count / ACTORS_PER_SPLIT_TASK))

        with use_data_context() as context:
            context.target_max_block_size = 1  # Pass each batch on at once, instead of merging it with others.
            dataset: Dataset = ray.data.from_blocks(blocks)
            if needs_split_stage:  # Otherwise omitted, which saves a worker process and a task per batch.
                dataset = dataset.map_batches(
                    split_large_tiffs,  # type: ignore[arg-type]  # Ray's annotation ignores `fn_kwargs`.
                    fn_kwargs={"source": self._config.source, "attempt_counter": attempt_counter},
                    batch_size=1,
                    batch_format="pyarrow",
                    compute=ray.data.TaskPoolStrategy(size=split_task_count),
                    num_cpus=CPUS_PER_SPLIT_TASK,
                )
            return dataset.map_batches(
                DetectorActor,
                fn_constructor_args=(
                    self._config_ref,
                    thread_count,
                    self._create_processor,
                    attempt_counter,
                    self._limits,
                ),
                batch_size=1,  # One row is one batch of files.
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(
                    min_size=1 if pool.is_elastic else actor_count,
                    initial_size=actor_count,
                    max_size=None if pool.is_elastic else actor_count,
                    max_tasks_in_flight_per_actor=CONCURRENT_CALL_COUNT,
                    max_concurrent_calls_per_actor=CONCURRENT_CALL_COUNT,
                    enable_true_multi_threading=True,
                ),
                num_cpus=pool.cpus_per_actor,
                num_gpus=pool.gpus_per_actor,
            )
