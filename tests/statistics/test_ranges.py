from dataclasses import replace

import numpy as np
import pytest

from gbmcore.statistics.pooling import Sampling
from gbmcore.statistics.ranges import (
    MAX_DROPPED_FRACTION,
    PUBLISHED,
    Case,
    ReferenceRange,
    Spread,
    check_no_overlap,
    classify_by_range,
    correct_source,
    ineligibility,
)
from tests.errors import raises_code

MAN = Case(40, "male", "resin", 330, 330, 330, 20_000, 0.0, "subpixel")
HARMONIC = ReferenceRange("harmonic", None, 0, 120, 250, 400, "Our laboratory")


@pytest.mark.parametrize(("sex", "mean_nm", "sd_nm"), [("male", 330, 50), ("female", 305, 45)])
def test_the_published_ranges_are_haass_means_within_two_sd(sex, mean_nm, sd_nm):
    low, high = mean_nm - 2 * sd_nm, mean_nm + 2 * sd_nm
    result = [
        classify_by_range(PUBLISHED, replace(MAN, sex=sex, direct_nm=value)).gbm_class
        for value in (low - 1, low - 0.4, high + 0.4, high + 1)
    ]
    assert result == ["thin", "normal", "normal", "thick"]


def test_value_is_compared_only_with_its_estimators_range():
    case = replace(MAN, direct_nm=330, harmonic_nm=100, mean_of_medians_nm=900)
    assert classify_by_range(PUBLISHED, case).gbm_class == "normal"
    assert classify_by_range([HARMONIC], case).gbm_class == "thin"
    no_direct = replace(case, direct_nm=None, direct_length_nm=0)
    assert classify_by_range(PUBLISHED, no_direct).gbm_class is None
    assert classify_by_range([*PUBLISHED, HARMONIC], no_direct).estimator == "harmonic"


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"preparation": "paraffin"}, "paraffin"),
        ({"preparation": "paraffin", "direct_nm": 150}, "paraffin"),
        ({"preparation": None}, "preparation is unknown"),
        ({"age_years": 8.9}, "aged 8"),
        ({"age_years": 81, "direct_nm": 700}, "aged 81"),
        ({"age_years": None}, "age at biopsy is unknown"),
    ],
)
def test_range_and_svm_share_the_eligibility_rule(facts, reason):
    case = replace(MAN, **facts)
    verdict = classify_by_range(PUBLISHED, case)
    assert verdict.gbm_class is None
    assert reason in verdict.reason
    assert ineligibility(PUBLISHED, case, "thin") == verdict.reason


@pytest.mark.parametrize("facts", [{"preparation": "paraffin"}, {"age_years": 9}, {"age_years": 80.9}])
def test_thick_is_allowed_for_paraffin_and_at_the_age_limits(facts):
    case = replace(MAN, direct_nm=600, **facts)
    assert classify_by_range(PUBLISHED, case).gbm_class == "thick"
    assert ineligibility(PUBLISHED, case, "thick") is None


@pytest.mark.parametrize(
    ("ranges", "facts", "reason"),
    [
        (PUBLISHED, {"sex": None}, "sex is unknown"),
        (PUBLISHED, {"direct_length_nm": 500}, "Under 1 µm"),
        (PUBLISHED, {"method": "paper", "direct_nm": None}, "no direct mean"),
        ([HARMONIC], {"dropped_share": 0.3}, "30% of the length was dropped"),
        ([HARMONIC], {"method": "paper"}, "spurs"),
        ([], {}, "No reference range is set"),
    ],
)
def test_withheld_verdict_has_a_reason(ranges, facts, reason):
    verdict = classify_by_range(ranges, replace(MAN, **facts))
    assert verdict.gbm_class is None
    assert reason in verdict.reason


def test_max_dropped_fraction_biases_the_harmonic_mean_by_at_most_5_percent():
    # A sheet's length at a tilt t goes with cos² t, and its width there is 1 / cos t.
    cosines = np.cos(np.linspace(0, np.pi / 2, 10_000))
    kept = cosines[np.cumsum(cosines**2) <= (1 - MAX_DROPPED_FRACTION) * np.sum(cosines**2)]
    assert 8 / (3 * np.pi) / np.average(kept, weights=kept**2) >= 0.95


def test_no_patient_may_have_two_ranges_of_one_estimator():
    children = ReferenceRange("direct", None, 1, 8, 150, 350, "Ours")
    check_no_overlap([*PUBLISHED, children, HARMONIC])
    with raises_code("overlapping_ranges"):
        check_no_overlap([*PUBLISHED, replace(children, to_age_years=9)])


@pytest.mark.parametrize(
    ("value_nm", "bounds_nm", "expected"),
    [
        (313, (167, 460), "borderline"),
        (240, (229, 251), "borderline"),
        (220, (210, 230), "borderline"),
        (440, (430, 450), "borderline"),
        (330, (229.6, 430.4), "normal"),
        (200, (180, 229), "thin"),
        (500, (431, 580), "thick"),
    ],
)
def test_interval_across_a_limit_is_borderline(value_nm, bounds_nm, expected):
    case = replace(MAN, direct_nm=value_nm, spreads={"direct": Spread(*bounds_nm, is_interval=True)})
    assert classify_by_range(PUBLISHED, case).outcome == expected


def test_withheld_verdict_is_neither_borderline_nor_provisional():
    spreads = {"direct": Spread(167, 460, is_interval=True)}
    verdict = classify_by_range(
        PUBLISHED, replace(MAN, preparation="paraffin", provisional=True, spreads=spreads)
    )
    assert (verdict.outcome, verdict.cautions) == (None, [])


@pytest.mark.parametrize(
    ("changes", "cites_haas"),
    [
        ({}, True),
        ({"from_age_years": 18}, True),
        ({"from_age_years": 2}, False),
        ({"to_age_years": 99}, False),
        ({"low_nm": 250}, False),
        ({"sex": "male"}, False),
        ({"sex": None}, False),
        ({"estimator": "harmonic"}, False),
    ],
)
def test_range_cites_haas_only_for_what_he_published(changes, cites_haas):
    assert ("Haas" in correct_source(replace(PUBLISHED[0], **changes)).source) == cites_haas


def test_sampling_is_sufficient_once_the_mean_of_two_glomeruli_is_stable():
    def get_warnings(first_nm, second_nm, *, samples=500, glomeruli=2):
        widths = np.repeat([first_nm, second_nm], samples)
        return Sampling.from_samples(widths, np.full(len(widths), 25.0), glomeruli).warnings

    assert get_warnings(300, 310) == []
    assert get_warnings(300, 500) == ["The mean is not yet stable."]
    assert len(get_warnings(300, 300, samples=100, glomeruli=1)) == 2
