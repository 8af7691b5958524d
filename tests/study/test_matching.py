import pytest

from gbmcore.study.importing.matching import Match, MatchBy, match_paths

BIOPSIES = {
    "007": ["1"],
    "P-1": ["1"],
    "P-10": ["1"],
    "P-1-B": ["1"],
    "Zoë": ["1"],
    "P-2": ["1", "2"],
    "2": ["1"],
}


def match_file(file, image_list=(), by=None):
    return match_paths([file], BIOPSIES, image_list, by=by)[0]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("scans/007/a.tif", ("007", "1", None)),
        ("scans\\p-1\\glom 3\\a.tif", ("P-1", "1", "3")),
        ("Zoe\u0308/a.tif", ("Zoë", "1", None)),
        ("P-2/2/img_007.tif", ("P-2", "2", None)),
        ("007_g02_x5000.tif", ("007", "1", "2")),
        ("P-10_a.tif", ("P-10", "1", None)),
        ("P-1-B_a.tif", ("P-1-B", "1", None)),
        ("kidney P-2 b1 G4.dm3", ("P-2", "1", "4")),
    ],
)
def test_a_path_gives_its_patient_biopsy_and_glomerulus(file, expected):
    result = match_file(file)
    assert (result.patient_id, result.biopsy, result.glomerulus) == expected


@pytest.mark.parametrize(
    ("file", "expected_text"),
    [
        ("img_007.tif", "No enrolled patient"),
        ("7/a.tif", "No enrolled patient"),
        ("P-100_a.tif", "No enrolled patient"),
        ("007.tif", "only a counter"),
        ("P-1/P-10_a.tif", "both P-1 and P-10"),
        ("P-1_vs_P-10.tif", "several patients"),
        ("P-2/a.tif", "biopsies 1, 2"),
    ],
)
def test_ambiguous_path_is_not_matched(file, expected_text):
    result = match_file(file)
    assert result.patient_id is None
    assert expected_text in result.problem


def test_explicit_strategy_resolves_ambiguity():
    assert match_file("007.tif", by=MatchBy.FILE_NAME).patient_id == "007"
    assert match_file("P-1/P-10_a.tif", by=MatchBy.SUBFOLDER).patient_id == "P-1"


@pytest.mark.parametrize("listed_path", ["a.tif", "A.TIF", "a", "day 1/a.tif", "D:\\scans\\day 1\\a.tif"])
def test_image_list_paths_are_normalized(listed_path):
    result = match_file(
        "scans/day 1/a.tif", [Match(listed_path, "P-2", "2", "5"), Match("day 2/a.tif", "007", "1")]
    )
    assert result == Match("scans/day 1/a.tif", "P-2", "2", "5", MatchBy.LIST)


def test_shared_file_name_is_resolved_by_directory():
    image_list = [Match("a.tif", "007", "1", "1"), Match("a.tif", "P-1", "1", "2")]
    result = match_paths(["007/a.tif", "P-1/a.tif", "loose/a.tif"], BIOPSIES, image_list)
    assert [match.glomerulus for match in result] == ["1", "2", None]
    assert "several biopsies" in result[2].problem


def test_list_entry_does_not_match_two_files():
    result = match_paths(["monday/a.tif", "tuesday/a.tif"], BIOPSIES, [Match("a.tif", "007", "1")])
    assert all("several folders" in match.problem for match in result)


def test_list_entry_that_contradicts_the_directory_is_reported():
    assert "folder of P-1" in match_file("P-1/a.tif", [Match("a.tif", "007", "1")]).problem
