import pytest

from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.users import create_user_study
from gbmcore.study.cases.case import open_case
from gbmcore.study.review.queues import get_identified_images
from gbmcore.study.roles import Role
from tests.pages import run_page


@pytest.fixture
def study(tmp_path):
    return create_study_with_images(tmp_path, {"A": 1, "B": 2})


@pytest.mark.slow
def test_a_pathologist_can_filter_only_by_the_cases_that_they_opened(study):
    ann, bob = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob"))
    open_case(ann, 2)
    assert get_identified_images(ann) == {"B": [2, 3]}
    assert get_identified_images(bob) == {}


@pytest.mark.slow
def test_draw_lists_one_patient_until_a_link_names_another_patients_image(study):
    app = run_page("draw", create_user_study(study, Role.PATHOLOGIST, Role.PI))
    app.selectbox(key="queue_patient").select("B").run()
    assert app.selectbox(key="draw_image").options == ["Image 2", "Image 3"]
    app.query_params["image"] = "1"
    assert app.run().selectbox(key="queue_patient").value is None
    assert app.selectbox(key="draw_image").value == 1
