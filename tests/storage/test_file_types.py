import pytest

from cracksys.storage.file_types import get_skip_reason


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/DJI_20240517093000_0001_T.JPG", "thermal image"),
        ("a/IRX_0001.jpg", "thermal image"),
        ("span_101_T.jpg", None),
        ("a/girder_T.jpg", None),
        ("a/._1.jpg", "system file"),
        ("clip.MP4", "video"),
        ("a.CR2", "camera raw file"),
        ("a.jpg.xmp", "sidecar"),
        ("mov", None),
    ],
)
def test_get_skip_reason_classifies_path(path, expected):
    assert get_skip_reason(path) == expected
