"""A confined transaction reads and writes only its site's rows, whatever its statements are."""

import pytest

from benchmarks.support.enrolment import fetch_rows
from gbmcore.errors import PermissionDeniedError
from gbmcore.store.catalogue import fetch_referenced_files
from tests.errors import raises_code
from tests.sites.two_sites import OTHER, OWN, fetch_foreign_rows, find_markers, get_confined_study

pytestmark = pytest.mark.slow

# These are hidden or redacted even where they concern the account's own site.
REDACTED_TABLES = {"accounts", "audit", "erasures", "erased_id_digests", "formats", "reference_ranges"}


def test_every_table_and_view_equals_that_of_a_study_without_the_other_sites(study, control):
    confined, marked_names = get_confined_study(study), []
    for (name,) in fetch_rows(study, "SELECT table_name FROM information_schema.tables"):
        query = f"SELECT t::TEXT FROM {name} t ORDER BY ALL"
        rows = fetch_rows(confined, query)
        assert not find_markers(str(rows)), name
        assert name in REDACTED_TABLES or rows == fetch_rows(control, query), name
        if find_markers(str(fetch_rows(study, query))):
            marked_names.append(name)
    assert len(marked_names) > 20


def test_new_table_is_filtered_by_its_owner_column_or_else_hidden(study):
    with study.transaction() as sql:
        sql.execute("CREATE TABLE owned AS SELECT image_id FROM images")
        sql.execute("CREATE TABLE unowned AS SELECT file_name FROM images")
    confined = get_confined_study(study)
    assert fetch_rows(confined, "FROM owned ORDER BY ALL") == [(OWN.image_id,), (OWN.review_image_id,)]
    assert fetch_rows(confined, "FROM unowned") == []
    with raises_code("site_confined"), confined.transaction() as sql:
        sql.insert("unowned", file_name="a")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DELETE FROM listed_images", [1]),
        ("DELETE FROM images WHERE image_id = 1 OR image_id = 3 RETURNING image_id", [1]),
        ("UPDATE images SET glomerulus = (SELECT ') WHERE' WHERE true) -- WHERE", [2]),
        (
            "UPDATE images i SET glomerulus = n.x FROM (SELECT 3 AS id, 'a' AS x) n WHERE i.image_id = n.id",
            [0],
        ),
        ("INSERT INTO image_faults SELECT image_id, 'cause' FROM images", [2]),
    ],
)
def test_write_skips_the_rows_of_other_sites(study, statement, expected):
    expected_rows = fetch_foreign_rows(study)
    with get_confined_study(study).transaction() as sql:
        assert sql.fetch_column(statement) == expected
    assert fetch_foreign_rows(study) == expected_rows


def test_write_into_another_site_is_rolled_back_even_if_the_caller_continues(study):
    expected_rows = fetch_foreign_rows(study)
    for statement in (
        f"INSERT INTO image_faults VALUES ({OTHER.image_id}, 'cause')",
        f"UPDATE images SET biopsy_id = {OTHER.biopsy_id}",
        f"UPDATE patients SET site = '{OTHER.site}'",
        "UPDATE accounts SET site = NULL",
        "DELETE FROM settings",
    ):
        with get_confined_study(study).transaction() as sql, raises_code("site_confined"):
            sql.execute(statement)
    assert fetch_foreign_rows(study) == expected_rows
    assert fetch_rows(get_confined_study(study), "SELECT count(*) FROM study_images") == [(2,)]


def test_statement_that_cannot_be_confined_is_refused(study):
    with get_confined_study(study).transaction() as sql:
        for statement in (
            "FROM main.patients",
            "FROM study.patients",
            "SELECT 1; FROM patients",
            "WITH a AS (SELECT 1) DELETE FROM patients",
            "TRUNCATE patients",
        ):
            with pytest.raises(ValueError, match="unqualified tables"):
                sql.execute(statement)


def test_only_the_files_of_the_site_can_be_read(study, control):
    with study.read_transaction() as sql, control.read_transaction() as control_sql:
        names, expected = set(fetch_referenced_files(sql)), set(fetch_referenced_files(control_sql))
    files = get_confined_study(study).files
    assert all(map(files.read, expected))
    assert len(names - expected) > 10
    for name in names - expected:
        with pytest.raises(PermissionDeniedError):
            files.read(name)
