import cv2
import pytest

from benchmarks.support.captions import draw_scale_bar
from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.image_files import create_texture, write_calibrated_tiff
from gbmcore.imaging import PixelSize
from gbmcore.store.calibrations import ImagingSetup
from gbmcore.study.cohort import calibrations
from gbmcore.study.cohort.images import add_micrograph, get_image_record, set_scale
from tests.errors import raises_code
from tests.pages import run_page

SETUP = ImagingSetup("JEM-1400", "Xarosa", 4800)
SHAPE = 400, 640


def add_image(study, seed, *, shape=SHAPE, label=None, stated=None):
    """Add an image whose bar, if it has a `label`, is 200 px long, and return its id."""
    pixels, path = create_texture(seed, shape, low=70, high=190), study.folder.parent / f"{seed}.tif"
    if stated:
        write_calibrated_tiff(path, pixels, stated)
    else:
        cv2.imwrite(path := path.with_suffix(".png"), draw_scale_bar(pixels, label, 200) if label else pixels)
    return add_micrograph(study, path, "A").image_id


@pytest.fixture
def study(tmp_path):
    """A study with SETUP saved as 10 nm/px from image 1."""
    study = create_study_with_images(tmp_path, {"A": 0})
    calibrations.save_calibration(study, add_image(study, 0, stated=10), SETUP)
    return study


@pytest.mark.slow
def test_a_calibration_is_refused_by_an_image_of_another_size_header_or_bar(study):
    (saved,) = calibrations.list_calibrations(study, 1)
    other_size_id = add_image(study, 1, shape=(400, 641))
    assert calibrations.list_calibrations(study, other_size_id) == []
    for image_id in (other_size_id, add_image(study, 2, stated=5), add_image(study, 3, label="1 µm")):
        before = get_image_record(study, image_id)
        with raises_code("calibration_mismatch"):
            calibrations.apply_calibration(study, image_id, saved)
        assert get_image_record(study, image_id) == before


@pytest.mark.slow
def test_a_setup_keeps_one_scale_until_it_is_deleted(study):
    image_id, (saved,) = add_image(study, 1), calibrations.list_calibrations(study, 1)
    with raises_code("scale_missing"):
        calibrations.save_calibration(study, image_id, SETUP)
    set_scale(study, [image_id], PixelSize(11))
    with raises_code("calibration_conflict"):
        calibrations.save_calibration(study, image_id, ImagingSetup("jem-1400", "XAROSA", 4800))
    calibrations.delete_calibration(study, saved)
    for _ in range(2):
        calibrations.save_calibration(study, image_id, SETUP)
    calibrations.delete_calibration(study, saved)  # a stale click
    assert [each.pixel_size for each in calibrations.list_calibrations(study, 1)] == [PixelSize(11)]
    with raises_code("calibration_changed"):
        calibrations.apply_calibration(study, image_id, saved)


@pytest.mark.slow
def test_the_scales_page_offers_a_calibration_and_fills_in_a_bar(study):
    plain_id, with_bar_id = add_image(study, 1), add_image(study, 2, label="500 nm")
    assert get_image_record(study, plain_id)["nm_per_px"] is None
    app = run_page("scales", study)
    choice = app.selectbox(key=f"calibration.choice.{plain_id}")
    assert choice.value is None
    choice.select_index(0).run()
    app.button(key=f"calibration.use.{plain_id}").click().run()
    assert get_image_record(study, plain_id)["nm_per_px"] == pytest.approx(10)
    app.button(key=f"use.{with_bar_id}").click().run()
    assert get_image_record(study, with_bar_id)["nm_per_px"] == pytest.approx(500 / 200)


@pytest.mark.parametrize("text", ["4800", "×4,800", "4.800x", "4 800 X", "4.8k", "4,8 kx"])
def test_a_magnification_is_read_as_people_type_it(text):
    assert calibrations.parse_setup(" JEM-1400", "Xarosa ", text) == SETUP


@pytest.mark.parametrize("text", ["", "4.8", "high", "48,00"])
def test_an_unclear_magnification_is_refused(text):
    with raises_code("invalid_magnification"):
        calibrations.parse_setup("JEM-1400", "Xarosa", text)
