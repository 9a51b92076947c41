"""Connect a job to Ray, and translate the errors that come out of Ray."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cracksys.cluster.local_instance import LocalRayInstance, is_local_ray, is_ray_connected
from cracksys.cluster.resources import select_device
from cracksys.errors import CracksysError, Unfinished, UsageError
from cracksys.settings import ClusterSettings
from cracksys.system import Extra, override_environment, require_extra

if TYPE_CHECKING:
    from ray.data import DataContext

LOCAL_ADDRESS = "local"
STDERR_DESCRIPTOR = 2

GpuProbe = Callable[[Extra], bool]
"""Runs on a node, and returns whether it has a CUDA device. It raises if the packages of an extra cannot use that."""


class RayConnection:
    """A connection that is made on first use, so that a job with nothing to do never starts Ray.

    A Ray instance that the caller has already started is used, and left running. `gpu_extra` is the extra that the
    job needs in order to use a GPU. Without `probe_gpu`, any GPU that Ray declares counts as usable.
    """

    def __init__(self, settings: ClusterSettings, gpu_extra: Extra = "gpu", probe_gpu: GpuProbe | None = None) -> None:
        self._settings = settings
        self._probe_gpu = partial(probe_gpu, gpu_extra) if probe_gpu else None
        self._device: str | None = None
        self._local_instance: LocalRayInstance | None = None
        self._has_joined_cluster = False

    def connect(self) -> str:
        """Start or join Ray unless this process is connected, and return the device: `cpu` or `cuda`."""
        if self._device is None:
            if not is_ray_connected():
                self._start_or_join()
            self._device = select_device(self._settings, self._probe_gpu)
        return self._device

    def close(self, error: Exception | None = None) -> Path | None:
        """Undo `connect`. If `error` ended the job, return the directory with the logs of a local instance."""
        if self._has_joined_cluster:
            import ray

            ray.shutdown()
        if self._local_instance is None:
            return None
        is_device_rejected = self._device is None and isinstance(error, UsageError)  # No work ran, so none logged.
        return self._local_instance.stop(None if is_device_rejected else error)

    def _start_or_join(self) -> None:
        address = _get_ray_address(self._settings)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        with suppress_ray_core_logs():
            if address == LOCAL_ADDRESS:
                self._local_instance = LocalRayInstance()
                self._local_instance.start()
            else:
                _join_cluster(address)
                self._has_joined_cluster = True
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own handler would print a stack dump.


@contextmanager
def open_ray_session(
    settings: ClusterSettings, gpu_extra: Extra = "gpu", probe_gpu: GpuProbe | None = None
) -> Iterator[RayConnection]:
    """Yield a RayConnection for `settings`, and close it on exit.

    If the body raises an error after a local instance has started, the error names the directory with Ray's logs.
    """
    if settings.device == "cuda" and not uses_remote_cluster(settings):
        require_extra(gpu_extra, "--device cuda")
    connection = RayConnection(settings, gpu_extra, probe_gpu)
    try:
        yield connection
    except Exception as error:
        if log_directory := connection.close(error):
            _add_log_directory(error, log_directory)
        raise
    except BaseException:  # An interrupt is not a failure, so its logs are deleted.
        connection.close()
        raise
    else:
        connection.close()


def _add_log_directory(error: Exception, log_directory: Path) -> None:
    hint = f"Ray's logs are in {log_directory}"
    if isinstance(error, CracksysError):  # The command line prints only the message of these.
        error.args = (f"{error}\n{hint}",)
    else:
        error.add_note(hint)


def _get_ray_address(settings: ClusterSettings) -> str:
    return settings.ray_address or os.environ.get("RAY_ADDRESS") or LOCAL_ADDRESS


def uses_remote_cluster(settings: ClusterSettings) -> bool:
    """Return whether a job with `settings` will run on a cluster that this process did not start."""
    if is_ray_connected():
        return not is_local_ray()
    return _get_ray_address(settings) != LOCAL_ADDRESS


def _join_cluster(address: str) -> None:
    import ray

    if "://" in address:
        raise UsageError("the Ray address must be HOST:PORT or auto; to reach a cluster by URL, use `cracksys submit`")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise UsageError(f"cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from None


@contextmanager
def suppress_ray_core_logs() -> Iterator[None]:
    """Start Ray with its core logging only fatal errors, unless the user has set RAY_BACKEND_LOG_LEVEL.

    Every actor pool of Ray Data makes the core print a spurious error. The setting that stops it is itself announced
    on stderr, so stderr is discarded meanwhile.
    """
    if "RAY_BACKEND_LOG_LEVEL" in os.environ:
        yield
        return
    saved_descriptor = os.dup(STDERR_DESCRIPTOR)
    try:
        with override_environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}), Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)
            yield
    finally:
        os.dup2(saved_descriptor, STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


@contextmanager
def unwrap_ray_errors() -> Iterator[None]:
    """Replace an error of Ray with a CracksysError that states its cause.

    A CracksysError of a task or actor is raised as it is, which keeps its exit status. Any other exception of a task
    or actor is reported by type and message. A failure of Ray itself, such as a lost node, becomes Unfinished.
    """
    from ray.data.exceptions import ExecutionTimeoutError
    from ray.exceptions import RayError

    try:
        yield
    except (RayError, ExecutionTimeoutError) as error:
        cause = _find_worker_exception(error)
        if isinstance(cause, CracksysError):
            vars(cause).pop("__notes__", None)  # Ray Data's advice on its retry settings does not apply.
            raise cause from error
        if cause is not None:
            raise CracksysError(f"a Ray worker raised {type(cause).__name__}: {cause}") from error
        raise Unfinished(f"Ray stopped ({_summarize_ray_error(error)}); rerun the same command to resume") from error


def _find_worker_exception(error: BaseException) -> BaseException | None:
    """Return the exception that a task or actor raised, from inside the wrappers of `error`, or None."""
    from ray.exceptions import RayError, RayTaskError

    while isinstance(error, RayError):
        if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
            return error.cause
        inner_error = getattr(error, "cause", None) or error.__cause__
        if inner_error is None:
            return None
        error = inner_error
    return error if isinstance(error, CracksysError) else None


def _summarize_ray_error(error: BaseException) -> str:
    """Return the type and the first line of `error`. The lines after it are Ray's generic advice."""
    while (inner_error := getattr(error, "cause", None)) is not None:
        error = inner_error
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def run_on_worker_node[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`. On a remote cluster it runs as a task, because the head may have no CPUs."""
    import ray

    if is_local_ray():
        return function(*arguments)
    with unwrap_ray_errors():
        return ray.get(ray.remote(function).remote(*arguments))


@contextmanager
def use_data_context() -> Iterator[DataContext]:
    """Yield a DataContext that applies only to the datasets that are created in the body.

    Ray Data's own progress and error output is disabled, because cracksys reports both.
    """
    from ray.data import DataContext

    context = DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    context.raise_original_map_exception = True  # Ray's wrapper would lose the exception on its way to the driver.
    context.max_consecutive_actor_init_deaths = 10  # A spot node can be reclaimed while its actors start.
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    with DataContext.current(context):
        yield context
