"""Patch outcomes as rows, and their migration from the list columns of study format 1."""

import zipfile
from pathlib import Path

import duckdb
import pytest

from benchmarks.support.band_study import create_band_mask, sign_in_reader, submit_verdicts
from benchmarks.support.enrolment import fetch_rows
from gbmcore.store.sql import Sql
from gbmcore.study.handle import open_study
from gbmcore.study.review.verdicts import Verdict, record_verdicts
from gbmcore.study.settings import change_settings

FIXTURE = Path(__file__).parents[1] / "fixtures" / "study-format-1.zip"
OUTCOMES = ("accepted", "fixed", "rejected", "disputed", "waiting")


@pytest.mark.slow
def test_migration_keeps_every_patch_and_reader_of_format_1(tmp_path):
    with zipfile.ZipFile(FIXTURE) as archive:
        archive.extractall(tmp_path)
    with duckdb.connect(tmp_path / "study.duckdb") as connection:
        # The fixture has no disputed or blank patch, and no unfinished reader.
        connection.execute(
            "UPDATE reviews SET disputed = [4], rejected = [5], empty = [5], started_by = ['ann', 'bob'], "
            "finished_by = ['bob'] WHERE round = 1 AND image_id = 2"
        )
        reviews = Sql(connection).fetch_all("FROM reviews ORDER BY round, image_id")
    expected_outcomes, expected_readers, expected_counts = [], [], []
    for review in reviews:
        key = review["round"], review["image_id"]
        fix_ids = dict(zip(review["fixed"], review["fix_ids"], strict=True))
        expected_outcomes += [
            (*key, patch, outcome, patch not in review["empty"], fix_ids.get(patch))
            for outcome in OUTCOMES
            for patch in review[outcome]
        ]
        expected_readers += [(*key, name, name in review["finished_by"]) for name in review["started_by"]]
        accepted, *counts = (len(review[column]) for column in (*OUTCOMES, "started_by"))
        expected_counts.append((*key, review["whole"], review["readers"], accepted + len(fix_ids), *counts))
    assert {row[3] for row in expected_outcomes} == set(OUTCOMES)

    study = open_study(tmp_path)
    assert fetch_rows(study, "FROM patch_outcomes ORDER BY ALL") == sorted(expected_outcomes)
    assert fetch_rows(study, "FROM review_readers ORDER BY ALL") == sorted(expected_readers)
    assert expected_counts == fetch_rows(
        study,
        "SELECT round, image_id, whole, readers, accepted_count, edited_count, rejected_count, "
        "disputed_count, waiting_count, started_count FROM reviews ORDER BY ALL",
    )


def test_changed_reader_count_rewrites_the_rows_of_several_images(study):
    ann = sign_in_reader(study, "ann")
    record_verdicts(ann, 0, 1, [Verdict(0, "fix", fix=create_band_mask(40)[:256, :256])])
    submit_verdicts(ann, 2, reject=[1], accept=[4])
    decided_query = "FROM patch_outcomes WHERE outcome <> 'waiting' ORDER BY ALL"
    expected = [
        (0, 1, 0, "fixed", True, 1),
        (0, 2, 1, "rejected", True, None),
        (0, 2, 4, "accepted", False, None),
    ]
    assert fetch_rows(study, decided_query) == expected

    change_settings(study, readers_per_image=2)
    assert fetch_rows(study, "SELECT outcome, count(*) FROM patch_outcomes GROUP BY ALL") == [("waiting", 9)]
    assert fetch_rows(study, "FROM review_objections ORDER BY ALL") == [(0, 1, 1), (0, 2, 2)]

    change_settings(study, readers_per_image=1)
    assert fetch_rows(study, decided_query) == expected
    assert fetch_rows(study, "FROM review_objections") == []
