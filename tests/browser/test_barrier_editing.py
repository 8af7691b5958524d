"""Checking slits and deposits in the viewer."""

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.barrier_study import EDGE_ROW, SLITS, create_barrier_study
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    draw_stroke,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.imaging.barrier import DepositSite, WallFlag
from gbmcore.study.annotation import barrier, barrier_drafts
from gbmcore.study.annotation.barrier import BarrierFinding
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_edits_survive_an_outage_a_reload_and_a_colleagues_save(tmp_path, start_server, open_tab):
    study = create_barrier_study(tmp_path, "A")
    ann, bob = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob"))
    page = open_tab(start_server(study, has_scheduler=False), ann, "draw?image=1&step=Slits, deposits")
    page.get_by_role("button", name="Show the model's mask").click()
    wait_until_ready(page, "barriers/1")

    page.route("**/edits", lambda route: route.abort())
    added, moved, undone = (EDGE_ROW, 130), (EDGE_ROW, 245), (EDGE_ROW, 700)
    page.mouse.dblclick(*map_to_screen(page, added)[0])
    page.mouse.click(*map_to_screen(page, SLITS[0])[0])
    draw_stroke(page, SLITS[2], moved)
    page.mouse.click(*map_to_screen(page, undone)[0])
    press_keys(page, "Z U")
    draw_stroke(page, (115, 20), (115, 60))
    page.get_by_label("Site of the deposit").select_option(label="subendothelial")
    draw_stroke(page, (100, 500), (100, 560))
    press_keys(page, "D")
    page.mouse.click(*map_to_screen(page, (125, 250))[0])
    page.get_by_role("button", name="Save deposits").click()
    expect(page.get_by_text("have not reached the study")).to_be_visible()

    base = barrier.open_barrier(bob, 1).findings[BarrierFinding.SLITS].base
    change = barrier_drafts.BarrierChange(removed=[SLITS[-1]])
    barrier_drafts.change_barrier_draft(bob, 1, BarrierFinding.SLITS, [change], base)
    barrier.save_barrier(bob, 1, BarrierFinding.SLITS, base)
    page.reload()
    wait_until_ready(page, "barriers/1")
    page.unroute("**/edits")
    wait_until_saved(page)
    page.get_by_role("button", name="Save deposits").click()
    expect(page.get_by_text("bob saved these while you were editing.")).to_be_visible()
    page.get_by_role("button", name="Add my changes to theirs").click()
    page.get_by_role("button", name="Save slits").dblclick()
    expect(page.get_by_text("Checked by ann")).to_have_count(2)

    labels = barrier.load_effective_segmentation(study, 1).barrier
    expected_slits = sorted([added, moved, SLITS[1], *SLITS[3:-1]])
    assert labels.slits[np.argsort(labels.slits[:, 1])] == pytest.approx(np.array(expected_slits), abs=1.5)
    assert set(np.unique(labels.deposits)) == {0, DepositSite.SUBENDOTHELIAL}
    assert labels.deposits[100, 500:560].all()
    assert labels.select_flagged(WallFlag.SLITS_UNRESOLVED)[115, [40, 400]].tolist() == [True, False]
