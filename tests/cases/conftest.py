"""A study with one unsigned case, biopsy 1 of patient A: bands of 300 nm in images 1 and 2."""

import pytest

from benchmarks.support.band_study import add_band, copy_study, create_band_study, sign_in_reader
from benchmarks.support.barrier_study import patch_predictions
from benchmarks.support.cases import check_and_sign, wait_for_case
from gbmcore.study.cases.editing import set_accession_number, start_glomerulus


@pytest.fixture(scope="session")
def case_template(tmp_path_factory):
    study = create_band_study(tmp_path_factory.mktemp("case"), patients="")
    for seed in (1, 2):
        add_band(study, "A", seed, sex="female", age_years=40, preparation="resin")
    start_glomerulus(study, 2)
    set_accession_number(study, 1, "Qzxwv-27")
    with patch_predictions():
        wait_for_case(study, 1)
    return study


@pytest.fixture(scope="session")
def signed_template(case_template, tmp_path_factory):
    study = copy_study(case_template, tmp_path_factory.mktemp("signed"))
    check_and_sign(sign_in_reader(study, "ann"), 1)
    return study


@pytest.fixture
def study(case_template, tmp_path):
    return copy_study(case_template, tmp_path)


@pytest.fixture
def signed_study(signed_template, tmp_path):
    return copy_study(signed_template, tmp_path)
