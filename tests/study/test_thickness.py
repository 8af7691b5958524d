import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.support.band_study import (
    copy_study,
    create_band_mask,
    sign_in_reader,
    submit_verdicts,
    write_band,
)
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.errors import InvalidInputError
from gbmcore.imaging import Box, PixelSize
from gbmcore.morphometry.summary import pool_samples
from gbmcore.reports import thickness_text
from gbmcore.reports.figures.thickness import Histogram
from gbmcore.statistics.ranges import PUBLISHED, ReferenceRange
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.annotation.regions import Region
from gbmcore.study.cohort.images import (
    add_micrograph,
    confirm_caption,
    exclude_image,
    set_glomerulus,
    set_scale,
)
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.results.ranges import (
    change_range,
    get_reference_ranges,
    parse_range,
    restore_published_ranges,
)
from gbmcore.study.results.thickness import (
    get_patient_thickness,
    get_reviewed_and_predicted_masks,
    list_measured_patients,
    load_measured_image,
)
from gbmcore.study.roles import Role
from tests.errors import raises_code
from tests.study.biopsies import create_thickness_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def template_study(tmp_path_factory):
    return create_thickness_study(tmp_path_factory.mktemp("thickness"))


@pytest.fixture
def study(template_study, tmp_path):
    return copy_study(template_study, tmp_path)


def get_only_biopsy(study, patient_id, masks="best"):
    (biopsy,) = get_patient_thickness(study, patient_id, masks)
    return biopsy


def test_three_glomeruli_pool_by_length_and_get_an_interval(study):
    biopsy, widths = get_only_biopsy(study, "A"), [200, 300, 400]
    assert list(biopsy.get_glomerulus_values("median_nm").values()) == pytest.approx(widths, rel=0.015)
    # A thicker band loses a little more length at the frame, so the weights are not quite equal.
    assert biopsy.case.harmonic_nm == pytest.approx(8 / (3 * np.pi) * stats.hmean(widths), rel=0.025)
    result = biopsy.estimate("direct_nm")
    assert result.value == pytest.approx(300, rel=0.015)
    assert 0 < result.low < 200 < 400 < result.high
    assert (biopsy.verdict.gbm_class, biopsy.glomerulus_warning) == ("normal", None)
    assert biopsy.compute_fractions_outside() == pytest.approx((1 / 3, 1 / 3), abs=0.03)
    assert biopsy.pool.provenance == "1 drawn, 2 automatic"
    histogram = Histogram.from_profiles(biopsy.pool.profiles)
    assert 1000 * (histogram.perpendicular_um + histogram.other_um).sum() == pytest.approx(
        biopsy.pool.values["length_nm"]
    )


def test_pooled_summaries_equal_statistics_of_the_concatenated_samples(study):
    regions = [
        Region(reason, ((0, left), (0, left + 150), (300, left + 150), (300, left)))
        for reason, left in (("oblique cut", 100), ("fold", 400))
    ]
    save_mask(sign_in_reader(study, "ann"), 3, create_band_mask(40), base_id=None, regions=regions)
    catch_up(study)
    biopsy = get_only_biopsy(study, "A")
    assert biopsy.case.dropped_share > 0.05
    measured, perpendicular, intercepts, dropped = (
        pool_samples(biopsy.pool.profiles, name) for name in ("measured", "square", "intercepts", "dropped")
    )
    expected = {
        "mean_nm": np.average(measured[0], weights=measured[1]),
        "direct_nm": np.average(perpendicular[0], weights=perpendicular[1]),
        "harmonic_nm": 8 / (3 * np.pi) * stats.hmean(intercepts[0], weights=intercepts[1]),
        "dropped_share": dropped[1].sum() / (dropped[1].sum() + intercepts[1].sum()),
        "direct_length_nm": perpendicular[1].sum(),
        "length_nm": measured[1].sum(),
    }
    assert {name: biopsy.pool.get_value(name) for name in expected} == pytest.approx(expected)


def test_images_with_no_label_do_not_count_as_glomeruli(study):
    set_glomerulus(study, 3, "")
    biopsy = get_only_biopsy(study, "A")
    assert biopsy.estimate("mean_nm").low is None
    values = thickness_text.build_estimator_table(biopsy)[1]["By glomerulus (nm)"].split(", ")
    assert list(map(int, values)) == pytest.approx([200, 300, 400], rel=0.015)
    set_glomerulus(study, 2, "")
    assert "Only one" in get_only_biopsy(study, "A").glomerulus_warning


def test_paraffin_has_no_verdict_and_no_fraction_below_the_range(study):
    biopsy = get_only_biopsy(study, "B")
    assert biopsy.verdict.gbm_class is None
    assert biopsy.compute_fractions_outside() == (None, 0)
    enrol_patients(study, Enrolment("B", preparation="resin"))
    assert (
        get_only_biopsy(study, "B").verdict.gbm_class,
        get_only_biopsy(study, "B").compute_fractions_outside(),
    ) == ("thin", (1, 0))


def test_two_biopsies_are_never_pooled(study, tmp_path):
    enrol_patients(study, Enrolment("B", biopsy="2"))
    add_micrograph(
        study,
        write_band(tmp_path / "b.tif", 7, create_band_mask(50)),
        "B",
        biopsy="2",
        pixel_size=PixelSize(10),
    )
    catch_up(study)
    result = [each.pool.get_value("median_nm") for each in get_patient_thickness(study, "B")]
    assert result == pytest.approx([160, 500], rel=0.015)


def test_filtered_stale_and_withdrawn_data_are_excluded_and_reported(study):
    reviewed = get_only_biopsy(study, "A", "reviewed")
    assert reviewed.pool.get_value("median_nm") == pytest.approx(200, rel=0.015)
    assert thickness_text.format_coverage(reviewed).endswith(
        "Left out: 2 that no reader has drawn or accepted."
    )
    assert list_measured_patients(study, "reviewed") == {"A": True, "B": False}
    set_scale(study, [1], PixelSize(12), override=True)
    exclude_image(study, 2, "Out of focus")
    assert thickness_text.format_coverage(get_only_biopsy(study, "A")) == (
        "Images included: 1 with the model's untouched prediction. "
        "Left out: 1 not measured yet, 1 set aside by the coordinator."
    )
    withdraw_patient(study, "A", "Asked to leave")
    with raises_code("unknown_patient"):
        get_patient_thickness(study, "A")


def test_viewing_records_unblinding(study):
    viewer = create_user_study(study, Role.PI, Role.PATHOLOGIST)
    for mask in get_only_biopsy(viewer, "A").pool.masks[:2]:
        load_measured_image(viewer, mask, max_side_px=500)
    assert [is_unblinded(viewer, image, "thickness") for image in (1, 2, 3, 4)] == [True, True, True, False]
    assert [is_unblinded(viewer, image, "prediction") for image in (1, 2, 3)] == [False, True, False]


def test_downscaled_image_keeps_its_scale_and_axis_and_blanks_its_caption(study):
    confirm_caption(study, 1, Box(448, 0, 512, 768))
    catch_up(study)
    drawn, predicted = get_reviewed_and_predicted_masks(study, 1)
    assert (drawn.provenance, predicted.provenance, get_reviewed_and_predicted_masks(study, 2)) == (
        "drawn",
        "automatic",
        None,
    )
    image_data = load_measured_image(study, drawn, max_side_px=384)
    assert image_data.mask[:, 100].sum() * image_data.pixel_size.nm_per_px == 200
    assert image_data.profile.points[image_data.profile.measured, 0] == pytest.approx(54.5, abs=0.5)
    assert np.ptp(image_data.pixels[224:]) == 0


def test_an_accepted_mask_shows_and_measures_only_the_accepted_patches(study):
    submit_verdicts(sign_in_reader(study, "ann"), 2, accept=[0, 1], reject=[2])
    catch_up(study)
    accepted, _ = get_reviewed_and_predicted_masks(study, 2)
    assert get_only_biopsy(study, "A", "reviewed").pool.provenance == "1 drawn, 1 accepted"
    assert np.flatnonzero(load_measured_image(study, accepted, max_side_px=768).mask.any(axis=0))[-1] == 511
    assert 4500 < accepted.profile.length_nm <= 5120


def test_range_change_applies_immediately_and_is_audited(study):
    ours = parse_range("direct", "female", ages=("18", "80"), limits=("320,5", "0.45 µm"), source="Ours")
    assert (ours.low_nm, ours.high_nm) == (320.5, 450)
    with raises_code("overlapping_ranges"):
        change_range(study, new=ours)
    change_range(study, old=PUBLISHED[0], new=ours)
    assert get_only_biopsy(study, "A").verdict.gbm_class == "thin"
    with raises_code("range_changed"):
        change_range(study, old=PUBLISHED[0], new=replace(ours, low_nm=100))
    for each in get_reference_ranges(study):
        change_range(study, old=each)
    assert get_reference_ranges(study) == ()
    restore_published_ranges(study)
    assert get_only_biopsy(study, "A").verdict.gbm_class == "normal"
    assert fetch_rows(study, "SELECT count(*) FROM audit WHERE action = 'change reference ranges'") == [(4,)]


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        ({"limits": ("430", "230")}, "invalid_range_limits"),
        ({"ages": ("9", "")}, "incomplete_range"),
        ({"ages": ("0,5", "8")}, "fractional_age"),
        ({"source": " "}, "missing_range_source"),
    ],
)
def test_invalid_range_is_rejected(typed, code):
    with raises_code(code):
        parse_range("direct", None, **{"ages": ("9", "80"), "limits": ("230", "430"), "source": "x"} | typed)


def test_limits_in_micrometres_without_a_unit_are_rejected():
    with pytest.raises(InvalidInputError, match=r"0\.23"):
        parse_range("direct", None, ages=("9", "80"), limits=("0.23", "0.43"), source="x")


def test_stored_ranges_have_fixed_keys_and_are_validated(study):
    stored = {
        "estimator": "direct",
        "sex": None,
        "from_age_years": 1,
        "to_age_years": 8,
        "low_nm": 150,
        "high_nm": 350.5,
        "source": "Ours",
    }
    with study.transaction() as sql:
        sql.insert("reference_ranges", ranges=json.dumps([stored]))
    assert get_reference_ranges(study) == (ReferenceRange("direct", None, 1, 8, 150, 350.5, "Ours"),)
    with study.transaction() as sql:
        sql.execute("UPDATE reference_ranges SET ranges = ?", json.dumps([stored | {"low_nm": "thin"}]))
    with raises_code("invalid_stored_ranges"):
        get_reference_ranges(study)
