import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

from benchmarks.support.browser import wait_until_idle
from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.imaging import encode_mask_png
from gbmcore.study.roles import Role
from tests.imaging.test_annotations import create_geojson

pytestmark = pytest.mark.slow


def test_the_page_asks_for_a_class_and_a_unit_and_imports_once(tmp_path, start_server, open_tab):
    study = create_study_with_images(tmp_path, {"A": 3})
    server = start_server(study, has_scheduler=False)
    page = open_tab(server, create_user_study(study, Role.COORDINATOR), "annotations")
    shapes = [("wall", shapely.box(0, 20, 128, 50)), ("cell", shapely.box(0, 60, 9, 70))]
    files = {
        "1.geojson": create_geojson(*shapes).encode(),
        "Results.csv": b" ,Label,Length\n1,2.tif,30\n",
        "unknown.png": encode_mask_png(np.zeros((96, 128), bool)),
    }
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files(
        [
            {"name": name, "mimeType": "application/octet-stream", "buffer": data}
            for name, data in files.items()
        ]
    )
    page.get_by_role("combobox", name="Who drew them?").fill("Dr Rossi")
    page.get_by_role("option", name="Dr Rossi").click()
    expect(page.get_by_text("Cannot be imported: 3")).to_be_visible()
    page.get_by_text("pixels", exact=True).click()
    expect(page.get_by_text("To import: 1")).to_be_visible()
    page.get_by_role("combobox", name="Which is the membrane?").click()
    page.get_by_role("option", name="wall").click()
    expect(page.get_by_text("To import: 2")).to_be_visible()
    assert fetch_rows(study, "FROM masks WHERE author IS NOT NULL") == []
    page.locator(".stButton").get_by_role("button", name="Import", exact=True).dblclick()
    expect(page.get_by_text("Imported: 2. Not imported: 1.")).to_be_visible()
    assert fetch_rows(study, "SELECT author, membrane_px FROM mask_versions") == [("Dr Rossi", 30 * 128)]
    assert fetch_rows(study, "SELECT image_id, thickness_nm FROM sheet_readings") == [(2, 300)]
