"""The submit command: send a job file to a cluster through the Ray Jobs API."""

import asyncio
import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cracksys.cluster.job_file import read_job_file
from cracksys.errors import Unfinished, UsageError
from cracksys.settings import COMMAND_SETTINGS, SubmitSettings
from cracksys.storage.locations import is_s3_uri
from cracksys.system import Extra

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

log = logging.getLogger(__name__)

DEFAULT_DASHBOARD_URL = "http://127.0.0.1:8265"
JOB_POLL_INTERVAL_S = 0.3
PACKAGE_DIRECTORY = Path(__file__).parents[1]
TRAINING_COMMANDS = ("train", "study")
LOCATION_SETTINGS = {
    "source", "out", "model", "manifest", "inventory", "data", "clean", "init", "imagenet_weights",
    "crops", "polygons", "to", "old", "new", "profile", "errors_to",
}  # fmt: skip

# These programs run on the cluster, before cracksys is there. Each prints one line that starts with "result:".
LIST_PACKAGES_PROGRAM = """\
import importlib.metadata
print("result:", *{package.name for package in importlib.metadata.distributions() if package.name})"""
COUNT_GPUS_PROGRAM = """\
import ray
ray.init(log_to_driver=False)
print("result:", ray.cluster_resources().get("GPU", 0))"""


def submit_job(settings: SubmitSettings) -> str:
    """Submit `settings.job_file`, stream its log unless `settings.detach`, and return the job's id.

    The package is uploaded with the job, so the cluster runs this version. Credentials are never sent: the nodes use
    their own roles.
    """
    command, values = read_job_file(settings.job_file)
    entrypoint = shlex.join(["python", "-m", "cracksys", *build_command_line(command, values)])
    address = settings.address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_DASHBOARD_URL
    if not re.fullmatch(r"https?://[^@\s]+", address):
        raise UsageError(f"--address must be the dashboard's URL, such as {DEFAULT_DASHBOARD_URL}, without a password")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard").setLevel(logging.WARNING)
    try:
        client = JobSubmissionClient(address)
        job_id = client.submit_job(entrypoint=entrypoint, runtime_env=_build_runtime_env(client, command, values))
    except AuthenticationError:
        raise UsageError(
            f"{address} rejected the token: set RAY_AUTH_TOKEN to the cluster's token, and RAY_AUTH_MODE=token"
        ) from None
    except (OSError, RuntimeError) as error:
        raise UsageError(f"cannot submit to {address} ({str(error).splitlines()[0]}): check --address") from None
    log.info("Submitted %s. It continues if this command exits; `ray job stop %s` stops it", job_id, job_id)
    if not settings.detach:
        _follow_job(client, job_id)
    return str(job_id)


def build_command_line(command: str, values: dict[str, Any]) -> list[str]:
    """Return the arguments that run `command` with the settings `values`."""
    settings_class = COMMAND_SETTINGS[command]
    options: list[str] = []
    for name, value in values.items():
        if name in LOCATION_SETTINGS and any(map(_is_relative_path, _to_list(value))):
            raise UsageError(
                f"{name} is a relative path, which the cluster cannot resolve: use s3://, or a shared mount"
            )
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            if value != settings_class.model_fields[name].default:
                options.append(f"--{flag}" if value else f"--no-{flag}")
        elif name not in settings_class.positional_fields:
            options += [f"--{flag}={item}" for item in _to_list(value) if item is not None]
    positional_arguments = [item for name in settings_class.positional_fields for item in _to_list(values[name])]
    return [command, *positional_arguments, *options]


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_relative_path(location: str | None) -> bool:
    if not location or location == "bundled":
        return False
    return not is_s3_uri(location) and not location.startswith("/")


def _build_runtime_env(client: JobSubmissionClient, command: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return the runtime environment of a job: this package, and the requirements that the cluster lacks."""
    runtime_env: dict[str, Any] = {"py_modules": [str(PACKAGE_DIRECTORY)]}
    requirements = metadata.requires("cracksys") or []
    installed_packages = _run_program(client, LIST_PACKAGES_PROGRAM).split()
    # Counting GPUs takes a second job, so it is skipped if the answer could not change what is installed.
    lacks_gpu_extra = find_missing_requirements(requirements, {"gpu"}, installed_packages)
    has_gpus = bool(lacks_gpu_extra) and float(_run_program(client, COUNT_GPUS_PROGRAM)) > 0
    extras = select_extras(command, values, has_gpus=has_gpus)
    if missing_requirements := find_missing_requirements(requirements, extras, installed_packages):
        log.info("The cluster will install %s", ", ".join(missing_requirements))
        runtime_env["pip"] = missing_requirements
    return runtime_env


def select_extras(command: str, values: dict[str, Any], *, has_gpus: bool) -> set[Extra]:
    """Return the extras that `command` needs with the settings `values`, on a cluster that `has_gpus` or not."""
    extras: set[Extra] = {"train"} if command in TRAINING_COMMANDS else set()
    if device_field := COMMAND_SETTINGS[command].model_fields.get("device"):
        device = values.get("device", device_field.default)
        if device == "cuda" or (device == "auto" and has_gpus):  # With cuda, the job may wait for a first GPU.
            extras.add("gpu")
    return extras


def find_missing_requirements(
    requirements: Iterable[str], extras: Collection[str], installed_packages: Iterable[str]
) -> list[str]:
    """Return the base `requirements` and those of `extras` that name none of `installed_packages`.

    `requirements` are Requires-Dist lines. Their `extra` clause is removed, because pip would evaluate it as false.
    """
    installed_names = set(map(_normalize_package_name, installed_packages))
    missing_requirements: dict[str, str] = {}
    for line in requirements:
        extra_clause = re.search(r"""(;|\sand)\s*extra == ["']([\w-]+)["']$""", line)
        if extra_clause and extra_clause[2] not in extras:
            continue
        requirement = line[: extra_clause.start()] if extra_clause else line
        name = _normalize_package_name(re.split(r"[^\w.-]", requirement)[0])
        if name not in installed_names:
            missing_requirements.setdefault(name, requirement)
    return list(missing_requirements.values())


def _normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _run_program(client: JobSubmissionClient, program: str) -> str:
    """Run the Python source `program` as a job, and return what it prints after "result:"."""
    job_id = client.submit_job(entrypoint=shlex.join(["python", "-c", program]))
    _wait_for_job(client, job_id)
    match = re.search(r"^result:(.*)$", client.get_job_logs(job_id), re.MULTILINE)
    if not match:
        raise UsageError(f"the cluster cannot run `python`: see `ray job logs {job_id}`")
    return match[1]


def _wait_for_job(client: JobSubmissionClient, job_id: str) -> JobDetails:
    """Return the details of `job_id` once it has ended."""
    while not (job := client.get_job_info(job_id)).status.is_terminal():
        time.sleep(JOB_POLL_INTERVAL_S)
    return job


def _follow_job(client: JobSubmissionClient, job_id: str) -> None:
    """Copy the log of `job_id` to stderr until the job ends, and raise an error with its exit status if it failed."""

    async def stream_log() -> None:
        async for text in client.tail_job_logs(job_id):
            print(text, end="", file=sys.stderr, flush=True)

    try:
        asyncio.run(stream_log())
        job = _wait_for_job(client, job_id)
    except OSError, RuntimeError:
        raise Unfinished(
            f"lost the connection to job {job_id}, which may still be running: see `ray job status {job_id}`"
        ) from None
    if job.status == "SUCCEEDED":
        return
    if job.driver_exit_code == UsageError.exit_status:
        raise UsageError(f"job {job_id} exited with a usage error: see its message above")
    raise Unfinished(f"job {job_id} ended with status {job.status}: submit it again to resume")
