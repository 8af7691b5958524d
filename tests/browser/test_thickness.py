from zipfile import ZipFile

import pytest

from benchmarks.support.browser import wait_until_idle
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.study.roles import Role
from tests.study.biopsies import create_thickness_study

pytestmark = pytest.mark.slow


def test_the_pi_sees_a_patients_axis_and_downloads_every_pdf(tmp_path, start_server, open_tab):
    study = create_thickness_study(tmp_path)
    page = open_tab(start_server(study, has_scheduler=False), create_user_study(study, Role.PI), "thickness")
    page.get_by_text("Borderline (provisional): the direct mean").wait_for()
    page.get_by_role("tab", name="Images").click()
    page.get_by_text("Thickness along each loop").wait_for()
    page.get_by_role("tab", name="PDF reports").click()
    wait_until_idle(page)
    page.get_by_role("button", name="Prepare all PDFs").dblclick(delay=100)
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all PDFs").click()
    with ZipFile(download.value.path()) as archive:
        assert archive.namelist() == ["gbm-A.pdf", "gbm-B.pdf"]
    assert fetch_rows(study, "SELECT count(*) FROM audit WHERE action = 'export PDF'") == [(2,)]
