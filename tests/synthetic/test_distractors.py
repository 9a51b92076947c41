import numpy as np

from cracksys.synthetic.distractors import add_distractor


def test_add_distractor_modifies_image_in_place_and_is_determined_by_seed():
    modified_count = 0
    for seed in range(100):
        first, repeated = np.full((2, 64, 64, 3), 160, np.float32)
        for image in (first, repeated):
            add_distractor(np.random.default_rng(seed), image)
        assert np.isfinite(first).all()
        assert np.array_equal(first, repeated)
        modified_count += bool((first != 160).any())
    assert modified_count >= 90  # A few distractors lie outside the image or have zero opacity.
