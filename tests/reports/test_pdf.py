import io
import re
import zipfile

import cv2
import numpy as np
import pytest
from pypdf import PdfReader

from benchmarks.support.band_study import create_band_mask
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import Box, PixelSize
from gbmcore.reports.pdf.report import FAILURES_FILE_NAME, create_patient_pdf, create_pdf_zip
from gbmcore.study.cohort.images import add_micrograph, add_redaction, confirm_caption
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.jobs.scheduler import catch_up
from tests.errors import raises_code
from tests.study.biopsies import WOMAN, add_glomeruli, create_thickness_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_thickness_study(tmp_path_factory.mktemp("pdf"))


def read_pages(content):
    return PdfReader(io.BytesIO(content)).pages


def extract_text(page):
    return " ".join(page.extract_text().split())


def read_text(content):
    return " ".join(map(extract_text, read_pages(content)))


def read_images(content):
    return [embedded.image for page in read_pages(content) for embedded in page.images]


def test_pdf_contains_measurements_and_provenance_and_no_private_text(study):
    enrol_patients(study, Enrolment("A", hospital_number="H4711", notes="Rossi", diagnosis="Alport"))
    with study.transaction() as sql:
        sql.insert("sheet_readings", biopsy_id=1, reader="Dr Bo", thickness_nm=277)
    content = create_patient_pdf(study, "A")
    text = read_text(content)
    assert int(re.search(r"(\d+) nm · Borderline", text)[1]) == pytest.approx(300, rel=0.02)
    for words in ("Provisional", "Research use only", "Simulated", "215–395 nm", "Hand measurements 277 nm"):
        assert words in text
    assert not any(private in text for private in ("H4711", "Rossi", "Alport", ".tif"))
    assert "no pathologist has checked" in text
    assert len(read_images(content)) == 3
    assert fetch_rows(
        study, "SELECT DISTINCT action FROM audit WHERE patient_id = 'A' AND action LIKE 'export%'"
    ) == [("export PDF",)]


def test_pdf_explains_a_withheld_verdict_and_blanks_the_caption(study):
    confirm_caption(study, 4, Box(0, 512, 512, 768))
    catch_up(study)
    content = create_patient_pdf(study, "B")
    for words in ("Not classified", "Tissue recovered from paraffin", "Fewer than two labelled glomeruli"):
        assert words in read_text(content)
    image_data = np.asarray(read_images(content)[0])
    assert np.ptp(image_data[100:-100, -200:]) <= 4  # above the scale bar; JPEG, but the stain varies by 30


def test_a_large_biopsy_shows_six_overlays_and_a_second_biopsy_starts_a_page(study):
    add_glomeruli(study, "C", [30] * 10, **WOMAN)
    enrol_patients(study, Enrolment("C", biopsy="2"))
    catch_up(study)
    *first, second = map(extract_text, read_pages(create_patient_pdf(study, "C")))
    assert "6 of 10 micrographs" in " ".join(first)
    assert "Biopsy 2" in second
    assert "Not measured" in second


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        *((same, same) for same in ('<b>&amp; <img src="../x"/> =1+1', "Пациент-Łş-λ7", "患者あ김")),
        ("ሀ1", "[U+1200]1"),
    ],
)
def test_an_id_stays_text_in_any_script(study, typed, printed):
    enrol_patients(study, Enrolment(typed))
    assert f"Patient {printed}" in extract_text(read_pages(create_patient_pdf(study, typed))[0])


def test_zip_deduplicates_file_names_and_continues_after_a_failure(study):
    enrol_patients(study, Enrolment("../x/1"), Enrolment("..:x:1"))
    content, faults = create_pdf_zip(study, ["../x/1", "Nobody", "..:x:1"])
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert archive.namelist() == ["gbm-___x_1.pdf", "gbm-___x_1 (3).pdf", FAILURES_FILE_NAME]
    assert "Patient ..:x:1" in extract_text(read_pages(archive.read(archive.namelist()[1]))[0])
    assert faults == ["Nobody: Patient Nobody is not in the study."]


def test_concurrent_withdrawal_aborts_the_zip(study):
    enrol_patients(study, Enrolment("Leaving"))
    with raises_code("patient_removed"):
        create_pdf_zip(
            study,
            ["Leaving", "B"],
            on_progress=lambda done: done and withdraw_patient(study, "Leaving", "Asked"),
        )


def test_text_away_from_the_membrane_is_blurred(study, tmp_path):
    pixels = np.where(create_band_mask(), 50, 200).astype(np.uint8)
    cv2.putText(pixels, "ROSSI Maria 12/03/1992", (40, 330), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)
    cv2.imwrite(str(tmp_path / "named.png"), pixels)
    enrol_patients(study, Enrolment("Printed"))
    add_micrograph(study, tmp_path / "named.png", "Printed", pixel_size=PixelSize(10))
    catch_up(study)
    image_data = np.asarray(read_images(create_patient_pdf(study, "Printed"))[0].convert("L"), int)
    lettered = image_data[len(image_data) // 2 : 3 * len(image_data) // 4]
    assert np.abs(np.diff(lettered)).max() < 10  # a letter's edge is a step of 200


def test_redacted_region_is_absent_from_the_pdf(study, tmp_path):
    """The text is beside the band, where the background is not blurred."""
    pixels = np.where(create_band_mask(), 50, 200).astype(np.uint8)
    cv2.putText(pixels, "ROSSI", (320, 160), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    cv2.imwrite(str(tmp_path / "named.png"), pixels)
    enrol_patients(study, Enrolment("Redacted"))
    added = add_micrograph(study, tmp_path / "named.png", "Redacted", pixel_size=PixelSize(10))

    def read_text_region():
        catch_up(study)
        (image,) = read_images(create_patient_pdf(study, "Redacted"))
        return np.asarray(image.convert("L").resize(pixels.shape[::-1]))[142:162, 318:400]

    assert np.ptp(read_text_region()) > 40  # the text is 55 levels brighter than its background
    add_redaction(study, added.image_id, Box(134, 300, 180, 420))
    assert read_text_region().max() <= 8  # JPEG noise
