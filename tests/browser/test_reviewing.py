import random

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import (
    add_excluded_band,
    create_band_study,
    get_best_measurement,
    submit_verdicts,
)
from benchmarks.support.browser import click_menu_page, create_session_cookie, wait_until_idle
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study, expire_sessions
from benchmarks.support.viewer import (
    draw_stroke,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.annotation.drafts import save_version, start_from_prediction
from gbmcore.study.annotation.masks import load_mask
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review.outcomes import REJECT_REASONS, WHOLE_IMAGE
from gbmcore.study.review.rounds import close_round
from gbmcore.study.review.verdicts import open_review
from gbmcore.study.roles import Role
from gbmcore.study.settings import change_settings
from tests.servers import ForkedServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = create_band_study(tmp_path_factory.mktemp("review"), "ABCDEFGH")
    hold_out_patients(study, ["H"])
    add_excluded_band(study, refusal="The model is too unsure.")  # image 9
    return study


@pytest.fixture(scope="module")
def server(study):
    with ForkedServer(study.folder, has_scheduler=False) as running:
        yield running


def fetch_verdicts(study, image_id):
    return fetch_rows(
        study, "SELECT patch, verdict, reason FROM verdicts WHERE image_id = ? ORDER BY verdict_id", image_id
    )


def test_200_fast_key_presses_are_each_stored_once_despite_a_lost_response(server, ann, open_tab):
    page = wait_until_ready(open_tab(server, ann, "review?image=1"))
    routed_urls = []

    def drop_second_response(route):
        response = route.fetch()
        routed_urls.append(response.url)
        route.abort() if len(routed_urls) == 2 else route.fulfill(response=response)

    page.route("**/edits", drop_second_response, times=3)
    keys = random.Random(0).choices("a12345", k=200)
    for index, key in enumerate(keys):
        if index >= 3:  # all three patches are decided, so one has to be chosen again
            page.keyboard.press("ArrowLeft")
        page.keyboard.press(key)
        page.wait_for_timeout(20)
    wait_until_saved(page)
    expected = [("accept", None) if key == "a" else ("reject", REJECT_REASONS[int(key) - 1]) for key in keys]
    assert [row[1:] for row in fetch_verdicts(ann, 1)] == expected
    assert len(routed_urls) == 3


def test_nothing_is_lost_offline_nor_by_a_reload_an_expired_sign_in_or_a_restart(
    server, study, ann, open_tab
):
    page = wait_until_ready(open_tab(server, ann, "review?image=2"))
    error_notice = page.locator(".trouble")

    page.context.set_offline(True)
    press_keys(page, "a")
    expect(error_notice).to_contain_text("cannot be reached")
    for _ in range(3):  # retries
        page.wait_for_event("requestfailed", lambda request: request.url.endswith("/edits"))
    expect(page.locator(".save-state")).to_contain_text("Not saved")
    assert fetch_verdicts(ann, 2) == []
    page.context.set_offline(False)
    wait_until_saved(page)
    assert len(fetch_verdicts(ann, 2)) == 1

    page.route("**/edits", lambda route: route.abort())
    press_keys(page, "3")
    page.reload()
    expect(wait_until_ready(page).locator(".panel")).to_contain_text("1 undecided · 1 rejected")
    assert len(fetch_verdicts(ann, 2)) == 1
    page.unroute("**/edits")
    wait_until_saved(page)

    expire_sessions(study)
    press_keys(page, "a")
    expect(error_notice).to_contain_text("sign-in has expired")
    for user_study in (create_user_study(study, Role.PATHOLOGIST, name="bob"), ann):
        assert len(fetch_verdicts(ann, 2)) == 2
        name, value = create_session_cookie(user_study)
        with page.expect_response("**/edits"):
            page.context.add_cookies([{"name": name, "value": value, "url": server.url}])
    wait_until_saved(page)

    server.stop()
    press_keys(page, "z")
    expect(error_notice).to_contain_text("cannot be reached")
    server.start()
    wait_until_saved(page)
    assert fetch_verdicts(ann, 2) == [
        (0, "accept", None),
        (1, "reject", "too thick"),
        (2, "accept", None),
        (2, "clear", None),
    ]
    assert fetch_rows(study, "SELECT DISTINCT reader FROM verdicts WHERE image_id = 2") == [("ann",)]


def test_a_patch_is_fixed_in_place_and_the_keyboard_finishes_the_image(server, ann, open_tab):
    page = wait_until_ready(open_tab(server, ann, "review?image=3"))
    assert (
        page.locator(".viewer").bounding_box()["y"] + page.locator(".viewer").bounding_box()["height"] <= 768
    )
    assert page.locator(".panel").evaluate("panel => panel.scrollHeight <= panel.clientHeight")
    press_keys(page, "b [ [ [ [ [ [")
    draw_stroke(page, (200, 20), (200, 60))
    wait_until_saved(page)
    assert open_review(ann, 3).verdicts[0].verdict == "clear"  # kept, but not yet accepted

    wait_until_ready(page.reload() and page)
    press_keys(page, "a")
    page.mouse.click(*map_to_screen(page, (400, 400))[0], button="right")
    press_keys(page, "Shift+A")
    wait_until_saved(page)
    review = open_review(ann, 3)
    assert {patch: (verdict.verdict, verdict.reason) for patch, verdict in review.verdicts.items()} == {
        0: ("fix", None),
        1: ("accept", None),
        2: ("accept", None),
        4: ("reject", "missed membrane"),
    }
    fixed = review.mask[:256, :256].copy()
    fixed[200, 20:61] = True
    assert np.array_equal(review.verdicts[0].fix, fixed)

    press_keys(page, "Enter")
    expect(page.locator(".viewer")).not_to_have_attribute("data-task", "rounds/0/review/3")
    press_keys(wait_until_ready(page), "?")
    expect(page.locator(".help")).to_contain_text("Accept every undecided patch")


def test_enter_opens_the_next_image_for_a_reader_who_came_by_the_menu(server, ann, open_tab):
    page = open_tab(server, ann, "queue")
    click_menu_page(page, "review")
    first = wait_until_ready(page).locator(".viewer").get_attribute("data-task")
    press_keys(page, "M Enter")  # after any other key, the browser counts the link as chosen by keyboard
    expect(page.locator(".viewer:not(.busy)")).not_to_have_attribute("data-task", first)


def test_a_held_out_prediction_is_shown_only_once_the_reader_agrees(server, ann, open_tab):
    page = open_tab(server, ann, "review?image=8")
    consent_button = page.get_by_role("button", name="Show held-out predictions")
    consent_button.wait_for()
    assert not is_unblinded(ann, 8)
    consent_button.click()
    press_keys(wait_until_ready(page), "a")
    wait_until_saved(page)
    assert fetch_verdicts(ann, 8) == [(WHOLE_IMAGE, "accept", None)]


def test_an_extra_key_a_stray_stroke_or_a_double_click_changes_no_verdict(server, ann, open_tab):
    page = wait_until_ready(open_tab(server, ann, "review?image=5"))
    page.get_by_role("button", name="✓ Accept").dblclick()
    expect(page.locator(".panel")).to_contain_text("2 undecided")
    press_keys(page, "r r a b")
    draw_stroke(page, (200, 400), (200, 402))
    press_keys(page, "Shift+A Escape")
    page.mouse.dblclick(*map_to_screen(page, (200, 400))[0])
    wait_until_saved(page)
    expected = [(0, "accept", None), (1, "reject", "other"), (2, "reject", "other")]
    assert fetch_verdicts(ann, 5) == expected

    press_keys(page, "b")  # patch 1 is chosen: it takes paint, and stays rejected until it is accepted
    draw_stroke(page, (200, 400), (200, 402))
    press_keys(page, "Shift+A")
    wait_until_saved(page)
    assert fetch_verdicts(ann, 5) == [*expected, (1, "reject", "other")]
    press_keys(page, "ArrowLeft a")
    wait_until_saved(page)
    assert fetch_verdicts(ann, 5)[-1] == (1, "fix", None)


def test_prefetching_the_next_image_does_not_unblind_the_reader(server, study, open_tab):
    dan = create_user_study(study, Role.PATHOLOGIST, name="dan")
    page = wait_until_ready(open_tab(server, dan, "review?image=6"))
    page.wait_for_function(
        "performance.getEntriesByType('resource').filter(({ name }) => name.endsWith('/picture')).length > 1"
    )
    assert [image_id for image_id in range(1, 10) if is_unblinded(dan, image_id)] == [6]


def test_a_reader_restores_and_excludes_stretches_in_review_and_in_refine(server, study, ann, open_tab):
    page = wait_until_ready(open_tab(server, ann, "review?image=9"))
    notice = page.locator(".refusal")
    press_keys(page, "Shift+A")
    expect(notice).to_contain_text("The model is too unsure")
    page.get_by_role("button", name="Measure it anyway").click()
    expect(notice).to_be_hidden()
    press_keys(page, "z")
    expect(notice).to_be_visible()
    press_keys(page, "y k")
    draw_stroke(page, (20, 0), (20, 250), (240, 250), (240, 0))
    press_keys(page, "l")
    draw_stroke(page, (20, 700), (20, 767), (240, 767), (240, 700))
    wait_until_saved(page)
    wait_until_ready(page.reload() and page)
    expect(notice).to_be_hidden()
    catch_up(study)
    accepted = load_mask(study, get_best_measurement(study, 9)["mask_id"])
    assert (accepted.origin, accepted.refusal) == ("accepted", None)
    expected = [0, ExclusionReason.MESANGIUM_OR_DEPOSIT, 0, ExclusionReason.MESANGIUM]
    assert list(accepted.exclusions[115, [100, 400, 600, 740]]) == expected

    start_from_prediction(ann, 9)
    page = wait_until_ready(open_tab(server, ann, "draw?image=9&step=Refine"))
    press_keys(page, "k")
    page.mouse.click(*map_to_screen(page, (115, 100))[0])
    expect(page.locator(".refusal")).to_be_hidden()
    wait_until_saved(page)
    drawn = load_mask(ann, save_version(ann, 9))
    assert (drawn.refusal, *drawn.exclusions[115, [400, 600]]) == (None, 0, ExclusionReason.IMAGE_REFUSED)


def test_turning_fixing_off_under_an_open_viewer_blocks_no_verdict(server, study, ann, open_tab):
    page = wait_until_ready(open_tab(server, ann, "review?image=7"))
    press_keys(page, "b")
    draw_stroke(page, (200, 20), (200, 60))
    wait_until_saved(page)
    change_settings(study, fix_and_accept=False)
    try:
        press_keys(page, "a")
        expect(page.locator(".message")).to_contain_text("Fixing has been turned off")
        press_keys(page, "a r")
        wait_until_saved(page)
        assert fetch_verdicts(ann, 7)[-2:] == [(0, "accept", None), (1, "reject", "other")]
    finally:
        change_settings(study, fix_and_accept=True)


def test_two_readers_are_led_through_different_images(tmp_path, start_server, open_tab):
    study = create_band_study(tmp_path, "ABCDE")
    server = start_server(study, has_scheduler=False)
    ann, bob = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob"))

    def get_open_task(page):
        return wait_until_ready(page).locator(".viewer[data-task]").get_attribute("data-task")

    pages = [wait_until_ready(open_tab(server, reader, "review")) for reader in (ann, bob)]
    tasks = [get_open_task(page) for page in pages]
    for page in pages:
        with page.expect_response("**/edits"):
            press_keys(page, "Shift+A")
        with page.expect_response("**/review-claims"):
            press_keys(page, "Enter")
        wait_until_idle(page)
        tasks.append(get_open_task(page))
    assert len(set(tasks)) == 4
    pages[1].goto(pages[0].url)
    expect(pages[1].get_by_text("A colleague is reviewing")).to_be_visible()
    pages[1].get_by_role("button", name="Open another image").click()
    assert get_open_task(pages[1]) not in tasks[:3]


def test_a_disagreement_is_settled_and_a_closed_round_then_refuses_edits(tmp_path, start_server, open_tab):
    study = create_band_study(tmp_path, "A")
    change_settings(study, readers_per_image=2)
    ann, bob, cat = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob", "cat"))
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    submit_verdicts(bob, 1, accept=[0, 2], reject=[1])
    page = wait_until_ready(open_tab(start_server(study, has_scheduler=False), cat, "review?adjudicate=1"))
    expect(page.locator(".panel")).to_contain_text("rejected")
    press_keys(page, "a")
    wait_until_saved(page)
    assert fetch_rows(study, "SELECT patch, outcome FROM patch_outcomes ORDER BY patch") == [
        (patch, "accepted") for patch in range(3)
    ]

    close_round(study)
    before = fetch_verdicts(study, 1)
    press_keys(page, "ArrowLeft r")
    expect(page.locator(".trouble")).to_contain_text("Round 0 is closed")
    expect(page.locator(".save-state")).to_contain_text("Not saved")
    assert fetch_verdicts(study, 1) == before
