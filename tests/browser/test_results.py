"""The PI's pages in Chromium. `benchmarks.pages` times how soon a change appears."""

import zipfile

import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import create_page
from benchmarks.support.cohorts import add_drawn_masks, add_readings, create_cohort_study
from benchmarks.support.users import create_user_study
from gbmcore.study.roles import Role
from tests.servers import ForkedServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return create_cohort_study(tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="module")
def server(cohort):
    with ForkedServer(cohort[0].folder) as running:
        yield running


def test_table_has_no_download_button_that_bypasses_the_audit_trail(cohort, server, open_tab):
    page = open_tab(server, create_user_study(cohort[0], Role.COORDINATOR), "audit")
    table = page.get_by_test_id("stDataFrame").first
    table.hover()
    expect(table.get_by_role("button", name="Search")).to_be_visible()
    expect(table.get_by_role("button", name="Download")).to_have_count(0)


def test_results_page_updates_live_and_its_export_opens_offline(tmp_path, cohort, server, open_tab, browser):
    study, medians = cohort
    page = open_tab(server, create_user_study(study, Role.PI))
    expect(page.get_by_role("heading", name="Live results")).to_be_visible()
    expect(page.get_by_text("This needs manual measurements")).to_be_visible()
    page.evaluate("window.neverReloaded = true")

    add_drawn_masks(study, {1: 300})
    add_readings(study, "ada", {image: nm + 20 for image, nm in medians.items()})
    expect(page.get_by_text("1 with a drawn mask")).to_be_visible()
    expect(page.get_by_test_id("stMetric").filter(has_text="Mean absolute error")).to_contain_text("20")
    assert page.evaluate("window.neverReloaded")

    page.get_by_role("link", name="Exports").click()
    page.get_by_role("button", name="Prepare the download").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download gbm-results.zip").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path / "export")
    assert (tmp_path / "export/manuscript/manuscript.docx").is_file()

    figures, requested = create_page(browser, offline=True), []
    figures.on("request", lambda request: requested.append(request.url))
    figures.goto(url := (tmp_path / "export/figures.html").as_uri())
    expect(figures.locator("#figure-0 .point")).to_have_count(len(medians))
    assert requested == [url]
    buttons = figures.locator("#figure-0 .modebar-btn").evaluate_all("all => all.map(b => b.dataset.title)")
    assert any("Download" in title for title in buttons)
    assert not any(word in title for title in buttons for word in ("Share", "Cloud"))
