"""Fallback scales, concurrent edits, redactions, and the recheck of format 1 images."""

import cv2
import numpy as np
import pytest
import tifffile

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_measurement, write_image
from benchmarks.support.image_files import create_texture, format_amt_description, write_mrc, write_specimen
from gbmcore.imaging import Box, Micrograph, PixelSize
from gbmcore.store import micrographs
from gbmcore.store.rounds import fetch_unpredicted_image_ids
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.cohort import images
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.prediction import predict_missing
from gbmcore.study.jobs.training_set import Source, load_example
from gbmcore.web.viewer.images import load_display_pixels
from tests.errors import raises_code

REGION = Box(20, 30, 60, 100)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    return create_study_with_images(directory, {"A": 1})


def count_measurements(study):
    return fetch_rows(study, "SELECT count(*) FROM current_measurements")[0][0]


def add_format_1_image(study, path, pixels, nm_per_px, source):
    """Insert the record that 0.3.0 made of `path`, as the migration leaves it."""
    with study.transaction() as sql:
        image_id = micrographs.insert_image(
            sql,
            [],
            biopsy_id=1,
            file_name=path.name,
            original_file=study.files.put_file(path),
            picture_file=study.files.put(cv2.imencode(".png", pixels)[1].tobytes(), ".png"),
            fingerprint=Micrograph(pixels).fingerprint,
            height_px=pixels.shape[0],
            width_px=pixels.shape[1],
            stated_nm_per_px=None if source == "typed" else nm_per_px,
            nm_per_px=nm_per_px,
            scale_source=source,
        )
        sql.insert("unchecked_images", image_id=image_id)
    return image_id


@pytest.mark.parametrize(("stated", "expected"), [(8, 8), (None, 5), (80, None)])
def test_fallback_scale_is_ignored_for_a_file_that_states_one(study, tmp_path, stated, expected):
    path = write_image(tmp_path / "new.tif", 9, nm_per_px=stated)
    images.add_micrograph(study, path, "A", pixel_size=PixelSize(5))
    assert images.get_image_record(study, 2)["nm_per_px"] == pytest.approx(expected)


def test_audit_trail_names_the_added_file(study):
    assert fetch_rows(study, "SELECT file_name FROM audit WHERE action = 'add image'") == [("1.tif",)]


def test_concurrent_edits_conflict(study):
    displayed = images.get_image_records(study, [1])
    images.set_scale(study, [1], PixelSize(10.1))
    images.confirm_caption(study, 1, Box(80, 0, 96, 128))
    for edit in (
        lambda: images.set_scale(study, [1], PixelSize(9.9), expected=displayed),
        lambda: images.confirm_scale(study, [1], expected=displayed),
        lambda: images.confirm_caption(study, 1, None, expected=displayed),
    ):
        with raises_code("concurrent_edit"):
            edit()


@pytest.mark.parametrize("caption", [None, Box(80, 0, 96, 128)])
def test_redaction_hides_pixels_and_results_until_removed(study, caption):
    images.confirm_caption(study, 1, caption)
    record_measurement(study, 1)
    original = load_display_pixels(study, find_image(study, 1))
    images.add_redaction(study, 1, REGION)
    image, record = find_image(study, 1), images.get_image_record(study, 1)
    assert (image.caption_box, image.redactions, count_measurements(study)) == (caption, (REGION,), 0)
    for layer in (load_display_pixels(study, image), load_pixels(study, image), image.compute_valid_area()):
        assert not layer[REGION.slices].any()
    thumbnail = cv2.imdecode(
        np.frombuffer(images.load_thumbnail(study, record), np.uint8), cv2.IMREAD_GRAYSCALE
    )
    assert thumbnail[60:115, 80:200].max() < 10
    images.remove_redaction(study, 1, REGION)
    np.testing.assert_array_equal(load_display_pixels(study, find_image(study, 1)), original)
    assert count_measurements(study) == 1


@pytest.mark.slow
def test_redacted_pixels_are_neither_predicted_nor_trained_on(tmp_path):
    study, region = create_study_with_images(tmp_path, {"A": 0}), Box(0, 0, 320, 640)
    images.add_micrograph(study, write_specimen(tmp_path / "a.tif"), "A")

    def predict_mask():
        predict_missing(study)
        ((mask_id, file),) = fetch_rows(
            study, "SELECT mask_id, mask_file FROM predictions JOIN masks USING (mask_id)"
        )
        return mask_id, cv2.imread(study.files.path(file), cv2.IMREAD_GRAYSCALE)[region.slices]

    first_mask_id, first_mask = predict_mask()
    assert first_mask.any()
    images.add_redaction(study, 1, region)
    with study.read_transaction() as sql:
        assert fetch_unpredicted_image_ids(sql) == [1]
    assert not predict_mask()[1].any()
    example = load_example(study, Source(1, first_mask_id, test=False))
    assert not example.labelled[region.slices].any()
    assert np.ptp(example.pixels[region.slices]) == 0


@pytest.mark.parametrize(
    ("box", "code"), [(Box(0, 0, 97, 9), "region_outside_image"), (Box(0, 0, 96, 128), "region_covers_image")]
)
def test_invalid_redaction_is_refused(study, box, code):
    with raises_code(code):
        images.add_redaction(study, 1, box)


@pytest.mark.slow
def test_upgrade_withdraws_only_scales_that_the_original_does_not_support(study, tmp_path):
    edited = {"description": format_amt_description(), "software": "Adobe Photoshop"}
    cases = [
        ({"description": format_amt_description()}, 10, "AMT header", 10),
        ({"description": format_amt_description(150)}, 1000 / 150, "AMT header", None),
        (edited, 10, "AMT header", None),
        (edited, 10, "file, confirmed", 10),
        (edited, 20, "typed", 20),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.01}}, 20, "OME header", None),
        ({"resolution": (300, 150)}, 10, "typed", None),
        ({"imagej": True, "metadata": {"Info": format_amt_description()}}, None, None, 10),
    ]
    for seed, (options, nm_per_px, source, _) in enumerate(cases):
        tifffile.imwrite(tmp_path / "old.tif", create_texture(seed), **options)
        add_format_1_image(study, tmp_path / "old.tif", create_texture(seed), nm_per_px, source)
    records = images.get_image_records(open_study(study.folder), range(2, len(cases) + 2))
    assert [record["nm_per_px"] for record in records] == [expected for *_, expected in cases]
    assert all(record["nm_per_px"] or record["scale_doubt"] for record in records)
    assert fetch_rows(study, "FROM unchecked_images") == []


def test_format_1_mrc_keeps_its_orientation_and_is_still_a_duplicate(study, tmp_path):
    signed = (create_texture().astype(np.int16) - 128).astype(np.int8)
    path = write_mrc(tmp_path / "old.mrc", signed)
    image_id = add_format_1_image(study, path, signed.view(np.uint8), 10, "MRC header")
    record_measurement(study, image_id)
    image = find_image(open_study(study.folder), image_id)
    np.testing.assert_array_equal(load_pixels(study, image), create_texture())
    assert count_measurements(study) == 0
    study.files.remove([image.picture_file])
    assert images.add_micrograph(study, path, "A") == images.AddedImage(
        image_id, is_new=False, has_scale=True
    )
    np.testing.assert_array_equal(load_pixels(study, find_image(study, image_id)), create_texture())
