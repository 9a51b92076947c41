"""The study command: repeat the published comparison of initialization, network, augmentation, head and classes."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cracksys.cluster.session import open_ray_session
from cracksys.models.cuda_probe import probe_gpu
from cracksys.settings import StudySettings, TrainSettings
from cracksys.storage.destination import Destination, require_unprotected
from cracksys.storage.locations import open_store, split_location
from cracksys.system import require_extra

if TYPE_CHECKING:
    from cracksys.training.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

Variants = Mapping[str, dict[str, Any]]
"""TrainSettings values by run name."""

BASE_VARIANTS: Variants = {
    "transfer": {"arch": "paper"},
    "scratch": {"arch": "paper", "from_scratch": True},
    "small CNN": {"arch": "cifar", "input_px": None},
}
ALL_VARIANTS: Variants = {
    **BASE_VARIANTS,
    **{f"{name}, no augmentation": values | {"augment": False} for name, values in BASE_VARIANTS.items()},
    **{f"transfer, {units} units": {"arch": "paper", "head_units": units} for units in (1024, 4096)},
}

SPLIT_SETTINGS = {"test_share": 0.2, "validation_share": 0.16}
"""A fifth of the data is the test split, as published. A fifth of the remainder is the validation split."""


@dataclass(frozen=True)
class StudyRun:
    """One row of the study's table: the variant `name` on the data set `dataset_title`, with TrainSettings `values`."""

    dataset_title: str
    name: str
    values: dict[str, Any]


def run_study(settings: StudySettings, *, crop_variants: Variants = ALL_VARIANTS) -> str:
    """Train every run of the study, write its tables and plots to `settings.out`, and return the location of the table.

    `crop_variants` are trained on each of `settings.crops`, and BASE_VARIANTS on `settings.polygons`. Each run resumes
    like any training run. The runs end with their checkpoints: no model is exported.
    """
    require_extra("train", "the study")
    # These modules import the packages of the extra.
    from cracksys.training.artifacts import Rows, format_csv, plot_curves
    from cracksys.training.fit import fit_model

    data_stores = [open_store(location) for location in (*settings.crops, settings.polygons) if location]
    destination = Destination(settings.out, "study", protected_stores=data_stores, overwrite=settings.overwrite)
    output_store = destination.store
    require_unprotected(output_store.get_uri("runs"), data_stores)
    runs = list(_iter_runs(settings, crop_variants))
    plot_paths = {run.dataset_title: f"{_slugify_title(run.dataset_title)}.png" for run in runs}
    destination.require_replaceable([*plot_paths.values(), "study.csv", "study.md"])
    shared_values = settings.model_dump(exclude={"out", "crops", "polygons"}) | SPLIT_SETTINGS
    rows = []
    histories_by_dataset: dict[str, dict[str, Rows]] = defaultdict(dict)
    with open_ray_session(settings, gpu_extra="train", probe_gpu=probe_gpu) as connection:
        for run in runs:
            logger.info("Study: %s; %s", run.dataset_title, run.name)
            run_location = output_store.get_uri(f"runs/{_slugify_title(run.dataset_title)}/{_slugify_title(run.name)}")
            run_settings = TrainSettings.from_values(**(shared_values | run.values), out=run_location)
            checkpoint = fit_model(run_settings, connection).checkpoint
            rows.append(_summarize_run(run, checkpoint))
            histories_by_dataset[run.dataset_title][run.name] = checkpoint.history

    with destination:
        for dataset_title, histories in histories_by_dataset.items():
            destination.write(plot_paths[dataset_title], plot_curves(histories))
        destination.write("study.csv", format_csv(rows, list(rows[0])))
        destination.write("study.md", _format_markdown_table(rows).encode())
    return output_store.get_uri("study.md")


def _iter_runs(settings: StudySettings, crop_variants: Variants) -> Iterator[StudyRun]:
    for location in settings.crops:
        yield from _iter_dataset_runs(location, crop_variants, settings.group_pattern, direction_classes=False)
    if settings.polygons:
        yield from _iter_dataset_runs(settings.polygons, BASE_VARIANTS, settings.group_pattern, direction_classes=True)


def _iter_dataset_runs(
    location: str, variants: Variants, group_pattern: str | None, *, direction_classes: bool
) -> Iterator[StudyRun]:
    """Yield one run per entry of `variants` on the data at `location`. `group_pattern` is used only if it matches."""
    _, dataset_name = split_location(location.rstrip("/"))
    dataset_title = f"{dataset_name}, {5 if direction_classes else 2} classes"
    dataset_values = {
        "data": location,
        "group_pattern": group_pattern if group_pattern and _matches_any_file(group_pattern, location) else None,
        "direction_classes": direction_classes,
    }
    for name, values in variants.items():
        yield StudyRun(dataset_title, name, values | dataset_values)


def _matches_any_file(pattern: str, location: str) -> bool:
    store = open_store(location)
    return any(re.search(pattern, store.get_uri(file.path)) for file in store.list_files())


def _summarize_run(run: StudyRun, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the table row of `run`, whose final state is `checkpoint`."""
    first_epoch, last_epoch, best_epoch = checkpoint.history[0], checkpoint.history[-1], checkpoint.best_epoch
    test_confusion = np.array(best_epoch["test_confusion"])
    generalization_gap = last_epoch["training_accuracy"] - last_epoch["validation_accuracy"]
    return {
        "Data": run.dataset_title,
        "Run": run.name,
        "First epoch": f"{first_epoch['validation_accuracy']:.1%}",
        "Best": f"{best_epoch['validation_accuracy']:.1%}",
        "At epoch": best_epoch["epoch"],
        "Gap, points": f"{100 * generalization_gap:+.1f}",
        "Test": f"{test_confusion.trace() / test_confusion.sum():.1%}",
        "Test samples": int(test_confusion.sum()),
    }


def _format_markdown_table(rows: list[dict[str, Any]]) -> str:
    header = list(rows[0])
    lines = [header, ["---"] * len(header), *([str(value) for value in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _slugify_title(title: str) -> str:
    """Return `title` as a file name. Runs resume from directories with these names."""
    return "-".join(title.lower().replace(",", "").split())
