import json

import pytest

from cracksys.errors import Unfinished, UsageError
from cracksys.storage.destination import Destination
from cracksys.storage.locations import open_store
from tests.support.fault_proxy import Fault
from tests.support.s3_servers import upload_files

RECORD_PATH = ".cracksys-test.json"


def publish_files(location, files, **options):
    with Destination(str(location), "test", **options) as destination:
        for path, data in files.items():
            destination.write(path, data)


def read_files(location):
    """Return the content of each file at `location` by path, without the ownership record."""
    store = open_store(str(location))
    return {file.path: store.read(file.path) for file in store.list_files() if file.path != RECORD_PATH}


def test_publish_replaces_own_files_and_deletes_only_unmodified_stale_files(store_location):
    publish_files(store_location, {"replaced": b"", "stale/a": b"1", "edited": b"1"})
    upload_files(store_location, {"edited": b"user", "notes": b"user"})
    publish_files(store_location, {"replaced": b"2"})
    assert read_files(store_location) == {"replaced": b"2", "edited": b"user", "notes": b"user"}


def test_publish_writes_nothing_when_unrecorded_file_conflicts(store_location):
    upload_files(store_location, {"label": b"user"})
    with pytest.raises(UsageError, match=r"label exists.*--overwrite"):
        publish_files(store_location, {"new": b"1", "label": b"1"})
    store = open_store(store_location)
    assert ([file.path for file in store.list_files()], store.read("label")) == (["label"], b"user")


def test_publish_changes_nothing_when_own_file_was_edited(store_location):
    publish_files(store_location, {"label": b"1", "stale": b"1"})
    upload_files(store_location, {"label": b"2"})
    with pytest.raises(UsageError, match="label was modified"):
        publish_files(store_location, {"new": b"1", "label": b"1"})
    assert read_files(store_location) == {"label": b"2", "stale": b"1"}


def test_publish_takes_ownership_with_overwrite(tmp_path):
    upload_files(tmp_path, {"differing": b"user", "equal": b"1"})
    publish_files(tmp_path, {"differing": b"1", "equal": b"1"}, overwrite=True)
    publish_files(tmp_path, {"differing": b"2", "equal": b"2"})
    assert read_files(tmp_path) == {"differing": b"2", "equal": b"2"}


def test_publish_does_not_take_ownership_of_equal_user_file(tmp_path):
    upload_files(tmp_path, {"label": b""})
    publish_files(tmp_path, {"label": b""})
    with pytest.raises(UsageError, match="no record"):
        publish_files(tmp_path, {"label": b"1"})


def test_publish_treats_files_as_unrecorded_when_record_is_corrupt(tmp_path):
    publish_files(tmp_path, {"label": b"1"})
    (tmp_path / RECORD_PATH).write_text("{")
    with pytest.raises(UsageError, match="no record"):
        publish_files(tmp_path, {"label": b"2"})


def test_publish_deletes_nothing_outside_directory(tmp_path):
    publish_files(tmp_path, {"outside": b"1"})
    record = json.loads((tmp_path / RECORD_PATH).read_text())
    record["sha256"] = {"../outside": record["sha256"]["outside"]}
    upload_files(tmp_path / "report", {RECORD_PATH: json.dumps(record).encode()})
    publish_files(tmp_path / "report", {})
    assert (tmp_path / "outside").exists()


@pytest.mark.s3
def test_publish_resumes_after_interruption(bucket, fault_proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    publish_files(bucket, {"first": b"1", "last": b"1"})
    fault_proxy.select_fault = lambda method, path: Fault.SLOW_DOWN if method == "PUT" and "/last" in path else None
    with pytest.raises(Unfinished):
        publish_files(bucket, {"first": b"2", "last": b"2"})
    fault_proxy.select_fault = lambda *_: None
    publish_files(bucket, {"first": b"3", "last": b"3"})
    assert read_files(bucket) == {"first": b"3", "last": b"3"}


@pytest.mark.s3
def test_publish_retries_denied_deletion_in_next_run(bucket, fault_proxy, caplog):
    publish_files(bucket, {"stale": b"1"})
    fault_proxy.select_fault = lambda method, _: Fault.ACCESS_DENIED if method == "DELETE" else None
    publish_files(bucket, {"new": b"1"})
    assert "not deleted: access denied" in caplog.text
    fault_proxy.select_fault = lambda *_: None
    publish_files(bucket, {"new": b"1"})
    assert read_files(bucket) == {"new": b"1"}


@pytest.mark.parametrize(
    ("directory", "path"),
    [("job/source/report", "a"), ("job", "source/a"), ("job", "link-to-source/a"), ("job/source/link-to-disk", "a")],
)
def test_publish_rejects_path_in_protected_store_despite_overwrite(tmp_path, directory, path):
    source_directory = tmp_path / "job/source"
    source_directory.mkdir(parents=True)
    (tmp_path / "disk").mkdir()
    (tmp_path / "job/link-to-source").symlink_to(source_directory)
    (source_directory / "link-to-disk").symlink_to(tmp_path / "disk")
    protected_stores = [open_store(str(source_directory))]
    with pytest.raises(UsageError, match="is inside"):
        publish_files(
            tmp_path / directory, {"first": b"", path: b""}, protected_stores=protected_stores, overwrite=True
        )
    assert not list(open_store(str(tmp_path)).list_files())
