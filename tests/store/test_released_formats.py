"""Files of every released format must open. tests/fixtures/make.py describes their content."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.support.band_study import copy_study, create_band_mask, get_best_measurement, sign_in_reader
from benchmarks.support.enrolment import fetch_rows
from gbmcore.reports.export import export_study
from gbmcore.segmentation import load_model
from gbmcore.store.formats import MIGRATIONS, migrate_database
from gbmcore.study.annotation.masks import open_drawing
from gbmcore.study.backup import check, restore
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review.models import import_model
from gbmcore.study.review.rounds import list_rounds, open_round
from gbmcore.study.review.verdicts import open_review

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def upgraded_study(tmp_path_factory):
    return restore(FIXTURES / "study-format-1.zip", tmp_path_factory.mktemp("upgraded"))


@pytest.fixture
def study(upgraded_study, tmp_path):
    return copy_study(upgraded_study, tmp_path)


def test_a_study_keeps_its_masks_verdicts_and_calipers(study):
    catch_up(study)
    assert check(study) == []
    assert [(each.closed, each.progress.fixed) for each in list_rounds(study)] == [(True, 3), (False, 3)]
    results = [get_best_measurement(study, image_id) for image_id in (1, 2, 3)]
    assert [each["provenance"] for each in results] == ["accepted", "automatic", "drawn"]
    assert [each["median_nm"] for each in results] == pytest.approx([400, 300, 200], rel=0.01)
    assert fetch_rows(study, "SELECT thickness_nm FROM caliper_values") == [(200,)] * 3
    assert open_review(sign_in_reader(study, "ann"), 2).asked == (1, 2)
    assert np.array_equal(open_drawing(sign_in_reader(study, "bob"), 2).mask, create_band_mask(25))


def fetch_schema(study):
    queries = (
        "SELECT table_name, column_name, data_type, is_nullable, column_default "
        "FROM duckdb_columns() WHERE NOT internal",
        "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal",
        "SELECT table_name, constraint_text FROM duckdb_constraints()",
        "SELECT function_name, macro_definition FROM duckdb_functions() WHERE NOT internal",
    )
    return {row for query in queries for row in fetch_rows(study, query)}


def test_a_migrated_study_has_the_schema_of_a_new_one(study, tmp_path, run_migrations):
    """Fails if a table or view of a released migration is edited instead of adding a migration."""
    assert fetch_schema(study) == fetch_schema(create_study(tmp_path / "new"))


def test_the_schema_comparison_detects_an_edited_view(study, tmp_path, monkeypatch, run_migrations):
    migrations = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    script = migrations / "1" / "01_cohort.sql"
    script.write_text(script.read_text().replace("WHERE withdrawn_at IS NULL", "WHERE true"))
    monkeypatch.setitem(migrate_database.__kwdefaults__, "migrations", migrations)
    differences = fetch_schema(study) ^ fetch_schema(create_study(tmp_path / "new"))
    assert {row[0] for row in differences} == {"study_patients"}


def test_a_frozen_analysis_keeps_its_numbers(tmp_path):
    study = restore(FIXTURES / "study-format-1-frozen.zip", tmp_path / "study")
    export_study(study, tmp_path / "out", frozen="First")
    images, readings = (pd.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("images", "readings"))
    assert list(images["provenance"]) == ["accepted", "automatic", "drawn"]
    assert list(images["median_nm"]) == pytest.approx([400, 300, 200], rel=0.01)
    assert list(readings["manual_nm"]) == [200]


@pytest.mark.parametrize(
    ("version", "expected_offsets"), [(1, (0, 0)), (2, (0.02, 0)), (3, (0.02, -5)), (4, (0.02, -5))]
)
def test_the_model_still_finds_the_band(study, version, expected_offsets):
    model = FIXTURES / f"model-format-{version}.onnx"
    settings = load_model(model).settings
    assert (settings.width_offset_fraction, settings.width_offset_nm) == expected_offsets
    number = open_round(study, import_model(study, model, "Released"))
    catch_up(study)
    results = fetch_rows(study, "SELECT median_nm FROM current_measurements WHERE round = ?", number)
    # Its logits are 40 nm apart, and a hard edge between two of them is placed to a fraction of that.
    assert [median_nm for (median_nm,) in results] == pytest.approx([300] * 3, abs=20)


def test_an_export_straight_after_the_upgrade_has_every_thickness(study, tmp_path):
    export_study(study, tmp_path / "out")
    exported = pd.read_csv(tmp_path / "out" / "images.csv")
    assert list(exported["median_nm"]) == pytest.approx([400, 300, 200], rel=0.01)
