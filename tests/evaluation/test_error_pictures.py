import numpy as np
import shapely

from cracksys.evaluation.error_pictures import (
    CLOSE_UP_PX,
    LABEL_COLOR,
    MAX_PICTURES_PER_TYPE,
    draw_close_up,
    select_worst_errors,
)
from cracksys.evaluation.matching import CrackMatching, LabeledCrack, ReportedCrack
from cracksys.evaluation.metrics import ImageEvaluation
from cracksys.imaging.drawing import OUTLINE_COLOR
from cracksys.inference.results import Crack
from cracksys.labels.label_map import FIRST_CRACK, DecodedImage
from cracksys.labels.types import LabeledImage


def build_crack(score):
    return Crack(900, 98, 1100, 104, shapely.box(900, 98, 1100, 104).wkt, score, "crack")


def test_select_worst_errors_returns_highest_scores_and_longest_misses_up_to_limit():
    false_rows = [ReportedCrack(build_crack(index / 100), False, (0, 0)) for index in range(30)]
    rows = (*false_rows, ReportedCrack(build_crack(0.99), True, (0, 0)))
    labeled = (LabeledCrack(100, 0, (), (0, 0)), LabeledCrack(300, 0, (), (0, 0)), LabeledCrack(900, 0.9, (), (0, 0)))
    evaluation = ImageEvaluation(matching=CrackMatching(rows, labeled, locates_cracks=True))
    errors = select_worst_errors([LabeledImage("a.jpg")], [evaluation])
    assert len(errors) == MAX_PICTURES_PER_TYPE + 2
    names = ("false-01.png", "false-20.png", "missed-01.png", "missed-02.png")
    assert [errors[name].severity for name in names] == [0.29, 0.1, 300, 100]


def test_draw_close_up_draws_contours_without_covering_crack():
    pixels, label_map = np.full((900, 1200, 3), 128, np.uint8), np.zeros((900, 1200), np.uint8)
    pixels[100:102, 900:1100], label_map[100:102, 900:1100] = 0, FIRST_CRACK
    picture = draw_close_up(DecodedImage(pixels, label_map), [build_crack(0.9)], focus=(1000, 100))
    original, annotated = picture[:, :CLOSE_UP_PX], picture[:, -CLOSE_UP_PX:]
    assert np.array_equal(original, pixels[:CLOSE_UP_PX, -CLOSE_UP_PX:])
    assert np.array_equal(annotated[95:107, -300:-100], original[95:107, -300:-100])
    assert (tuple(annotated[92, -200]), tuple(annotated[84, -200])) == (LABEL_COLOR, OUTLINE_COLOR)
