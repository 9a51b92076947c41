import pytest

import cracksys
from cracksys.imaging.read import decode_image
from tests.support.images import make_clean_jpeg, make_cracked_jpeg, make_crop_files, make_yolo_files
from tests.support.s3_servers import upload_files


@pytest.fixture(scope="module")
def yolo_files():
    return make_yolo_files(2, 768)


@pytest.fixture(scope="module")
def baseline_metrics(tmp_path_factory, yolo_files):
    return cracksys.evaluate(upload_files(tmp_path_factory.mktemp("baseline"), yolo_files))


def test_evaluate_flags_only_cracked_cells_of_generated_photos(baseline_metrics):
    assert (baseline_metrics["cell_f1"], baseline_metrics["clean_cells_flagged"]) == (1, 0)


def test_evaluate_counts_cracked_cells_as_false_negatives_when_photo_is_truncated(
    tmp_path, yolo_files, baseline_metrics
):
    truncated_file = {"images/0.jpg": yolo_files["images/0.jpg"][:9000]}
    metrics = cracksys.evaluate(upload_files(tmp_path, yolo_files | truncated_file))
    assert metrics["cracked_cells"] == baseline_metrics["cracked_cells"]
    assert 0 < metrics["recall"] < 0.7
    assert metrics["statuses"] == {"failed": 1, "ok": 1}


def test_evaluate_leaves_out_photo_when_header_is_unreadable(tmp_path, yolo_files):
    metrics = cracksys.evaluate(upload_files(tmp_path, yolo_files | {"images/0.jpg": b""}))
    assert metrics["photos"] == 1
    assert metrics["left_out"] == [f"{tmp_path}/images/0.jpg: empty file"]


def test_evaluate_returns_confusion_matrix_for_crops(tmp_path):
    files = make_crop_files(3, 256) | {"no_crack/mislabeled.jpg": make_cracked_jpeg()}
    metrics = cracksys.evaluate(upload_files(tmp_path, files))
    assert metrics["confusion"] == {"crack": {"crack": 3, "no_crack": 0}, "no_crack": {"crack": 1, "no_crack": 3}}
    assert metrics["accuracy"] == pytest.approx(6 / 7, abs=1e-4)


def test_evaluate_finds_each_labeled_crack_of_generated_photos(baseline_metrics):
    assert (baseline_metrics["matched_photos"], baseline_metrics["labelled_cracks"]) == (2, 2)
    assert (baseline_metrics["crack_precision"], baseline_metrics["crack_recall"]) == (1, 1)
    assert baseline_metrics["false_cracks_per_photo"] == 0


def test_evaluate_counts_every_row_as_false_with_all_clean(tmp_path):
    files = {"cracked.jpg": make_cracked_jpeg(), "clean.jpg": make_clean_jpeg()}
    metrics = cracksys.evaluate(upload_files(tmp_path, files), all_clean=True)
    assert metrics["false_cracks_per_photo"] == metrics["reported_cracks"] / 2 > 0
    assert (metrics["crack_precision"], metrics["crack_recall"], metrics["rows_per_found_crack"]) == (0, None, None)


@pytest.mark.parametrize("label_format", ["boxes", "crops"])
def test_evaluate_returns_null_crack_metrics_when_labels_do_not_locate_cracks(tmp_path, label_format):
    files = make_crop_files(1)
    if label_format == "boxes":
        files = {"images/a.jpg": make_cracked_jpeg(), "labels/a.txt": b"0 0.5 0.5 0.9 0.9"}
        files |= {"images/b.jpg": make_cracked_jpeg(), "labels/b.txt": b""}
    metrics = cracksys.evaluate(upload_files(tmp_path, files))
    names = ("crack_precision", "crack_recall", "false_cracks_per_photo", "rows_per_found_crack")
    assert [metrics[name] for name in names] == [None] * 4


def test_evaluate_writes_false_and_missed_cracks_to_errors_to(tmp_path):
    files = {"images/<a>.jpg": make_cracked_jpeg(), "labels/<a>.txt": b""}
    files |= {"images/b.jpg": make_clean_jpeg(), "labels/b.txt": b"0 0.1 0.5 0.9 0.5 0.9 0.51 0.1 0.52"}
    files |= {"images/truncated.jpg": make_clean_jpeg()[:9000], "labels/truncated.txt": files["labels/b.txt"]}
    data = upload_files(tmp_path / "data", files)
    metrics = cracksys.evaluate(data, errors_to=tmp_path / "errors")
    assert metrics == cracksys.evaluate(data)
    assert [path.name for path in tmp_path.glob("errors/missed-*")] == ["missed-01.png"]
    assert len(list(tmp_path.glob("errors/false-*"))) == metrics["reported_cracks"]
    assert decode_image((tmp_path / "errors/missed-01.png").read_bytes()).shape[0] == 480
    index = (tmp_path / "errors/index.html").read_text()
    assert 'src="false-01.png"' in index
    assert "images/&lt;a&gt;.jpg" in index


# The bounds below are slightly worse than the model card's figures, to detect a regression in accuracy.


def test_evaluate_meets_f1_bound_on_sdnet_photos(data_directory):
    assert cracksys.evaluate(data_directory / "sdnet-photos")["cell_f1"] > 0.6


def test_evaluate_meets_recall_and_false_positive_bounds_on_drone_photos(data_directory):
    metrics = cracksys.evaluate(data_directory / "uav75")
    assert metrics["recall"] >= 0.85
    assert metrics["clean_cells_flagged"] <= 0.15
