"""Measure one round of review and fine-tuning, with the data sets in $CRACKSYS_TEST_DATA.

A model that was not trained on `street-clutter` scans the first half of it. Every crack that it reports is marked
wrong, in the format that the report saves, and the model is fine-tuned on those verdicts alone.
"""

import argparse
import json
import shutil
from pathlib import Path

import cracksys
from bench.data import get_data_directory
from bench.output import print_header, print_row
from cracksys.labels import verdicts
from tests.support.scan_rows import read_scan_rows

TRAINING_SETS = ("sdnet-tiles", "metu", "crack-seg")
SDNET_GROUP_PATTERN = r"sdnet-tiles/\w+/(.+)_\d+\.jpg"


def copy_photos(paths: list[Path], directory: Path) -> Path:
    """Copy `paths` into `directory` with their modification times, so that a scan of it resumes."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy2(path, directory)
    return directory


def write_wrong_verdicts(scan_directory: Path, source: Path, model_id: str, verdicts_path: Path) -> None:
    """Write a file to `verdicts_path` that marks every crack in `scan_directory` as wrong."""
    photos, cracks = read_scan_rows(scan_directory)
    if not cracks:
        raise SystemExit(f"the first model reported no crack in {source}, so there is no verdict to fine-tune on")
    photos_by_path = {photo["path"]: photo for photo in photos}
    entries = [verdicts.build_entry(photos_by_path[crack["path"]], crack) | {"verdict": "wrong"} for crack in cracks]
    verdicts_path.write_text(json.dumps(verdicts.build_header(str(source), model_id) | {"verdicts": entries}))
    print(f"Marked {len(entries)} false positives in {len(photos)} photos")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.review", description=__doc__)
    parser.add_argument("directory", type=Path, help="directory that keeps the result of each step")
    parser.add_argument("--epoch-size", type=int, default=19_200, help="samples for the first model (default: 19200)")
    parser.add_argument("--fine-tune-epochs", type=int, default=10, help="epochs of fine-tuning (default: 10)")
    parser.add_argument("--workers", type=int, default=2, help="training workers (default: 2)")
    options = parser.parse_args()
    directory = options.directory.absolute()
    initial_model, fine_tuned_model = directory / "before", directory / "after"

    photos = sorted(get_data_directory("street-clutter").iterdir())
    reviewed_directory = copy_photos(photos[: len(photos) // 2], directory / "reviewed")
    held_out_directory = copy_photos(photos[len(photos) // 2 :], directory / "held-out")
    card = cracksys.train(
        [get_data_directory(name) for name in TRAINING_SETS],
        initial_model,
        group_pattern=SDNET_GROUP_PATTERN,
        validation_share=0.05,
        epochs=1,
        epoch_size=options.epoch_size,
        workers=options.workers,
    )
    cracksys.scan(reviewed_directory, directory / "scan", model=initial_model)
    verdicts_path = directory / "verdicts.json"
    write_wrong_verdicts(directory / "scan", reviewed_directory, card.model_id, verdicts_path)
    cracksys.train(
        verdicts_path, fine_tuned_model, init=initial_model, epochs=options.fine_tune_epochs, workers=options.workers
    )

    print_header("Model", "Clean cells flagged in the second half", "Cell F1 on sdnet-photos")
    for model in (initial_model, fine_tuned_model):
        clean_metrics = cracksys.evaluate(held_out_directory, model=model, all_clean=True)
        sdnet_metrics = cracksys.evaluate(get_data_directory("sdnet-photos"), model=model)
        flagged = f"{clean_metrics['clean_cells_flagged']:.2%} of {clean_metrics['clean_cells']}"
        print_row(model.name, flagged, sdnet_metrics["cell_f1"])


if __name__ == "__main__":
    main()
