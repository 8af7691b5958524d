"""Reading slides, their scales and their annotation files."""

import cv2
import numpy as np
import pytest
import tifffile

from benchmarks.support.slides import NM_PER_PX, create_phantom
from gbmcore.imaging import Box, PixelSize, read_micrograph
from gbmcore.imaging.slide import open_slide, resolve_slide_scale
from gbmcore.simulation.slides import simulate_slide, write_pyramid
from gbmcore.structures.glomeruli.labels import LabelKind
from gbmcore.study.slides.exchange import read_outline_file, suggest_kind
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared

APERIO_XML = b"""<Annotations><Annotation Id="4" Name="">
<Attributes><Attribute Name="Description" Value=""/></Attributes><Regions>
<Region Type="2"><Vertices><Vertex X="100" Y="100"/><Vertex X="300" Y="200"/></Vertices></Region>
<Region Type="0" NegativeROA="1"><Vertices>
<Vertex X="190" Y="140"/><Vertex X="210,5" Y="140"/><Vertex X="210" Y="160"/></Vertices></Region>
<Region Type="4"><Vertices><Vertex X="0" Y="0"/><Vertex X="9" Y="9"/></Vertices></Region>
</Regions></Annotation></Annotations>"""


@pytest.mark.parametrize("downsample", [1, 2, 5, 16])
def test_region_is_the_reduced_image_wherever_it_is_cut(slide_path, downsample):
    slide = open_slide(slide_path)
    whole = slide.read_region(Box(0, 0, *slide.compute_shape(downsample)), downsample).astype(int)
    expected = cv2.resize(
        create_phantom(), None, fx=1 / downsample, fy=1 / downsample, interpolation=cv2.INTER_AREA
    )
    assert np.abs(whole[: len(expected), : expected.shape[1]] - expected).mean() < 6
    box = Box(7, 11, 30, 50)
    # The last level is reduced 15.85 times, so a read starts up to half a slide pixel off its grid.
    tolerance = 255 * 0.5 / downsample if downsample == 16 else 3
    assert np.abs(slide.read_region(box, downsample) - whole[box.slices]).max() <= tolerance


def test_scale_is_read_from_a_pyramid_and_from_a_plain_tiff(slide_path, tmp_path):
    assert open_slide(slide_path).pixel_size.nm_per_px == pytest.approx(NM_PER_PX)
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        create_phantom(),
        imagej=True,
        resolution=(0.5, 0.5),
        metadata={"unit": "um"},
    )
    assert open_slide(path).pixel_size.nm_per_px == pytest.approx(2000)


@pytest.mark.parametrize("dpi", [72, 300, 2400])
def test_print_resolution_is_no_scale(tmp_path, dpi):
    write_pyramid(path := tmp_path / "a.tif", create_phantom(), 2.54e7 / dpi)
    assert open_slide(path).pixel_size is None


@pytest.mark.parametrize(
    ("stated", "given", "shape", "code"),
    [
        (None, None, (9, 9), "scale_missing"),
        (None, 0.25, (9, 9), "scale_implausible"),
        (250, 500, (9, 9), "scale_conflict"),
        (None, 5000, (100_000, 100_000), "slide_too_large"),
    ],
)
def test_unusable_scale_is_refused(stated, given, shape, code):
    with raises_code(code):
        resolve_slide_scale(stated and PixelSize(stated), shape, given=given and PixelSize(given))


@pytest.mark.parametrize("kept_fraction", [0.01, 0.5, 0.85, 0.99])
def test_truncated_slide_is_refused(slide_path, kept_fraction):
    content = slide_path.read_bytes()
    slide_path.write_bytes(content[: round(kept_fraction * len(content))])
    with raises_code("corrupt_file"):
        open_slide(slide_path)


def test_several_scenes_and_a_label_stored_as_a_level_are_refused(tmp_path):
    pixels = create_phantom()
    for name, second, options in (
        ("a.ome.tif", pixels, {}),
        ("b.tif", pixels[:200, :200], {"subfiletype": 1}),
    ):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.write(pixels, tile=(256, 256))
            tiff.write(second, tile=(256, 256), **options)
        with raises_code("image_stack"):
            open_slide(tmp_path / name)


@needs_shared
def test_aperio_file_gives_the_scale_of_its_header():
    assert open_slide(SHARED / "slides/skin.svs").pixel_size.nm_per_px == pytest.approx(499)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_color_photograph_is_not_a_micrograph_but_a_tinted_or_marked_one_is(tmp_path, suffix):
    path, pixels = tmp_path / f"a{suffix}", simulate_slide(0, shape=(200, 300), glomerulus_count=1).pixels
    cv2.imwrite(path, pixels)
    with raises_code("not_electron_micrograph"):
        read_micrograph(path)
    gray = np.repeat(pixels[..., 1:2], 3, axis=2)
    for image in (
        cv2.arrowedLine(gray.copy(), (0, 0), (200, 150), (0, 0, 255), 9),
        (gray * [0.7, 0.85, 1]).astype(np.uint8),
    ):
        cv2.imwrite(path, image)
        assert read_micrograph(path).pixels.shape == (200, 300)


def test_aperio_ellipse_with_a_hole():
    outlines = read_outline_file(APERIO_XML)
    assert (outlines.class_counts, outlines.other_count) == ({"Layer 4": 1}, 1)
    ellipse, hole = outlines.areas[0].rings
    assert cv2.contourArea(np.float32(ellipse)) == pytest.approx(np.pi * 100 * 50, rel=0.01)
    assert hole[1].tolist() == [210.5, 140]


@needs_shared
@pytest.mark.parametrize("name", ["aperio.xml", "qupath.geojson"])
def test_real_annotation_files_are_read(name):
    content = (SHARED / "annotations" / name).read_bytes()
    assert len(read_outline_file(content).areas) == content.count(b"<Region ") + content.count(b'"Polygon"')


@pytest.mark.parametrize("content", [b"", b"<Other/>", APERIO_XML[:200]])
def test_other_files_are_refused_as_outlines(content):
    with raises_code("invalid_aperio_xml"):
        read_outline_file(content)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Glomeruli", LabelKind.GLOMERULUS),
        ("Non-sclerotic glomerulus", LabelKind.GLOMERULUS),
        ("nonsclerotic", LabelKind.GLOMERULUS),
        ("Segmental sclerosis", LabelKind.GLOMERULUS),
        ("GLOBALLY_SCLEROTIC_GLOMERULI", LabelKind.SCLEROTIC),
        ("Arteriosclerosis", None),
        ("not_glomerulus", None),
        ("Interstitial fibrosis", LabelKind.IFTA),
        ("ifta_region", LabelKind.IFTA_REGION),
        ("Layer 1", None),
        ("Periglomerular fibrosis", None),
        ("Cortex without IFTA", None),
        ("Nonglomerulus", None),
    ],
)
def test_class_names_suggest_kinds(name, expected):
    assert suggest_kind(name) is expected
