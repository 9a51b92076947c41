"""Local S3 servers with random credentials."""

import http.client
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http import HTTPStatus

import boto3

from cracksys.storage.locations import open_store
from tests.support.polling import wait_until


def find_free_port():
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def is_server_ready(address):
    """Return whether the server at `address` accepts requests. MinIO responds with 503 while it starts."""
    try:
        with closing(http.client.HTTPConnection(address, timeout=2)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status != HTTPStatus.SERVICE_UNAVAILABLE
    except OSError:
        return False


@contextmanager
def run_s3_server(server_type, host="127.0.0.1"):
    """Run `server_type` (`moto`, or the `minio` on PATH) on `host`, and yield the AWS variables that select it."""
    port = find_free_port()
    address = f"{host}:{port}"
    access_key = secrets.token_hex(8)
    secret_key = secrets.token_hex(16)
    minio_environment = {
        "MINIO_ROOT_USER": access_key,
        "MINIO_ROOT_PASSWORD": secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory() as directory:
        commands = {
            "moto": [sys.executable, "-m", "moto.server", "-H", host, "-p", str(port)],
            "minio": ["minio", "server", "--quiet", "--address", address, "--certs-dir", directory, f"{directory}/s3"],
        }
        process = subprocess.Popen(
            commands[server_type],
            env=os.environ | minio_environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            wait_until(lambda: is_server_ready(address))
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": access_key,
                "AWS_SECRET_ACCESS_KEY": secret_key,
                "AWS_DEFAULT_REGION": "us-east-1",
            }
        finally:
            process.kill()
            process.wait()


def create_bucket():
    """Create a bucket with a random name on the server that the environment selects, and return its s3:// URI."""
    bucket_name = f"b{secrets.token_hex(6)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket_name)
    return f"s3://{bucket_name}"


def upload_files(location, files):
    """Write `files`, a mapping from path to content, under `location`, and return the normalized location."""
    store = open_store(str(location))
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(store.write, files.keys(), files.values()))
    return store.location
