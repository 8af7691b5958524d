"""Caliper readings: blinding, confirmation and sampling sites."""

import numpy as np
import pytest

from benchmarks.support.band_study import copy_study, create_band_mask, sign_in_reader
from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.imaging import PixelSize
from gbmcore.morphometry.sites import sample_sites
from gbmcore.study.annotation import calipers
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.review.assignments import assign_images
from gbmcore.study.roles import Role
from tests.errors import raises_code

# Sides of 3-4-5 triangles: 5, 10 and 15 px.
LINES = {str(n): ((10.0, 10.0), (10.0 + 3 * n, 10.0 + 4 * n)) for n in (1, 2, 3)}


@pytest.fixture(scope="module")
def caliper_template(tmp_path_factory):
    study = create_study_with_images(tmp_path_factory.mktemp("calipers"), {"A": 2})
    for name in ("ann", "bob"):
        create_user_study(study, Role.PATHOLOGIST, name=name)
    return study


@pytest.fixture
def study(caliper_template, tmp_path):
    return copy_study(caliper_template, tmp_path)


@pytest.fixture
def ann(study):
    return sign_in_reader(study, "ann")


@pytest.fixture
def bob(study):
    return sign_in_reader(study, "bob")


def record_reading(reader, image_id=1):
    calipers.record_lines(reader, image_id, LINES)
    calipers.finish_reading(reader, image_id)


def fetch_values(study, columns):
    return fetch_rows(study, f"SELECT DISTINCT {columns} FROM caliper_values ORDER BY ALL")


@pytest.mark.slow
def test_only_finished_readings_count_and_a_corrected_scale_corrects_them(study, ann):
    calipers.record_lines(ann, 1, LINES)
    assert fetch_values(study, "thickness_nm") == []
    calipers.finish_reading(ann, 1)
    assert fetch_values(study, "thickness_nm") == [(50,), (100,), (150,)]
    set_scale(study, [1], PixelSize(4.0), override=True)
    assert fetch_values(study, "thickness_nm") == [(20,), (40,), (60,)]


def test_a_reading_is_unblinded_only_by_what_was_seen_before_its_last_line(study, ann):
    record_unblinding(ann, [2], "thickness")
    record_reading(ann, 1)
    record_reading(ann, 2)
    record_unblinding(ann, [1], "thickness")
    assert fetch_values(study, "image_id, blind") == [(1, True), (2, False)]
    calipers.finish_reading(ann, 1, finished=False)
    record_reading(ann, 1)
    assert fetch_values(study, "blind") == [(False,)]


def test_finished_reading_rejects_edits_and_reopening_clears_its_confirmation(study, ann, bob):
    record_reading(ann)
    with raises_code("reading_not_confirmable"):
        calipers.confirm_reading(ann, 1, "ann")
    with raises_code("lines_changed"):
        calipers.confirm_reading(bob, 1, "ann", seen={"1": LINES["1"]})
    calipers.confirm_reading(bob, 1, "ann", seen=calipers.get_lines_to_confirm(bob, 1, "ann"))
    assert fetch_values(study, "confirmed_by") == [("bob",)]
    with raises_code("reading_finished"):
        calipers.record_lines(ann, 1, {"1": None})
    calipers.finish_reading(ann, 1, finished=False)
    record_reading(ann)
    record_reading(bob)
    assert fetch_values(study, "reader, blind, confirmed_by") == [("ann", True, None), ("bob", False, None)]


def test_an_assigned_second_reader_is_kept_blind_to_the_first(study, ann, bob):
    record_reading(ann)
    assert calipers.get_caliper_queue(bob).note.tolist() == ["to confirm", "to measure"]
    assign_images(study, [1, 2], ["bob"], "calipers")
    assert calipers.get_caliper_queue(ann).image_id.tolist() == [1]
    opened = calipers.open_reading(bob, 1)
    assert (opened.lines, opened.to_confirm) == ({}, None)
    with raises_code("reading_not_confirmable"):
        calipers.get_lines_to_confirm(bob, 1, "ann")


@pytest.mark.parametrize("line", [((0, 0), (0, 0)), ((0, 0), (96, 0)), ((0, 0), (np.nan, 5))])
def test_zero_length_or_out_of_bounds_line_is_rejected(ann, line):
    with raises_code("invalid_caliper_line"):
        calipers.record_lines(ann, 1, {"1": line})


def test_too_few_lines_cannot_be_finished(ann):
    calipers.record_lines(ann, 1, {"1": LINES["1"]})
    with raises_code("too_few_lines", match="at least 3"):
        calipers.finish_reading(ann, 1)


def test_sites_lie_on_the_membrane_and_are_independent_of_its_width():
    thin, thick = (
        sample_sites(create_band_mask(px, top=105), PixelSize(10), count=15, seed=1) for px in (12, 40)
    )
    assert thin == thick
    assert len(set(thin)) == 15
    assert all(abs(site.row - 111) < site.radius_px for site in thin)
    assert thin != sample_sites(create_band_mask(12, top=105), PixelSize(10), count=15, seed=2)


def test_an_image_with_nothing_to_measure_leaves_the_queue_and_gives_no_value(ann):
    calipers.finish_reading(ann, 1)
    assert calipers.get_caliper_queue(ann).set_index("image_id").done[1]
    assert fetch_rows(ann, "FROM caliper_values") == []
