"""Augmentation keeps each sample's label valid."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cracksys.labels.label_map import classify_direction
from cracksys.training.augmentation import rotate_and_flip, sample_uncropped_transform
from tests.support.images import encode_image, make_clean_jpeg
from tests.support.s3_servers import upload_files


@given(st.integers(0, 999), st.integers(20, 300), st.integers(20, 300), st.floats(-45, 45))
def test_sample_uncropped_transform_keeps_all_corners_in_frame(seed, width, height, degrees):
    rng = np.random.default_rng(seed)
    orientation = rotate_and_flip(rng, degrees + 90 * (seed % 2))
    transform = sample_uncropped_transform(rng, orientation, (height, width), 64, 1)
    corners = np.array([(x - 0.5, y - 0.5, 1) for x in (0, width) for y in (0, height)]) @ transform.T
    assert corners.min() >= -0.501
    assert corners.max() <= 63.501


def test_build_batch_rotates_direction_label_with_image(tmp_path, make_plan):
    files = {}
    for index in range(4):
        pixels = np.full((128, 128), 170 + index, np.uint8)
        pixels[60:66] = 0
        files[f"horizontal/{index}.png"] = encode_image(pixels, "PNG")
        files[f"vertical/{index}.png"] = encode_image(pixels.T, "PNG")
        files[f"none/{index}.jpg"] = make_clean_jpeg(index, 64, 64)
    plan = make_plan(upload_files(tmp_path, files), arch="cifar")
    sample_index = np.flatnonzero(plan.samples.class_indices == plan.card.classes.index("horizontal"))[0]

    batch = plan.create_batch_builder().build_batch(np.full(40, sample_index), [(seed,) for seed in range(40)])

    directions = [classify_direction(pixels[..., 0] < 110) for pixels in batch["pixels"]]
    assert directions == [plan.card.classes[label] for label in batch["label"]]
    assert set(directions) == {"horizontal", "vertical"}
