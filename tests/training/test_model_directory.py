"""Training rejects a conflicting output directory before it starts Ray or writes a file."""

import json

import pytest

import cracksys
from cracksys.errors import UsageError
from cracksys.labels.verdicts import build_header
from cracksys.storage.locations import open_store
from tests.support.s3_servers import upload_files


def list_paths(directory):
    return [file.path for file in open_store(str(directory)).list_files()]


@pytest.mark.parametrize("user_path", ["README.md", "left-out.txt", "tensorboard/events.out.tfevents.000001"])
def test_train_writes_nothing_when_output_has_user_file(tmp_path, user_path):
    upload_files(tmp_path / "model", {user_path: b"user"})
    with pytest.raises(UsageError, match=f"{user_path} exists.*--overwrite"):
        cracksys.train(tmp_path / "data", tmp_path / "model", arch="cifar")
    assert list_paths(tmp_path / "model") == [user_path]


def test_train_rejects_output_inside_source_of_verdicts(tmp_path):
    source = upload_files(tmp_path / "photos", {"pier/a.jpg": b"photo"})
    entry = {"path": "pier/a.jpg", "width": 9, "height": 9, "verdict": "wrong", "outline": "POLYGON((0 0,5 0,5 5,0 0))"}
    (tmp_path / "verdicts.json").write_text(json.dumps(build_header(source, "fast-1") | {"verdicts": [entry]}))
    with pytest.raises(UsageError, match="is inside"):
        cracksys.train(tmp_path / "verdicts.json", tmp_path / "photos/model", init="bundled")


def test_study_writes_nothing_when_output_has_user_file(tmp_path):
    upload_files(tmp_path / "study", {"study.md": b"user"})
    with pytest.raises(UsageError, match=r"study\.md exists.*--overwrite"):
        cracksys.study(out=tmp_path / "study", crops=tmp_path / "data")
    assert list_paths(tmp_path / "study") == ["study.md"]


def test_study_rejects_output_inside_any_data_set(tmp_path):
    with pytest.raises(UsageError, match="is inside"):
        cracksys.study(out=tmp_path / "second/study", crops=[tmp_path / "first", tmp_path / "second"])
