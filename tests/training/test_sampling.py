"""Splits, epoch sampling, and the division of batches between workers."""

import re
from collections import defaultdict

import numpy as np
import pytest

from cracksys.errors import UsageError
from cracksys.labels.types import Annotation, AnnotationType, LabeledImage
from cracksys.training.batch_specs import get_eval_batch_specs, get_training_batch_specs
from cracksys.training.sample_table import compute_fingerprint
from cracksys.training.splits import Split
from tests.support.images import make_clean_jpeg, make_cracked_jpeg, make_crop_files
from tests.support.s3_servers import upload_files


@pytest.fixture(scope="module")
def grouped_plan(tmp_path_factory, make_plan):
    """20 source photos with 5 clean crops each. 10 also have a cracked crop, and a copy of it outside the pattern."""
    files = {f"no_crack/p{index // 5}_{index}.jpg": make_clean_jpeg(index, 64, 64) for index in range(100)}
    for index in range(10):
        files[f"crack/p{index}_x.jpg"] = files[f"crack/copy{index}.jpg"] = make_cracked_jpeg(index, 64, 64)
    data = upload_files(tmp_path_factory.mktemp("grouped"), files)
    return make_plan(data, group_pattern=r"/p(\d+)_\w+\.jpg", batch_size=100, epoch_size=400)


def test_build_sample_table_keeps_source_photo_and_copies_in_one_split(grouped_plan):
    samples = grouped_plan.samples
    splits_by_photo = defaultdict(set)
    for image_index, split in zip(samples.image_indices, samples.splits, strict=True):
        photo_number = re.search(r"/(?:p|copy)(\d+)[^/]*$", samples.images[image_index].location)[1]
        splits_by_photo[photo_number].add(split)
    assert [len(splits) for splits in splits_by_photo.values()] == [1] * 20


def test_build_sample_table_holds_out_validation_share(grouped_plan):
    assert (grouped_plan.samples.splits == Split.VALIDATION).mean() == pytest.approx(0.2, abs=0.03)


def test_build_sample_table_raises_when_validation_split_is_empty(tmp_path, make_plan):
    with pytest.raises(UsageError, match="validation split is empty: found 2 groups"):
        make_plan(upload_files(tmp_path, make_crop_files(1)))


def test_assign_groups_raises_when_pattern_matches_no_image(crop_directory, make_plan):
    with pytest.raises(UsageError, match="matches no image"):
        make_plan(crop_directory, group_pattern="bridge-(x+)")


def test_compute_fingerprint_equals_format_version_1():
    """The expected value was computed by cracksys 0.1.0, for images with 0, 1 and 2 annotations."""
    outline = Annotation(AnnotationType.OUTLINE, ((0.0, 0.5), (0.25, 1.0), (1.0, 0.125)), "it's")
    images = [
        LabeledImage("a", "crack"),
        LabeledImage("b", annotations=(outline,)),
        LabeledImage("c", annotations=(outline, Annotation.from_box(0.0, 0.0, 0.5, 0.5))),
    ]
    class_indices = np.array([1, 1, 1])
    splits = np.array([Split.VALIDATION, Split.TRAIN, Split.TRAIN])
    assert compute_fingerprint(images, ["00", "11", "22"], class_indices, splits) == "4109bf148513f15b"


def test_get_epoch_indices_draws_only_training_samples(grouped_plan):
    assert (grouped_plan.samples.splits[grouped_plan.get_epoch_indices(0)] == Split.TRAIN).all()


def test_get_epoch_indices_draws_clean_fraction_of_task(grouped_plan):
    class_indices = grouped_plan.samples.class_indices[grouped_plan.get_epoch_indices(0)]
    assert (class_indices == 0).mean() == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("worker_count", [1, 3, 30])
def test_get_eval_batch_specs_covers_each_sample_once(grouped_plan, worker_count):
    sample_indices = [
        index
        for rank in range(worker_count)
        for spec in get_eval_batch_specs(grouped_plan, Split.VALIDATION, rank, worker_count)
        for index in spec.sample_indices
    ]
    assert sample_indices == grouped_plan.samples.get_split_indices(Split.VALIDATION).tolist()


def test_get_training_batch_specs_gives_same_samples_and_seeds_for_any_worker_count(grouped_plan):
    whole_batch = get_training_batch_specs(grouped_plan, 1, 0, 1)[2]
    parts = [get_training_batch_specs(grouped_plan, 1, rank, 3)[2] for rank in range(3)]
    assert [index for part in parts for index in part.sample_indices] == whole_batch.sample_indices.tolist()
    assert [seed for part in parts for seed in part.seeds] == whole_batch.seeds
