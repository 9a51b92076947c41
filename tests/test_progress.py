"""Progress without a terminal."""

import logging

import pytest

from cracksys.progress import Progress


@pytest.fixture(autouse=True)
def enable_info_logs(caplog):
    caplog.set_level(logging.INFO, "cracksys")


def test_update_logs_counts_and_latest_note(caplog):
    with Progress("Scanning", "files", log_interval_s=0) as progress:
        progress.update(1000, 4000, "2 failed")
        progress.update(2000, 4000)
    assert caplog.messages[-1].startswith("Scanning: 2,000 of 4,000, ")
    assert caplog.messages[-1].endswith(" left, 2 failed")


def test_update_logs_nothing_within_log_interval(caplog):
    with Progress("Scanning", "files") as progress:
        progress.update(1000, 4000)
    assert caplog.messages == []
