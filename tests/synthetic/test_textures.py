import cv2
import numpy as np
import pytest

from cracksys.synthetic.textures import add_crack


@pytest.mark.parametrize("seed", range(5))
def test_add_crack_returns_mask_of_pixels_darker_than_their_surroundings(seed):
    image = np.full((128, 128, 3), 160, np.float32)
    mask = add_crack(np.random.default_rng(seed), image)
    # The contrast is local, because efflorescence can make a crack's surroundings brighter than the background.
    contrast = cv2.morphologyEx(image[..., 1], cv2.MORPH_BLACKHAT, np.ones((31, 31), np.uint8))
    assert contrast[mask].mean() > 3 * contrast[~mask].mean()
