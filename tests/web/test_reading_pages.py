import cv2
import numpy as np
import pytest

from benchmarks.support.band_study import SHAPE, create_band_mask, create_band_study
from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.users import create_user_study
from gbmcore.imaging import Box, encode_mask_png, encode_segmentation_png
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from gbmcore.study.annotation.masks import check_mask, list_versions, load_mask, save_draft, save_mask
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.cohort.images import confirm_caption
from gbmcore.study.cohort.patients import withdraw_patient
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from gbmcore.web.viewer.images import load_display_pixels
from tests.pages import run_page


@pytest.mark.parametrize(
    ("name", "advice"),
    [("draw", "nothing to draw"), ("review", "No round is open"), ("calipers", "nothing for you to measure")],
)
@pytest.mark.slow
def test_an_empty_study_says_what_comes_next(tmp_path, name, advice):
    reader = create_user_study(create_study(tmp_path / "study"), Role.PATHOLOGIST)
    assert advice in run_page(name, reader).info[0].value


@pytest.mark.slow
def test_a_mask_is_sent_back_only_with_a_note_which_its_author_sees_as_text(tmp_path):
    study = create_band_study(tmp_path, "A")
    ann, bob = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob"))
    mask_id = save_mask(ann, 1, create_band_mask(), base_id=None)
    page = run_page("draw", bob)
    next(button for button in page.button if button.label == "Send back").click().run()
    assert "what should change" in page.toast[0].value
    assert list_versions(ann, 1)[0].approval == "unchecked"
    check_mask(bob, mask_id, approved=False, note="**too thin**")
    captions = [caption.value for caption in run_page("draw", ann).caption]
    assert any(r"Sent back by bob**: \*\*too thin\*\*" in caption for caption in captions)


def test_a_caption_is_blanked_for_readers(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 1})
    confirm_caption(study, 1, Box(80, 0, 96, 128))
    image = find_image(study, 1)
    displayed_pixels = load_display_pixels(study, image)
    assert displayed_pixels[80:].std() == 0
    assert (displayed_pixels[:80] == load_pixels(study, image)[:80]).all()


def click_button(page, label):
    return next(button for button in page.button if button.label == label).click().run()


@pytest.fixture(scope="module")
def study_with_withdrawn_image(tmp_path_factory):
    study = create_band_study(tmp_path_factory.mktemp("withdrawn"), "AB")
    withdraw_patient(study, "B", "consent withdrawn")
    return study


@pytest.mark.parametrize("name", ["draw", "calipers", "review"])
@pytest.mark.parametrize("image", ["2", "99", "x"])
@pytest.mark.slow
def test_an_unknown_or_withdrawn_image_in_the_url_shows_no_other(study_with_withdrawn_image, name, image):
    page = run_page(
        name, create_user_study(study_with_withdrawn_image, Role.PATHOLOGIST), query={"image": image}
    )
    assert "not in your list" in page.warning[0].value
    assert not page.get("bidi_component")
    click_button(page, "Open the first image in my list")
    assert not page.warning
    assert page.get("bidi_component")


@pytest.mark.slow
def test_an_empty_draft_is_saved_only_after_a_confirmation(tmp_path):
    ann = create_user_study(create_band_study(tmp_path, "A"), Role.PATHOLOGIST)
    save_draft(ann, 1, np.zeros(SHAPE, bool), base_id=None)
    page = run_page("draw", ann, query={"step": "Versions"})
    click_button(page, "Save as a version")
    assert "mask is empty" in page.warning[0].value
    assert not click_button(page, "Keep drawing").warning
    click_button(page, "Save as a version")
    assert list_versions(ann, 1) == []
    click_button(page, "Save it: there is no membrane")
    assert len(list_versions(ann, 1)) == 1


def upload_mask(reader, content):
    page = run_page("draw", reader, query={"step": "Versions"})
    return page.file_uploader[0].upload("mask.png", content, "image/png").run()


@pytest.mark.slow
def test_an_import_asks_for_the_class_keeps_exclusions_and_refuses_an_inverted_mask(tmp_path):
    ann = create_user_study(create_band_study(tmp_path, "A"), Role.PATHOLOGIST)
    assert "inverted" in upload_mask(ann, encode_mask_png(~create_band_mask())).error[0].value

    labels = (create_band_mask() + 2 * create_band_mask(90, top=300)).astype(np.uint8)
    page = upload_mask(ann, cv2.imencode(".png", labels)[1].tobytes())
    assert not any(button.label.startswith("Import") for button in page.button)
    next(box for box in page.selectbox if "several classes" in box.label).select("2").run()
    click_button(page, "Import it as a new version")
    assert np.array_equal(load_mask(ann, list_versions(ann, 1)[0].mask_id).mask, labels == 2)

    exclusions = np.zeros(SHAPE, np.uint8)
    exclusions[90:140, :200] = ExclusionReason.DEPOSIT
    page = upload_mask(ann, encode_segmentation_png(Segmentation(create_band_mask(), exclusions)))
    click_button(page, "Import it as a new version")
    assert np.array_equal(load_mask(ann, list_versions(ann, 1)[0].mask_id).exclusions, exclusions)
