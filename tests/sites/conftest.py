"""The study of `two_sites.py`, and a control copy from which everything outside OWN_SITE is removed."""

import pytest

from benchmarks.support.band_study import copy_study
from tests.sites.two_sites import create_two_site_study, remove_other_sites


@pytest.fixture(scope="session")
def site_template(tmp_path_factory):
    return create_two_site_study(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="session")
def control_template(site_template, tmp_path_factory):
    return remove_other_sites(copy_study(site_template, tmp_path_factory.mktemp("control")))


@pytest.fixture
def study(site_template, tmp_path):
    return copy_study(site_template, tmp_path)


@pytest.fixture
def control(control_template, tmp_path_factory):
    return copy_study(control_template, tmp_path_factory.mktemp("control"))
