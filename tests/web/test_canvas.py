import numpy as np
import pytest

from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.users import create_user_study
from gbmcore.study.annotation.masks import open_drawing
from gbmcore.study.roles import Role
from gbmcore.web.canvas.outlines import OutlineEdit, Tool, replay_outline
from gbmcore.web.canvas.shapes import convert_to_shape
from gbmcore.web.canvas.sketch import CanvasReport, Sketch
from gbmcore.web.viewer.tasks import Batch

IDENTITY_TRANSFORM = {"scaleX": 1, "scaleY": 1, "flipX": False, "flipY": False, "angle": 0, "strokeWidth": 2}


def create_rectangle(left, top, right, bottom, tool=Tool.ADD, /, **overrides):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    position = {"left": (left + right) / 2, "top": (top + bottom) / 2}
    points = [{"x": x, "y": y} for x, y in corners]
    return IDENTITY_TRANSFORM | position | {"points": points, "stroke": tool.value, "fill": "x"} | overrides


def rasterize_object(item, scale):
    return convert_to_shape(item, np.array([scale, scale])).rasterize((96, 128))


@pytest.mark.parametrize(
    ("overrides", "rows", "cols"),
    [
        ({}, (20, 40), (20, 60)),
        ({"left": 25}, (20, 40), (30, 70)),
        ({"scaleY": 2}, (10, 50), (20, 60)),
        ({"angle": 90}, (10, 50), (30, 50)),
        ({"left": 64}, (20, 40), (108, 128)),
    ],
)
def test_a_polygon_covers_its_exact_area_at_full_resolution_wherever_it_is_moved(overrides, rows, cols):
    expected = np.zeros((96, 128), bool)
    expected[slice(*rows), slice(*cols)] = True
    assert np.array_equal(rasterize_object(create_rectangle(10, 10, 30, 20, **overrides), 2), expected)


def test_a_stroke_has_its_own_width():
    path = [["M", 10, 20], ["Q", 10, 20, 30, 20], ["L", 50, 20]]
    line = IDENTITY_TRANSFORM | {"path": path, "left": 30, "top": 20, "stroke": Tool.ADD.value, "fill": None}
    assert np.flatnonzero(rasterize_object(line | {"strokeWidth": 5}, 2)[:, 60]).tolist() == list(
        range(35, 45)
    )


def test_a_shape_off_the_image_covers_nothing():
    assert not rasterize_object(create_rectangle(100, 100, 120, 120), 2).any()


@pytest.fixture
def ann(tmp_path):
    return create_user_study(create_study_with_images(tmp_path, {"A": 1}), Role.PATHOLOGIST)


@pytest.fixture
def sketch(ann):
    return Sketch(ann, open_drawing(ann, 1), (128, 96))


def reopen_polygon(polygon):
    path = [["L" if index else "M", point["x"], point["y"]] for index, point in enumerate(polygon["points"])]
    return {key: value for key, value in polygon.items() if key != "points"} | {"path": path}


def measure_draft_area(sketch, objects, *, stream="first", removal_count=0, number=0):
    sketch.save_objects(objects, CanvasReport(stream, number, removal_count))
    return open_drawing(sketch.study, 1).mask.sum()


FIRST, SECOND, THIRD = (create_rectangle(left, 0, left + 10, 10) for left in (0, 20, 40))
HOLE = create_rectangle(2, 2, 4, 4, Tool.REMOVE)


@pytest.mark.slow
def test_undo_removes_a_shape_but_clearing_or_remounting_the_canvas_does_not(sketch):
    assert measure_draft_area(sketch, [FIRST, HOLE]) == 96
    assert measure_draft_area(sketch, [FIRST], removal_count=1) == 100
    for objects, expected_px in [([FIRST, SECOND], 200), ([], 200), ([HOLE], 196), ([THIRD], 296)]:
        assert measure_draft_area(sketch, objects, removal_count=1) == expected_px


def test_canvas_reset_keeps_a_single_shape_and_undo_removes_several(sketch):
    assert measure_draft_area(sketch, [FIRST]) == 100
    assert measure_draft_area(sketch, [], stream="second") == 100
    assert measure_draft_area(sketch, [SECOND, THIRD], stream="second") == 300
    assert measure_draft_area(sketch, [], stream="second", removal_count=2) == 100


@pytest.mark.slow
def test_an_open_polygon_counts_and_keeps_its_order_after_the_canvas_deletes_it(sketch):
    assert measure_draft_area(sketch, [reopen_polygon(FIRST)]) == 100
    assert measure_draft_area(sketch, [HOLE]) == 96
    assert measure_draft_area(sketch, [HOLE, SECOND]) == 196
    assert measure_draft_area(sketch, [HOLE], removal_count=1) == 96
    assert measure_draft_area(sketch, [reopen_polygon(FIRST)], removal_count=2) == 100
    assert measure_draft_area(sketch, [], removal_count=5) == 0


@pytest.mark.slow
def test_a_replayed_journal_adds_only_what_the_canvas_did_not_deliver(ann, sketch):
    measure_draft_area(sketch, [FIRST], number=1)
    measure_draft_area(sketch, [], number=1, removal_count=1)
    edits = [
        OutlineEdit(
            number=number,
            tool=Tool.ADD,
            corners=[(point["x"], point["y"]) for point in polygon["points"]],
            width_px=None,
        )
        for number, polygon in [(1, FIRST), (2, SECOND)]
    ]
    replay_outline(ann, Batch(owner="", stream="first", base=None, edits=edits), 1)
    mask = open_drawing(ann, 1).mask
    assert mask.sum() == mask[:10, 20:30].sum() == 100
    # The open canvas can subtract from the replayed shape.
    assert measure_draft_area(sketch, [create_rectangle(22, 2, 24, 4, Tool.REMOVE)], removal_count=1) == 96
