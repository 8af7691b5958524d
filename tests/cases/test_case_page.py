import pytest

from benchmarks.support.band_study import sign_in_reader
from gbmcore.study.cases.case import get_case
from gbmcore.study.cases.editing import set_comment
from gbmcore.study.cohort.sets import set_core
from tests.pages import run_page

pytestmark = pytest.mark.slow


def get_html(app):
    return " ".join(element.proto.body for element in app.get("html"))


def find_widget(widgets, label):
    return next(widget for widget in widgets if widget.label.startswith(label))


def test_page_checks_signs_and_amends_a_case(study):
    ann = sign_in_reader(study, "ann")
    app = run_page("case", ann)
    app.button(key="case_open_1").click().run()
    assert "GBM 300 nm" in get_html(app)

    find_widget(app.text_input, "Age").set_value("forty").run()
    assert (len(app.error), find_widget(app.text_input, "Age").value) == (1, "40")

    app.button(key="case_check_all").click().run()
    app.query_params["view"] = "findings"
    find_widget(app.run().selectbox, "GBM thickness").select("thin_segmental").run()
    set_comment(sign_in_reader(study, "bob"), 1, "<b>From a colleague</b>")
    assert app.run().text_area[0].value == "<b>From a colleague</b>"
    assert "&lt;b&gt;From a colleague" in get_html(app)

    app.button(key="case_sign").click().run()
    assert "segmentally thin" in app.code[0].value

    app.text_input[0].set_value("A late result")
    find_widget(app.button, "Start the amendment").click().run()
    assert get_case(ann, 1).row["amendment_reason"] == "A late result"
    assert not app.exception


def test_page_shows_no_result_to_a_blind_reader_until_they_agree(study):
    set_core(study, [1])
    app = run_page("case", sign_in_reader(study, "ann"), query={"biopsy": 1})
    assert "300 nm" not in get_html(app)

    find_widget(app.button, "Open the case anyway").click().run()

    assert "GBM 300 nm" in get_html(app)
