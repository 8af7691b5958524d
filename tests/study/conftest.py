"""A study of three bands with round 0 open, for the test modules that do not define their own."""

import pytest

from benchmarks.support.band_study import copy_study, create_band_study


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return create_band_study(tmp_path_factory.mktemp("bands"))


@pytest.fixture
def study(template, tmp_path):
    return copy_study(template, tmp_path)
