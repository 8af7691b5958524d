"""QuPath and ImageJ shapes. Expected pixels come from geometry, or from shapely."""

import io
import json
import zipfile

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from benchmarks.annotations import create_arc_segmentation
from gbmcore.imaging import encode_segmentation_geojson, encode_segmentation_png, read_segmentation
from gbmcore.imaging.annotations import Caliper, interpret_shapes
from gbmcore.imaging.geojson import decode_geojson
from gbmcore.imaging.imagej import decode_imagej, encode_roi_set
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared

SHAPE = (120, 160)
ROWS, COLUMNS = np.indices(SHAPE)


def create_roi(roitype, name="", **fields):
    return ImagejRoi(roitype=roitype, name=name, **fields).tobytes()


def create_box_roi(name, left, top, right, bottom, roitype=ROI_TYPE.RECT, **fields):
    return create_roi(roitype, name, left=left, top=top, right=right, bottom=bottom, **fields)


def create_zip(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_geojson(*features):
    return json.dumps(
        [
            {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name}}
            for name, shape in features
        ]
    )


def select_box(left, top, right, bottom):
    return (left <= COLUMNS) & (right > COLUMNS) & (top <= ROWS) & (bottom > ROWS)


def read_imagej(*files, mask_class=None, shape=SHAPE):
    return interpret_shapes(decode_imagej(*files), shape, mask_class)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(arrays(bool, (7, 9)), arrays(np.uint8, (7, 9), elements=sampled_from([0, 0, 1, 12, 13, 255])))
def test_any_segmentation_round_trips_through_both_vector_formats(mask, exclusions):
    original = Segmentation(mask, exclusions, "Too unsure.", "low_confidence")
    calipers = [Caliper((0, 1.25), (6, 3.5), "Dr 2"), Caliper((1, 1), (2, 2))]
    for shape_set in (
        decode_imagej(encode_roi_set(original, calipers)),
        decode_geojson(encode_segmentation_geojson(original, calipers)),
    ):
        result = interpret_shapes(shape_set, mask.shape, None)
        np.testing.assert_array_equal(result.segmentation.mask, mask)
        np.testing.assert_array_equal(result.segmentation.exclusions, exclusions)
        assert result.segmentation.refusal_code == "low_confidence"
        assert (result.calipers, result.remarks) == (calipers, [])


@pytest.mark.slow
@pytest.mark.parametrize("encode", [encode_segmentation_png, encode_segmentation_geojson, encode_roi_set])
def test_100_masks_round_trip_with_their_exclusions(encode):
    for seed in range(100):
        expected = create_arc_segmentation(seed)
        content = encode(expected)
        result = read_segmentation(
            content.encode() if isinstance(content, str) else content, expected.mask.shape
        )
        np.testing.assert_array_equal(result.mask, expected.mask)
        np.testing.assert_array_equal(result.exclusions, expected.exclusions)


def test_a_line_through_one_pixel_center_has_each_formats_own_coordinates():
    expected = [Caliper((10, 20), (40, 20))]
    assert read_imagej(create_roi(ROI_TYPE.LINE, x1=20, y1=10, x2=20, y2=40)).calipers == expected
    qupath = create_geojson((None, shapely.LineString([(20.5, 10.5), (20.5, 40.5)])))
    assert interpret_shapes(decode_geojson(qupath), SHAPE, None).calipers == expected


def test_imagej_areas_are_measured_from_pixel_corners():
    np.testing.assert_array_equal(
        read_segmentation(create_box_roi("", 10, 20, 50, 30), SHAPE).mask, select_box(10, 20, 50, 30)
    )
    oval = read_segmentation(create_box_roi("", 10, 20, 110, 80, ROI_TYPE.OVAL), SHAPE).mask
    np.testing.assert_array_equal(oval, np.hypot((COLUMNS + 0.5 - 60) / 50, (ROWS + 0.5 - 50) / 30) < 1)
    # The diagonal passes through pixel centres, which ImageJ's PolygonFiller gives to the area on its left.
    triangle = read_segmentation(
        ImagejRoi.frompoints([(0, 0), (9, 9), (0, 9)], name="").tobytes(), SHAPE
    ).mask
    np.testing.assert_array_equal(triangle, (COLUMNS <= ROWS) & (ROWS < 9))


def test_a_spline_is_fitted_through_its_nodes():
    angles = np.arange(8) * np.pi / 4
    roi = ImagejRoi.frompoints(60 + 50 * np.column_stack([np.cos(angles), np.sin(angles)]), name="")
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    # The octagon through these nodes has 90% of the circle's area.
    assert read_segmentation(roi.tobytes(), SHAPE).mask.sum() == pytest.approx(np.pi * 50**2, rel=0.01)


def test_an_inner_outline_is_a_hole_and_overlapping_outlines_are_merged():
    boxes = {"0050-0050": (10, 10, 90, 90), "0050-0050-1": (20, 20, 80, 80), "0015-0100": (85, 10, 150, 20)}
    roi_set = create_zip({f"{name}.roi": create_box_roi("", *box) for name, box in boxes.items()})
    outer, inner, branch = (select_box(*box) for box in boxes.values())
    np.testing.assert_array_equal(read_segmentation(roi_set, SHAPE).mask, outer & ~inner | branch)


def test_ignore_regions_are_exclusions_and_every_unused_shape_is_named():
    line = shapely.LineString([(5, 5), (5, 35)])
    features = [
        (None, shapely.box(0, 10, 160, 40)),
        ("Ignore*", shapely.box(0, 0, 30, 60)),
        ("Ignore: fold", shapely.box(100, 0, 130, 60)),
        ("Region*", shapely.box(0, 0, 160, 120)),
        (None, line),
        ("Scale bar", line),
        ("Foot process", line),
        (None, shapely.LineString([(0, 0), (5, 5), (9, 0)])),
        ("Slit", shapely.Point(3, 3)),
    ]
    result = interpret_shapes(decode_geojson(create_geojson(*features)), SHAPE, None)
    np.testing.assert_array_equal(result.segmentation.mask, select_box(0, 10, 160, 40))
    expected = (
        select_box(0, 0, 30, 60) * ExclusionReason.OTHER + select_box(100, 0, 130, 60) * ExclusionReason.FOLD
    )
    np.testing.assert_array_equal(result.segmentation.exclusions, expected)
    assert len(result.calipers) == 1
    assert all(
        name in result.remarks[0] for name in ("Region*", "Scale bar", "Foot process", "polyline", "Slit")
    )


def test_an_arrow_is_not_a_caliper():
    result = read_imagej(create_roi(ROI_TYPE.LINE, subtype=ROI_SUBTYPE.ARROW, x1=1, y1=1, x2=30, y2=1))
    assert (result.calipers, result.remarks) == ([], ["Not imported: 1 arrow."])


@pytest.mark.parametrize(
    ("create_content", "code"),
    [
        (lambda: create_zip({"a.roi": bytes(33 * 2**20)}), "archive_too_large"),
        (lambda: create_zip({"a.roi": b"Iout"}, zipfile.ZIP_BZIP2), "unsupported_archive"),
        (lambda: create_zip({"a.docx": b"text"}), "unsupported_format"),
        (lambda: create_box_roi("", 0, 0, 9, 9)[:40], "corrupt_file"),
        (lambda: create_box_roi("", 0, 0, 900, 9), "polygons_outside_image"),
        (lambda: create_roi(ROI_TYPE.LINE, x2=9), "no_polygons"),
        (
            lambda: create_zip({f"{n}.roi": create_box_roi("", 0, 0, 9, 9, position=n) for n in (1, 2)}),
            "image_stack",
        ),
        (
            lambda: create_zip({f"{n}.roi": create_box_roi("", 0, 0, 9, 9) for n in "AB"}),
            "ambiguous_mask_class",
        ),
    ],
)
def test_an_invalid_imagej_file_is_refused(create_content, code):
    with raises_code(code):
        read_segmentation(create_content(), SHAPE)


@needs_shared
@pytest.mark.parametrize(
    ("name", "area_px"),  # as ImageJ fills them
    [("polygon", 7164), ("oval", 994), ("composite-rect-in-rect", 2004), ("composite-brush-donut", 18)],
)
def test_real_rois_have_their_area_in_imagej(name, area_px):
    assert read_segmentation(SHARED / "annotations" / f"{name}.roi", (300, 300)).mask.sum() == area_px
