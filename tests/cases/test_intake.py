import io
from unittest import mock

import pytest

from benchmarks.support.band_study import add_band, sign_in_reader, write_band
from benchmarks.support.cases import check_all_images, upload_case, wait_for_case
from benchmarks.support.users import create_user_study
from gbmcore.biopsy.inputs import Subject
from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.bar_reading import BarReading
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.audit_trail import AuditFilter, find_entries
from gbmcore.study.cases import editing, processing, scales
from gbmcore.study.cases.case import get_case, open_case
from gbmcore.study.cases.images import ImageStatus
from gbmcore.study.cases.intake import get_case_upload, start_case
from gbmcore.study.cases.signing import export_signed_pdf, sign_case
from gbmcore.study.cases.states import list_cases
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.review.assignments import assign_images
from gbmcore.study.roles import Role
from tests.errors import raises_code

pytestmark = pytest.mark.slow


def patch_bar(nm_per_px):
    box = Box(480, 20, 500, 220)
    reading = BarReading(box, 2000 / nm_per_px, "2 µm", PixelSize(nm_per_px), box)
    return mock.patch.object(processing, "read_scale_bar", return_value=reading)


def get_glomeruli(study, biopsy_id):
    return [image.row["glomerulus"] for image in get_case(study, biopsy_id).images]


def test_pathologist_uploads_a_directory_and_groups_it(study, tmp_path):
    ann = sign_in_reader(study, "ann")
    uploads = {
        f"S27-14/img{number}.tif": io.BytesIO(write_band(tmp_path / "band.tif", number).read_bytes())
        for number in (10, 9, 11, 12)
    } | {"S27-14/img13.tif": io.BytesIO(b"truncated")}

    case = wait_for_case(ann, start_case(ann, uploads, patient_id=" P-7 "))

    assert [image.row["file_name"] for image in case.images] == [f"img{n}.tif" for n in (9, 10, 11, 12)]
    assert [outcome.status for outcome in get_case_upload(ann, 2).outcomes] == [*["ok"] * 4, "refused"]
    for _ in range(2):
        editing.start_glomerulus(ann, case.images[2].image_id)
    assert get_glomeruli(ann, 2) == ["1", "1", "2", "2"]
    editing.start_glomerulus(ann, case.images[1].image_id)
    editing.assign_glomerulus(ann, case.images[3].image_id, "1")
    assert get_glomeruli(ann, 2) == ["1", "3", "2", "1"]


def test_upload_never_guesses_the_biopsy_or_adds_to_a_signed_case(signed_study, tmp_path):
    path = write_band(tmp_path / "G2_new.tif", 50)
    with raises_code("no_micrograph"):
        start_case(signed_study, {"notes.txt": io.BytesIO()}, patient_id="N")
    with raises_code("ambiguous_biopsy"):
        upload_case(signed_study, [path], "A")
    with raises_code("case_signed"):
        upload_case(signed_study, [path], "A", biopsy="1")

    options = {"scales": {path.name: PixelSize(12)}, "subject": Subject(age_years=50)}
    case = upload_case(signed_study, [path], "A", biopsy="2", **options)

    assert (case.images[0].pixel_size, case.inputs.subject) == (PixelSize(12), Subject(50, "female"))
    assert (case.row["biopsy"], get_glomeruli(signed_study, case.biopsy_id)) == ("2", ["2"])


def test_bar_gives_a_scale_only_once_it_is_confirmed(study, tmp_path):
    ann = sign_in_reader(study, "ann")
    with patch_bar(12):
        case = upload_case(ann, [write_band(tmp_path / "bar.tif", 50)], "B")
    assert (case.images[0].status, case.assessment.thickness) == (ImageStatus.NO_SCALE, None)

    scales.accept_bar_scales(ann, case.images)

    assert wait_for_case(ann, 2).images[0].row["median_nm"] == pytest.approx(30 * 12, abs=2)


def test_bar_over_two_percent_from_the_scale_stops_the_result(study):
    ann = sign_in_reader(study, "ann")
    image_id = add_band(study, "A", 50)
    with patch_bar(10.25):
        case = check_all_images(ann, 1)
    assert case.assessment is None
    with raises_code("image_scale_conflict"):
        sign_case(ann, 1)

    scales.keep_scale(ann, case.images[2])
    assert get_case(ann, 1).assessment.thickness.value_nm == pytest.approx(300, abs=2)

    for nm_per_px, has_conflict in ((9.9, True), (10.1, False)):  # keeping one scale vouches for no other
        set_scale(study, [image_id], PixelSize(nm_per_px))
        assert get_case(ann, 1).images[2].has_scale_conflict == has_conflict


def test_large_scale_correction_withdraws_the_check(study):
    ann = sign_in_reader(study, "ann")
    check_all_images(ann, 1)
    set_scale(study, [1], PixelSize(11))
    set_scale(study, [2], PixelSize(20))
    assert [image.status for image in wait_for_case(ann, 1).images] == ["checked", "unchecked"]


@pytest.mark.parametrize("task", ["draw", "calipers", "core"])
def test_blind_reading_asks_before_the_case_opens(signed_study, task):
    study = signed_study
    bob, eve = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("bob", "eve"))
    if task == "core":
        set_core(study, [2])
    else:
        assign_images(study, [2], ["bob"], task)
        open_case(eve, 1)
    list_cases(bob)
    for use_case in (open_case, get_case, lambda study, biopsy_id: export_signed_pdf(study, biopsy_id, 1)):
        with raises_code("blind_reading_pending"):
            use_case(bob, 1)
    assert not any(is_unblinded(bob, image_id) for image_id in (1, 2))

    open_case(bob, 1, end_blinding=True)

    assert all(is_unblinded(bob, 2, kind) for kind in ("prediction", "thickness"))
    assert get_case(bob, 1).is_locked
    assert find_entries(study, AuditFilter()).iloc[0][["actor", "action"]].tolist() == ["bob", "open case"]


def test_form_follows_the_proposals_except_where_overruled(study):
    ann = sign_in_reader(study, "ann")
    form = get_case(ann, 1).form
    assert (form.thickness, form.deposit_sites, form.glomerulus_count) == ("normal", ("subepithelial",), 2)
    for field, value in (("thickness", "wide"), ("texture", "spikes"), ("colour", None)):
        with raises_code("unknown_term"):
            editing.set_finding(ann, 1, field, value)

    editing.set_finding(ann, 1, "deposit_sites", [])
    editing.set_subject(ann, 1, "age_years", None)

    form = get_case(ann, 1).form
    assert (form.thickness, form.deposit_sites) == (None, ())
