import pytest

from cracksys.errors import UsageError
from cracksys.evaluation.error_directory import open_error_directory
from cracksys.labels.types import LabeledImage, LabelSet
from tests.support.s3_servers import upload_files


def open_directory(root, name="errors", overwrite=False):
    images = [LabeledImage(f"{root}/photos/a.jpg", mask_location=f"{root}/masks/a.png")]
    return open_error_directory(str(root / name), str(root / "data"), LabelSet(images), overwrite=overwrite)


@pytest.mark.parametrize("name", ["data", "data/errors", "link/errors", "photos/errors", "masks"])
def test_open_error_directory_rejects_location_inside_data(tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with pytest.raises(UsageError, match="is inside"):
        open_directory(tmp_path, name)


def test_open_error_directory_rejects_user_file_unless_overwrite_is_set(tmp_path):
    upload_files(tmp_path / "errors", {"false-07.png": b"user"})
    with pytest.raises(UsageError, match=r"false-07\.png exists.*--overwrite"):
        open_directory(tmp_path)
    with open_directory(tmp_path, overwrite=True) as destination:
        destination.write("false-07.png", b"new")
    assert (tmp_path / "errors/false-07.png").read_bytes() == b"new"
