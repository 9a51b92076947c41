import io

import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from cracksys.imaging.read import decode_image
from cracksys.inference.onnx_backend import OnnxBackend
from cracksys.inference.predictor import Predictor
from cracksys.inference.segmentation import compute_score_map
from cracksys.inference.torch_backend import TorchBackend
from cracksys.synthetic.scenes import draw_crack, generate_scene, simulate_camera
from cracksys.synthetic.textures import add_crack, generate_concrete, generate_crack_path
from tests.support.images import make_cracked_jpeg

SMALL_TILE_CELLS = 128
DETECTABLE_SIDE_PX = 200  # An image with a side this long has room for a crack that the model always finds.


class SmallTileOnnxBackend(OnnxBackend):
    tile_cells = SMALL_TILE_CELLS


class SmallTileTorchBackend(TorchBackend):
    tile_cells = SMALL_TILE_CELLS


@pytest.fixture(scope="module", params=["onnx", "torch"])
def backends(request, bundled_model):
    """A backend that scores `multi_tile_pixels` as one tile, and the same backend with small tiles."""
    if request.param == "onnx":
        return OnnxBackend(bundled_model, 0), SmallTileOnnxBackend(bundled_model, 0)
    return TorchBackend(bundled_model, "cpu"), SmallTileTorchBackend(bundled_model, "cpu")


@pytest.fixture(scope="module")
def multi_tile_pixels():
    return decode_image(make_cracked_jpeg(4, 1003, 701))


def test_compute_score_map_is_independent_of_tile_size(backends, multi_tile_pixels):
    single_tile_backend, small_tile_backend = backends
    pixels = single_tile_backend.to_device(multi_tile_pixels)
    expected_logits = compute_score_map(single_tile_backend, pixels)
    np.testing.assert_allclose(compute_score_map(small_tile_backend, pixels), expected_logits, atol=1e-3)


def test_predict_pixels_returns_one_crack_when_it_crosses_tiles(bundled_model, backends, multi_tile_pixels):
    _, small_tile_backend = backends
    (crack,) = Predictor(bundled_model, small_tile_backend).predict_pixels(multi_tile_pixels).cracks
    assert crack.x_max - crack.x_min > 2 * bundled_model.card.tile_geometry.cell_px * SMALL_TILE_CELLS


@given(st.integers(32, 400), st.integers(32, 400), st.integers(0, 99), st.sampled_from(["full", "half"]))
@example(399, 301, 0, "full")
@example(301, 399, 0, "half")
def test_predict_pixels_keeps_cracks_inside_image(bundled_model, predictor, width, height, seed, resolution):
    rng = np.random.default_rng(seed)
    image = generate_concrete(rng, 400, 400)
    for _ in range(3):
        add_crack(rng, image)
    # This crack runs from corner to corner of the crop, so it reaches all four edges.
    diagonal_length, heading = np.hypot(width, height), np.arctan2(height, width)
    draw_crack(image, generate_crack_path(rng, np.zeros(2), heading, int(1.2 * diagonal_length), 2), 5)
    pixels = image[:height, :width].clip(0, 255).astype(np.uint8)

    result = Predictor(bundled_model, predictor.backend, 0.2, resolution).predict_pixels(pixels)

    if min(width, height) >= DETECTABLE_SIDE_PX:
        assert result.cracks
    for crack in result.cracks or ():
        assert 0 <= crack.x_min < crack.x_max <= width
        assert 0 <= crack.y_min < crack.y_max <= height
        assert shapely.from_wkt(crack.outline).is_valid
        assert 0.2 <= crack.score <= result.max_score <= 1


@pytest.mark.parametrize("photo_size", [(1400, 900), (2400, 1000)], ids=["full resolution", "half resolution"])
@pytest.mark.parametrize("width_px", [1.5, 3.4, 5, 9, 17, 35])
def test_predict_file_measures_length_and_width_despite_blur_noise_and_jpeg(predictor, photo_size, width_px):
    pixels, (synthetic_crack,) = generate_scene(int(width_px * 10), *photo_size, (width_px,))
    data = simulate_camera(pixels, blur_px=1, noise_std=4, quality=75)
    (crack,) = predictor.predict_file(io.BytesIO(data)).cracks
    assert crack.length_px == pytest.approx(shapely.LineString(synthetic_crack.centerline).length, rel=0.1)
    assert crack.width_is_upper_bound == (width_px < 3)
    assert crack.width_px == pytest.approx(max(3, width_px), abs=max(1, 0.15 * width_px))
    assert crack.max_width_px >= crack.width_px


def test_predict_file_returns_two_thin_outlines_for_parallel_diagonal_cracks(predictor):
    rng = np.random.default_rng(3)
    image = generate_concrete(rng, 1800, 1800)
    centerline = generate_crack_path(rng, np.array([300, 1500]), -np.pi / 4, 1500, 2)
    for offset_px in (0, 60):
        draw_crack(image, centerline + offset_px, 4)
    cracks = predictor.predict_file(io.BytesIO(simulate_camera(image.clip(0, 255).astype(np.uint8)))).cracks
    assert len(cracks) == 2
    for crack in cracks:
        assert crack.direction_deg == pytest.approx(45, abs=10)
        assert shapely.from_wkt(crack.outline).area < 12 * crack.length_px
