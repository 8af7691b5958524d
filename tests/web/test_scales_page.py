import cv2
import pytest

from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.image_files import add_caption, create_texture
from gbmcore.imaging import Box
from gbmcore.study.cohort import images
from tests.pages import run_page


@pytest.fixture
def study(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 0, "B": 0})
    for seed, patient_id in enumerate("AB"):
        cv2.imwrite(tmp_path / "a.png", add_caption(create_texture(seed), rows=60 + seed))
        images.add_micrograph(study, tmp_path / "a.png", patient_id)
    return study


@pytest.mark.parametrize("page", ["scales", "patients"])
@pytest.mark.slow
def test_unknown_or_withdrawn_image_in_the_url_is_reported(study, page):
    with study.transaction() as sql:
        sql.execute("UPDATE patients SET withdrawn_at = utc_now() WHERE patient_id = 'B'")
    for image_id, expected in (("99", "no image"), ("abc", "no image"), ("2", "withdrawn")):
        app = run_page(page, study, query={"image": image_id})
        assert any(expected in message.value for message in (*app.error, *app.warning))
        assert not any("Image 1" in button.label or "Confirm" in button.label for button in app.button)


@pytest.mark.slow
def test_confirming_after_another_user_changes_neither_their_caption_nor_the_next_image(study):
    app = run_page("scales", study)
    app.radio(key="scales.which").set_value("Caption to confirm").run()
    images.confirm_caption(study, 1, Box(250, 0, 300, 320))
    next(button for button in app.button if button.label == "Confirm the caption").click().run()
    first, second = images.get_image_records(study, [1, 2])
    assert (first["caption"], second["caption_confirmed"]) == ([250, 0, 300, 320], False)
    assert len(app.error) == 1
