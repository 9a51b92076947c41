import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cracksys.errors import FileUnavailableError, UsageError
from cracksys.storage.local import LocalStore


@pytest.fixture
def store(tmp_path):
    """A directory with a Latin-1 file name, a symlink cycle, a dangling symlink and a FIFO."""
    (tmp_path / os.fsdecode(b"br\xfccke.jpg")).write_bytes(b"latin-1")
    (tmp_path / "cycle").symlink_to(tmp_path)
    (tmp_path / "dangling.jpg").symlink_to(tmp_path / "missing")
    os.mkfifo(tmp_path / "fifo.jpg")
    return LocalStore(str(tmp_path))


def test_list_files_yields_each_special_entry_once(store):
    assert sorted(file.path for file in store.list_files()) == ["br\\xfccke.jpg", "dangling.jpg", "fifo.jpg"]


def test_list_files_gives_distinct_readable_paths_to_names_that_escape_alike(tmp_path):
    names = [b"caf\xe9", rb"caf\xe9", rb"caf\\xe9", b"\\xe9\xe8", b"\xe9\\xe8"]
    for name in names:
        (tmp_path / os.fsdecode(name)).mkdir()
        (tmp_path / os.fsdecode(name + b"/\xfc.jpg")).write_bytes(name)
    store = LocalStore(str(tmp_path))
    assert sorted(store.read(file.path) for file in store.list_files()) == sorted(names)


def test_list_files_reaches_a_file_below_the_recursion_limit(tmp_path):
    directories = [tmp_path / ("d/" * depth) for depth in range(1, 1101)]
    for directory in directories:
        directory.mkdir()
    (directories[-1] / "a.jpg").touch()
    assert [file.path for file in LocalStore(str(tmp_path)).list_files()] == ["d/" * 1100 + "a.jpg"]


def test_read_accepts_escaped_non_utf8_name(store):
    assert store.read("br\\xfccke.jpg") == b"latin-1"


@pytest.mark.parametrize("path", ["dangling.jpg", "fifo.jpg"])
def test_read_raises_file_unavailable_error_for_non_regular_file(store, path):
    with pytest.raises(FileUnavailableError):
        store.read(path)


def test_write_rejects_path_outside_root(tmp_path):
    with pytest.raises(UsageError, match="outside"):
        LocalStore(str(tmp_path / "root")).write("../escaped", b"")
    assert not (tmp_path / "escaped").exists()


def test_write_with_create_only_has_one_winner_when_disk_has_no_hard_links(tmp_path, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", reject_link)  # This is how exFAT responds.
    store = LocalStore(str(tmp_path))
    with ThreadPoolExecutor(8) as executor:
        writes = [executor.submit(store.write, "record", bytes([index]), create_only=True) for index in range(8)]
    (winner_index,) = [index for index, write in enumerate(writes) if write.exception() is None]
    assert sum(isinstance(write.exception(), FileExistsError) for write in writes) == 7
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"record": bytes([winner_index])}
