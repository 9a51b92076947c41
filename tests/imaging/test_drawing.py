import numpy as np

from cracksys.imaging.drawing import BOX_COLOR, OUTLINE_COLOR, draw_cracks

CRACK = {
    "outline": "POLYGON ((60 100, 140 100, 140 110, 60 110, 60 100))",
    "score": 0.9,
    "x_min": 50,
    "y_min": 80,
    "x_max": 150,
    "y_max": 130,
}


def test_draw_cracks_draws_box_and_outline_at_crack_coordinates():
    canvas = draw_cracks(np.zeros((200, 200, 3), np.uint8), [CRACK])
    assert tuple(canvas[129, 100]) == tuple(canvas[105, 149]) == BOX_COLOR
    np.testing.assert_allclose(canvas[110, 100], OUTLINE_COLOR, rtol=0.15)
    assert not canvas[130:].any()


def test_draw_cracks_leaves_input_unchanged():
    pixels = np.zeros((200, 200, 3), np.uint8)
    assert draw_cracks(pixels, [CRACK]).any()
    assert not pixels.any()
