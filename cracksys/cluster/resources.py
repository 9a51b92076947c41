"""What the connected Ray instance offers: CPUs, GPUs and shared directories."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cracksys.cluster.local_instance import is_local_ray
from cracksys.errors import Unfinished, UsageError
from cracksys.settings import ClusterSettings

log = logging.getLogger(__name__)

DEFAULT_GPU_MEMORY_BYTES = 8 << 30
GPU_TASK_TIMEOUT_S = 60
GPU_POLL_INTERVAL_S = 0.5
DIRECTORY_SAMPLE_SIZE = 100


def get_resource_count(resource: str) -> float:
    """Return the total of `resource` (`CPU` or `GPU`) over the nodes that are alive."""
    import ray

    return float(ray.cluster_resources().get(resource, 0))


def get_gpu_memory_bytes() -> int:
    """Return the memory of the smallest GPU of one GPU node.

    Return DEFAULT_GPU_MEMORY_BYTES if the query fails, or if no GPU is free within GPU_TASK_TIMEOUT_S.
    """
    import ray

    def query_gpu_memory() -> int:
        import pynvml

        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return min(int(pynvml.nvmlDeviceGetMemoryInfo(handle).total) for handle in handles)

    task = ray.remote(num_cpus=0, num_gpus=0.001)(query_gpu_memory).remote()
    try:
        return int(ray.get(task, timeout=GPU_TASK_TIMEOUT_S))
    except ray.exceptions.RayError:
        # The task is not cancelled: a cancellation can race with its reply, which aborts the driver.
        return DEFAULT_GPU_MEMORY_BYTES


def select_device(settings: ClusterSettings, probe_gpu: Callable[[], bool] | None = None) -> str:
    """Return `cuda` or `cpu` for `settings.device`. Only `auto` falls back to the CPU.

    Ray also declares a GPU for Apple and AMD hardware, and whatever the driver and the packages. So `auto` takes the
    GPUs only if `probe_gpu` returns True on each node that has one. It raises for a CUDA device that it cannot use.
    """
    if settings.device == "cuda" and not get_resource_count("GPU"):
        if not settings.wait_for_gpus:
            raise UsageError("--device is cuda, but Ray has no GPU: use --device auto, or --wait-for-gpus SECONDS")
        _wait_for_gpu(settings.wait_for_gpus)
    gpu_count = get_resource_count("GPU")
    uses_gpu = settings.device != "cpu" and gpu_count > 0
    if uses_gpu and settings.device == "auto" and probe_gpu:
        uses_gpu = _probe_gpu_nodes(probe_gpu)
    device = "cuda" if uses_gpu else "cpu"
    log.info("Device: %s (Ray has %g GPUs and %g CPUs)", device, gpu_count, get_resource_count("CPU"))
    return device


def _probe_gpu_nodes(probe_gpu: Callable[[], bool]) -> bool:
    """Return whether `probe_gpu` succeeds on every GPU node, and log the cause if not.

    A node that is lost, or whose GPUs other jobs hold for GPU_TASK_TIMEOUT_S, is no evidence against the GPUs.
    """
    import ray
    from ray.exceptions import RayError, RayTaskError, WorkerCrashedError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # With max_calls=1 the worker exits afterwards, which frees its CUDA context.
    task = ray.remote(num_cpus=0, num_gpus=0.001, max_calls=1, max_retries=1)(lambda: probe_gpu())
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    result_refs = [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    ray.wait(result_refs, num_returns=len(result_refs), timeout=GPU_TASK_TIMEOUT_S)
    for node, result_ref in zip(nodes, result_refs, strict=True):
        node_name = "this machine" if is_local_ray() else f"the node {node['NodeManagerAddress']}"
        try:
            if not ray.get(result_ref, timeout=0):
                log.info("The GPU of %s is not a CUDA device", node_name)
                return False
        except (RayTaskError, WorkerCrashedError) as error:
            cause = str(getattr(error, "cause", "the check crashed")).strip().partition("\n")[0]
            log.warning(
                "The GPU of %s cannot be used, so the job runs on CPUs: %s. To silence this warning, use --device cpu.",
                node_name,
                cause,
            )
            return False
        except RayError:
            continue
    return True


def _wait_for_gpu(timeout_s: float) -> None:
    """Request a GPU from the autoscaler, and raise Unfinished if none is alive after `timeout_s`."""
    from ray.util import placement_group, remove_placement_group

    log.info("Waiting up to %g s for a GPU", timeout_s)
    deadline = time.monotonic() + timeout_s
    # A pending placement group is this job's own demand. `request_resources` holds one value for the whole cluster, so
    # it would overwrite the requests of other jobs.
    demand = placement_group([{"GPU": 1}])
    try:
        while not get_resource_count("GPU"):
            if time.monotonic() > deadline:
                raise Unfinished(f"no GPU joined the cluster within {timeout_s:g} s: check the cluster and rerun")
            time.sleep(GPU_POLL_INTERVAL_S)
    finally:
        remove_placement_group(demand)


def require_shared_directory(location: str, argument_name: str, *, is_output: bool = False) -> None:
    """Raise UsageError, naming `argument_name`, if `location` is a local path that some worker node cannot access.

    Nothing is written unless `is_output`.
    """
    if "://" in location or is_local_ray():
        return
    directory = Path(location)
    if is_output:  # It may not exist yet, so the nodes look for a marker in its nearest existing ancestor.
        ancestor = next(path for path in (directory, *directory.parents) if path.is_dir())
        try:
            marker_directory = tempfile.TemporaryDirectory(prefix=".", dir=ancestor)
        except OSError as error:
            raise UsageError(f"cannot write {argument_name} {location}: {error.strerror}") from None
        with marker_directory as marker_path:
            node_address = _find_node_without_access(Path(marker_path))
    else:
        node_address = _find_node_without_access(directory)
    if node_address:
        raise UsageError(
            f"{argument_name} {location} is a local path that the node {node_address} cannot access: "
            "use s3://, or a directory that every node mounts"
        )


def _find_node_without_access(directory: Path) -> str | None:
    """Return the address of a node with CPUs on which `directory` has other contents than it has here."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def list_directory_sample() -> list[str] | None:
        if not directory.is_dir():
            return None
        return sorted(path.name for path in directory.iterdir())[:DIRECTORY_SAMPLE_SIZE]

    expected_names = list_directory_sample()
    task = ray.remote(num_cpus=0)(list_directory_sample)
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            if ray.get(task.options(scheduling_strategy=strategy).remote()) != expected_names:
                return str(node["NodeManagerAddress"])
    return None
