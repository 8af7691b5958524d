"""Importing and exporting annotations in bulk. Every image is 128 × 96 px at 10 nm/px."""

import csv
import io
import zipfile

import numpy as np
import pytest
import shapely
from roifile import ROI_TYPE
from typer.testing import CliRunner

from benchmarks.annotations import run_round_trips
from benchmarks.support.enrolment import create_study_with_images, fetch_rows, write_image
from gbmcore import check, import_annotations
from gbmcore.batch.training import pair_by_stem
from gbmcore.cli import app
from gbmcore.imaging import PixelSize, encode_mask_png, encode_segmentation_png
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from gbmcore.study.annotation import calipers, masks
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.annotation.bulk.caliper_import import remove_imported_readings
from gbmcore.study.annotation.bulk.exporter import FORMATS, create_annotations_zip
from gbmcore.study.annotation.bulk.image_lookup import ImageLookup
from gbmcore.study.annotation.regions import Region
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.importing.sheets import records
from gbmcore.study.roles import Role, User
from tests.errors import raises_code
from tests.imaging.test_annotations import create_box_roi, create_geojson, create_roi, create_zip

ROWS, COLUMNS = np.indices((96, 128))
BAND = (ROWS >= 20) & (ROWS < 50)
LINES = [
    (None, shapely.LineString([(x, 20), (x, 20 + length)])) for x, length in ((9, 29), (50, 30), (90, 31))
]
# As ImageJ saves lines of 30 and 32 px, an area and its summary, with no scale set.
RESULTS = """ ,Label,Area,Mean,Angle,Length
1,1.tif,31,20.8,0,30
2,1.tif:0010-0025,33,21.2,-9.1,32.000
3,1.tif,81,3.6,0,0
4,Mean,48.3,15.2,-3.0,20.667
"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return create_study_with_images(tmp_path_factory.mktemp("annotations"), {"A": 2, "B": 1})


@pytest.fixture
def import_files(study, tmp_path):
    """Return a function that imports {name: content} from a new directory, and returns the results."""

    def write_and_import(files, drawn_by="ann", **options):
        directory = tmp_path / f"work {len(list(tmp_path.iterdir()))}"
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return import_annotations(study, directory, drawn_by=drawn_by, **options)

    return write_and_import


def act_as_reader(study, name):
    return study.with_user(User(name, frozenset({Role.PATHOLOGIST})))


def load_newest_mask(study, image_id):
    return masks.load_mask(study, masks.list_versions(study, image_id)[0].mask_id)


def get_statuses(results):
    return [result.status for result in results]


@pytest.mark.slow
def test_preview_changes_nothing_and_a_repeated_import_is_skipped(study, import_files):
    files = {
        "1.geojson": create_geojson(
            ("GBM", shapely.box(0, 20, 128, 50)), ("Ignore*", shapely.box(0, 0, 9, 96)), *LINES
        ),
        "A/2_mask.png": encode_mask_png(BAND),
        "3/RoiSet.zip": create_zip({"0035-0064.roi": create_box_roi("", 0, 20, 128, 50)}),
    }
    revision = study.revision()
    assert get_statuses(import_files(files, dry_run=True)) == ["ok"] * 3
    assert study.revision() == revision
    assert get_statuses(import_files(files)) == ["ok"] * 3
    for image_id in (1, 2, 3):
        np.testing.assert_array_equal(load_newest_mask(study, image_id).mask, BAND)
    np.testing.assert_array_equal(load_newest_mask(study, 1).excluded, COLUMNS < 9)
    assert fetch_rows(study, "SELECT DISTINCT author, origin, independent FROM masks") == [
        ("ann", "imported", True)
    ]
    assert fetch_rows(study, "SELECT reader, blind, thickness_nm FROM caliper_values ORDER BY 3") == [
        ("ann", True, nm) for nm in (290, 300, 310)
    ]
    assert fetch_rows(study, "SELECT DISTINCT actor FROM audit WHERE action = 'import mask'") == [
        (study.user.name,)
    ]
    assert get_statuses(import_files(files, drawn_by="ANN")) == ["skipped"] * 3
    erase_patient(study, "A", "Consent withdrawn")
    assert fetch_rows(study, "SELECT count(*) FROM mask_imports") == [(1,)]
    assert check(study) == []


def test_a_readers_versions_exclusions_and_draft_outlive_imports(study, import_files):
    reader, fold = act_as_reader(study, "ann"), Region("fold", ((0, 0), (0, 20), (95, 20), (95, 0)))
    first_id = masks.save_mask(reader, 1, ROWS < 9, base_id=None, regions=[fold])
    masks.save_draft(reader, 1, ROWS < 12, base_id=first_id)
    import_files({"1.png": encode_mask_png(BAND)})
    assert load_newest_mask(study, 1).regions == (fold,)
    assert masks.open_drawing(reader, 1).is_draft
    masks.save_mask(reader, 1, BAND & (COLUMNS > 5), base_id=masks.list_versions(study, 1)[0].mask_id)
    assert get_statuses(import_files({"1.png": encode_mask_png(BAND)})) == ["skipped"]
    assert [version.origin for version in masks.list_versions(study, 1)] == ["drawn", "imported", "drawn"]


def test_a_wrong_import_is_undone_by_importing_the_right_file_again(study, import_files):
    wrong = Segmentation(ROWS < 9, np.uint8((COLUMNS < 50) * ExclusionReason.FOLD))
    for content in (encode_mask_png(BAND), encode_segmentation_png(wrong), encode_mask_png(BAND)):
        assert get_statuses(import_files({"1.png": content})) == ["ok"]
    assert not load_newest_mask(study, 1).exclusions.any()
    import_files({"1.geojson": create_geojson(("Ignore*", shapely.box(0, 0, 9, 96)))})
    newest = load_newest_mask(study, 1)
    np.testing.assert_array_equal(newest.mask & ~newest.excluded, BAND & (COLUMNS >= 9))


def test_work_after_sight_of_a_result_is_not_blind(study, import_files):
    content = create_geojson(("GBM", shapely.box(0, 20, 128, 50)), *LINES)
    record_unblinding(act_as_reader(study, "ann"), [1], "thickness")
    import_files({"1.geojson": content})
    import_files({"2.geojson": content}, from_prediction=True)
    query = "SELECT origin, independent, blind FROM masks JOIN caliper_readings USING (image_id)"
    assert set(fetch_rows(study, query)) == {("imported", False, False), ("corrected", False, False)}
    import_files({"3.csv": "Length\n300"}, length_unit="nm", from_prediction=True)
    assert fetch_rows(study, "SELECT blind FROM sheet_readings") == [(False,)]


@pytest.mark.slow
def test_every_file_that_is_not_imported_gets_its_cause(study, import_files, tmp_path):
    results = import_files(
        {
            "1.png": encode_mask_png(BAND),
            "1.roi": create_box_roi("", 0, 0, 128, 9),
            "2.png": encode_mask_png(BAND & False),
            "2.tif": write_image(tmp_path / "copy.tif", 2, nm_per_px=10).read_bytes(),
            "3.png": encode_mask_png(~(ROWS < 5)),
            "9.png": encode_mask_png(BAND),
            "B/1.geojson": "[]",
            "bomb.zip": create_zip({f"{number}.png": b"" for number in range(20_001)}, zipfile.ZIP_STORED),
            "notes.xml": "<xml/>",
        }
    )
    assert {result.reason_code for result in results} == {
        *("several_masks_for_image", "empty_mask", None, "inverted_mask", "unknown_image"),
        *("image_of_other_biopsy", "archive_too_large", "unsupported_format"),
    }
    assert fetch_rows(study, "FROM masks") == []
    assert get_statuses(import_files({"2.png": encode_mask_png(BAND & False)}, accept_empty=True)) == ["ok"]


def test_imported_lines_replace_only_imported_lines_and_can_be_removed(study, import_files):
    rois = {f"1/{x}.roi": create_roi(ROI_TYPE.LINE, x1=x, y1=20, x2=x, y2=60) for x in (2, 3, 4)}
    import_files({"1.geojson": create_geojson(*LINES)})
    import_files(rois)
    assert fetch_rows(study, "SELECT image_id, thickness_nm FROM caliper_values") == [(1, 400)] * 3
    calipers.record_lines(act_as_reader(study, "ann"), 2, {"own": ((1, 1), (30, 1))})
    assert import_files({"2.geojson": create_geojson(*LINES)})[0].reason_code == "reading_exists"
    with raises_code("stale_selection"):
        remove_imported_readings(study, [(2, "ann")])
    remove_imported_readings(study, [(1, "ann")])
    assert fetch_rows(study, "SELECT line FROM caliper_lines") == [("own",)]


@pytest.mark.parametrize(
    ("table", "unit", "expected"),
    [
        (RESULTS, None, "missing_length_unit"),
        (RESULTS, "nm", "conflicting_units"),  # 30 nm is a valid thickness, but the areas are in pixels
        (RESULTS, "um", "value_out_of_range"),
        (RESULTS, "px", [300, 320]),
        (RESULTS.replace(",", "\t"), "px", [300, 320]),
        (" ;Length\n1;0,300\n2;0,321\n", "um", [300, 321]),
        ("Label,Length (nm)\nC:\\scans\\1.TIF,300\n", "px", [300]),
        (" ,Length\n1,0,300\n", "um", "misaligned_row"),
    ],
)
def test_a_results_table_needs_a_unit_that_fits(study, import_files, table, unit, expected):
    results = import_files({"Results of 1.xls": table}, length_unit=unit)
    stored = [nm for (nm,) in fetch_rows(study, "SELECT thickness_nm FROM sheet_readings ORDER BY 1")]
    assert (stored or results[-1].reason_code) == expected


def test_lengths_in_pixels_follow_the_scale_and_never_repeat_lines(study, import_files):
    import_files({"Results.csv": RESULTS}, length_unit="px")
    set_scale(study, [1], PixelSize(20), override=True)
    assert fetch_rows(study, "SELECT thickness_nm FROM sheet_readings ORDER BY 1") == [(600,), (640,)]
    with raises_code("reading_in_pixels"):
        records.move_readings(study, records.list_readings(study), "A", image_id=2)
    assert set(get_statuses(import_files({"Results.csv": RESULTS}, length_unit="px"))) == {"skipped"}
    import_files({"Results.csv": RESULTS.replace("1.tif", "2.tif"), "2.geojson": create_geojson(*LINES)})
    query = "SELECT (SELECT count(*) FROM sheet_readings), (SELECT count(*) FROM caliper_values)"
    assert fetch_rows(study, query) == [(2, 3)]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("masks/scan.v2.mask.png", 1),
        ("Scan.v2.tif - Image0.geojson", 1),
        ("RoiSet_scan.v2.zip", 1),
        ("scan.v2/0193-0454.roi", 1),
        ("masks/B/001.png", 3),
        ("masks/g2/001-labels.png", 4),
        ("A/001.tif.geojson", 2),
        ("masks/001.png", "ambiguous_image"),
        ("RoiSet.zip", "unknown_image"),
        ("B/scan.v2.png", "image_of_other_biopsy"),
    ],
)
def test_files_are_matched_by_name_and_directory(path, expected):
    owners = {"scans/scan.v2.tif": "A", "001.tif": "A", "scans/B/001.tif": "B", "C/g2/001.tif": "C"}
    images = [
        {
            "image_id": number,
            "file_name": name,
            "patient_id": owner,
            "biopsy": "1",
            "fingerprint": str(number),
        }
        for number, (name, owner) in enumerate(owners.items(), 1)
    ]
    if isinstance(expected, int):
        assert ImageLookup(images, {}).find_image(path)["image_id"] == expected
    else:
        with raises_code(expected):
            ImageLookup(images, {}).find_image(path)
        assert ImageLookup(images, {path: 2}).find_image(path)["image_id"] == 2


def test_an_export_has_single_values_and_no_names_unless_asked(study, import_files):
    import_files(
        {"1.geojson": create_geojson(("GBM", shapely.box(0, 20, 128, 50)), *LINES)}, drawn_by="Rossi"
    )
    content = create_annotations_zip(study, "geojson")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert not any(b"Rossi" in archive.read(name) for name in archive.namelist())
        rows = list(csv.DictReader(archive.read("caliper_values.csv").decode().splitlines()))
    assert [(float(row["length_nm"]), float(row["start_x_px"])) for row in rows] == [
        (290, 9),
        (300, 50),
        (310, 90),
    ]
    assert set(get_statuses(import_files({"all.zip": content}, drawn_by="Rossi"))) == {"skipped"}
    with zipfile.ZipFile(io.BytesIO(create_annotations_zip(study, "imagej", free_text=True))) as archive:
        assert "A/1_RoiSet.zip" in archive.namelist()


@pytest.mark.slow
def test_masks_pass_unchanged_from_study_to_study_through_each_format(tmp_path):
    assert [trip.identical_count for trip in run_round_trips(tmp_path, mask_count=3)] == [3] * len(FORMATS)


def test_training_pairs_a_micrograph_with_its_roi_set(tmp_path):
    image, roi_set = write_image(tmp_path / "a.tif", 1), tmp_path / "a_RoiSet.zip"
    roi_set.write_bytes(create_zip({"0035-0064.roi": create_box_roi("", 0, 20, 128, 50)}))
    assert pair_by_stem(tmp_path, tmp_path).pairs == {image: roi_set}


def test_the_command_imports_annotations_only_with_an_author(study, tmp_path):
    (path := tmp_path / "1.roi").write_bytes(create_box_roi("", 0, 20, 128, 50))
    arguments = ["import", str(study.folder), str(path)]
    assert "--drawn-by" in CliRunner().invoke(app, arguments).stderr
    assert "would change: 1" in CliRunner().invoke(app, [*arguments, "--drawn-by", "ann", "--dry-run"]).stdout
    assert fetch_rows(study, "FROM masks") == []
    assert CliRunner().invoke(app, [*arguments, "--drawn-by", "ann"]).exit_code == 0
    assert fetch_rows(study, "SELECT membrane_px FROM masks") == [(30 * 128,)]
