"""Saving, merging, importing and approving masks, on a server under a base URL path."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import SHAPE, create_band_mask
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    draw_stroke,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.imaging import encode_mask_png, read_segmentation
from gbmcore.study.annotation.masks import (
    list_versions,
    load_mask,
    save_mask,
)
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.roles import Role
from tests.browser.helpers import click_text

pytestmark = pytest.mark.slow


def test_concurrent_edits_of_one_mask_are_reported_and_can_be_merged(server, ann, bob, open_tab, image_id):
    save_mask(ann, image_id, create_band_mask(), base_id=None)
    pages = [
        wait_until_ready(open_tab(server, reader, f"draw?image={image_id}&step=Refine"))
        for reader in (ann, bob)
    ]
    expected = create_band_mask()
    for page, row in zip(pages, (300, 400), strict=True):
        press_keys(page, "b [ [ [ [ [ [")
        draw_stroke(page, (row, 100), (row, 200))
        wait_until_saved(page)
        expected[row, 100:201] = True
        click_text(page, "Save as a version")
    expect(page.get_by_text("ann saved this mask while you were drawing").first).to_be_visible()
    assert [version.author for version in list_versions(ann, image_id)] == ["ann", "ann"]
    click_text(page, "Add my changes to theirs")
    click_text(page, "Save as a version")
    assert np.array_equal(load_mask(ann, list_versions(ann, image_id)[0].mask_id).mask, expected)


def test_mask_with_holes_round_trips_in_both_formats_and_is_approved(server, ann, bob, open_tab, image_id):
    rows_px, cols_px = np.indices(SHAPE)
    radius = np.hypot(rows_px - 250, cols_px - 300)
    ring = (abs(radius - 120) < 15) | (radius < 20)
    page = open_tab(server, ann, f"draw?image={image_id}&step=Versions")
    name, content = "ring.png", encode_mask_png(ring)
    for kind in ("QuPath GeoJSON", "PNG"):
        click_text(page, "Start from…")
        page.locator("input[type=file]").set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": content}
        )
        click_text(page, "Import it as a new version")
        with page.expect_download() as download:
            page.get_by_text(f"Download as {kind}").click()
        name, content = download.value.suggested_filename, download.value.path().read_bytes()
        assert np.array_equal(read_segmentation(content, SHAPE).mask, ring)
    click_text(open_tab(server, bob, f"draw?image={image_id}"), "Approve")
    assert [(version.origin, version.approval) for version in list_versions(ann, image_id)] == [
        ("imported", "approved"),
        ("imported", "unchecked"),
    ]


def test_an_image_with_no_membrane_is_finished_and_leads_to_the_next(
    server, study, open_tab, image_id, add_image
):
    reader = create_user_study(study, Role.PATHOLOGIST, name="flo")
    next_id = add_image()
    set_core(study, [image_id, next_id], core=True)
    page = open_tab(server, reader, f"draw?image={image_id}")
    click_text(page, "Start from…")
    click_text(page, "This image shows no membrane")
    [version] = list_versions(reader, image_id)
    assert not load_mask(reader, version.mask_id).mask.any()
    click_text(page, "Next image")
    expect(page).to_have_url(re.compile(f"image={next_id}"))
