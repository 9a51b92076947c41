"""The Dockerfile and the files in infra/, each checked by the validator of the tool that reads it."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cracksys
from cracksys.cli import build_parser
from tests.support.requirements import BASE_REQUIREMENTS, EXTRA_REQUIREMENTS, PROJECT_DIRECTORY

INFRA_DIRECTORY = PROJECT_DIRECTORY / "infra"
IAM_ACTIONS_BY_S3_METHOD = {
    "list_objects_v2": {"s3:ListBucket"},
    "get_object": {"s3:GetObject"},
    "head_object": {"s3:GetObject"},
    "delete_object": {"s3:DeleteObject"},
    "put_object": {"s3:PutObject"},
    "upload_fileobj": {"s3:PutObject", "s3:AbortMultipartUpload"},
}
COMPOSE_SECRET_NAMES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")

requires_compose = pytest.mark.skipif(not shutil.which("docker-compose"), reason="no docker-compose on PATH")


@pytest.fixture
def pinned_versions():
    lines = (INFRA_DIRECTORY / "constraints.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


@pytest.fixture
def ray_job_spec():
    return yaml.safe_load((INFRA_DIRECTORY / "rayjob.yaml").read_text())["spec"]


@pytest.fixture
def launcher_config():
    return yaml.safe_load((INFRA_DIRECTORY / "aws-cluster.yaml").read_text())


@pytest.fixture
def iam_policy():
    return json.loads((INFRA_DIRECTORY / "iam-policy.json").read_text())


def run_compose_config(secret_names):
    """Run `docker-compose config` with only the environment variables `secret_names` and PATH set."""
    command = ["docker-compose", "--file", INFRA_DIRECTORY / "compose.yaml", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"]} | dict.fromkeys(secret_names, "x")
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_dockerfile_passes_hadolint():
    subprocess.run([Path(sys.executable).with_name("hadolint"), PROJECT_DIRECTORY / "Dockerfile"], check=True)


def test_constraints_pin_every_requirement_to_allowed_version(pinned_versions):
    for line in itertools.chain(BASE_REQUIREMENTS, *EXTRA_REQUIREMENTS.values()):
        requirement = Requirement(line)
        assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier, line


@pytest.mark.parametrize("file_name", ["rayjob.yaml", "aws-cluster.yaml"])
def test_image_tags_equal_package_version(file_name):
    image_tags = re.findall(r"/cracksys:(\S+)", (INFRA_DIRECTORY / file_name).read_text())
    assert set(image_tags) == {cracksys.__version__}


def test_rayjob_has_valid_pod_templates(ray_job_spec):
    import kubernetes_validate

    cluster_spec = ray_job_spec["rayClusterSpec"]
    for group_spec in (cluster_spec["headGroupSpec"], *cluster_spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group_spec["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)


def test_rayjob_entrypoint_is_valid_cuda_scan(ray_job_spec):
    arguments = build_parser().parse_args(shlex.split(ray_job_spec["entrypoint"])[1:])
    assert (arguments.command, arguments.device) == ("scan", "cuda")


def test_rayjob_uses_token_authentication_with_pinned_ray_version(ray_job_spec, pinned_versions):
    cluster_spec = ray_job_spec["rayClusterSpec"]
    assert (cluster_spec["authOptions"], cluster_spec["rayVersion"]) == ({"mode": "token"}, pinned_versions["ray"])


@pytest.mark.parametrize(("exit_statuses", "expected_attempt_count"), [("10", 2), ("20", 1), ("11110", 4)])
def test_retry_script_resumes_only_unfinished_command(tmp_path, exit_statuses, expected_attempt_count):
    """The stub for `cracksys` logs its arguments, and exits with the next digit of `exit_statuses`."""
    stub_path = tmp_path / "cracksys"
    stub_path.write_text(f'#!/bin/sh\necho "$2" >> log\nexit $(echo {exit_statuses} | cut -c $(wc -l < log))\n')
    stub_path.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CRACKSYS_RETRY_DELAY_S": "0"}
    process = subprocess.run(["sh", INFRA_DIRECTORY / "retry.sh", "scan", "a b"], cwd=tmp_path, env=environment)
    assert (tmp_path / "log").read_text().splitlines() == ["a b"] * expected_attempt_count
    assert process.returncode == int(exit_statuses[expected_attempt_count - 1])


def test_launcher_config_logs_in_to_registry_of_image(launcher_config):
    (login_command,) = launcher_config["initialization_commands"]
    assert login_command.split()[-1] == launcher_config["docker"]["image"].partition("/")[0]


def test_launcher_config_exposes_gpus_only_on_gpu_workers(launcher_config):
    for node_type in launcher_config["available_node_types"].values():
        run_options = node_type.get("docker", {}).get("worker_run_options", [])
        assert ("--gpus=all" in run_options) == ("GPU" in node_type["resources"])


def test_launcher_config_passes_ray_validator(launcher_config):
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(launcher_config))


def test_launcher_config_binds_dashboard_to_loopback(launcher_config):
    assert "--dashboard-host=127.0.0.1" in launcher_config["head_start_ray_commands"][-1]


def test_iam_policy_passes_cfn_lint(iam_policy):
    from cfnlint.api import lint_all

    resource = {"Type": "AWS::IAM::ManagedPolicy", "Properties": {"PolicyDocument": iam_policy}}
    matches = lint_all(json.dumps({"Resources": {"Policy": resource}}))
    assert [match for match in matches if match.rule.id.startswith(("E", "W"))] == []


def test_iam_policy_grants_exactly_actions_that_s3_store_calls(iam_policy):
    """.importlinter ensures that no other module uses boto3."""
    s3_source = (PROJECT_DIRECTORY / "cracksys/storage/s3.py").read_text()
    called_methods = re.findall(r"\bclient\.(\w+)\(", s3_source)
    required_actions = {action for method in called_methods for action in IAM_ACTIONS_BY_S3_METHOD[method]}
    assert {action for statement in iam_policy["Statement"] for action in statement["Action"]} == required_actions


def test_iam_policy_grants_only_read_access_to_photos(iam_policy):
    statements = iam_policy["Statement"]
    actions = [statement["Action"] for statement in statements if "arn:aws:s3:::my-archive/*" in statement["Resource"]]
    assert actions == [["s3:GetObject"]]


@requires_compose
@pytest.mark.parametrize("missing_name", COMPOSE_SECRET_NAMES)
def test_compose_file_is_rejected_without_secret(missing_name):
    process = run_compose_config(set(COMPOSE_SECRET_NAMES) - {missing_name})
    assert process.returncode != 0
    assert missing_name in process.stderr


@requires_compose
def test_compose_file_publishes_ports_only_on_loopback():
    services = json.loads(run_compose_config(COMPOSE_SECRET_NAMES).stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
