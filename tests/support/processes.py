"""Run cracksys in a process of its own, and inspect that process's descendants."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

CRACKSYS_COMMAND = [sys.executable, "-m", "cracksys"]


def start_process(command, **popen_options):
    """Start `command`, with its stdout and stderr in one text pipe."""
    arguments = list(map(str, command))
    return subprocess.Popen(arguments, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **popen_options)


def start_scan(*arguments, **popen_options):
    """Start `cracksys scan` with `arguments`."""
    return start_process([*CRACKSYS_COMMAND, "scan", *arguments], **popen_options)


def wait_for_exit(process):
    """Return the exit status and the output of `process`, which must not have printed a traceback."""
    output, _ = process.communicate()
    assert "Traceback" not in output, output
    delete_ray_logs(output)
    return process.returncode, output


def find_ray_log_directory(message):
    """Return the directory of Ray's logs that the error `message` names, or None."""
    match = re.search(r"Ray's logs are in (\S+)", message)
    return Path(match[1]) if match else None


def delete_ray_logs(message):
    """Delete the logs that a command kept after the failure that `message` reports, if any."""
    if log_directory := find_ray_log_directory(message):
        shutil.rmtree(log_directory)


def find_child_processes(process, title_part=""):
    """Return the descendants of `process` whose command line contains `title_part`."""
    matches = []
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if title_part in " ".join(child.cmdline()):
                    matches.append(child)
    return matches


def has_exited(process):
    """Return whether the psutil `process` no longer runs."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
