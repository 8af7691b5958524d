"""`gbm slide analyze` and the figures, on phantoms of known geometry."""

import json

import cv2
import numpy as np
import pytest
import shapely
from scipy.stats import binomtest
from typer.testing import CliRunner

from benchmarks.support import slides as phantom
from benchmarks.support.slides import NM_PER_PX, create_disc, create_phantom, write_color_model
from gbmcore import analyze_slides, load_model
from gbmcore.cli import app
from gbmcore.segmentation import STARTER_PATH
from gbmcore.simulation.slides import write_pyramid
from gbmcore.statistics.light_microscopy import SlideFigures, estimate_sclerotic_fraction, pool_slides
from tests.errors import raises_code


def read_polygons(path, class_name):
    features = json.loads(path.read_text())["features"]
    return [
        shapely.geometry.shape(each["geometry"])
        for each in features
        if each["properties"]["classification"]["name"] == class_name
    ]


def test_command_counts_and_outlines_in_full_resolution_pixels(slide_path, model_path, tmp_path):
    arguments = ["slide", "analyze", slide_path, "--model", model_path, "--json", "--out", tmp_path / "out"]
    result = json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)
    assert (result["status"], result["glomerulus_count"], result["sclerotic_count"]) == ("ok", 4, 1)
    assert result["ifta_fraction"] == pytest.approx(phantom.IFTA.area / phantom.TISSUE.area, abs=0.025)
    (polygon,) = read_polygons(tmp_path / "out/slide.geojson", "sclerotic_glomerulus")
    expected = create_disc(phantom.SCLEROTIC_CENTERS[0])
    assert polygon.centroid.distance(expected.centroid) < 3
    assert polygon.area == pytest.approx(expected.area, rel=0.1)


def test_glomeruli_on_tile_borders_count_once_and_tiles_agree_with_the_whole(tmp_path):
    # Tiles of 64 working pixels meet at multiples of 128 slide pixels.
    write_pyramid(
        path := tmp_path / "a.tif",
        create_phantom(open_centers=[(512, 256), (768, 300), (950, 384)]),
        NM_PER_PX,
    )
    outlines = []
    for tile_px in (64, 1024):
        model = write_color_model(tmp_path / f"{tile_px}.onnx", tile_px=tile_px)
        (result,) = analyze_slides(path, model=model, out=tmp_path / str(tile_px))
        assert result.glomerulus_count == 4
        outlines.append((tmp_path / str(tile_px) / "a.geojson").read_text())
    assert outlines[0] == outlines[1]


def test_touching_glomeruli_are_separated(tmp_path, model_path):
    cv2.imwrite(
        path := tmp_path / "a.png",
        create_phantom(open_centers=[(500, 250), (580, 250), (660, 265)])[..., ::-1],
    )
    (result,) = analyze_slides(path, model=model_path, nm_per_px=NM_PER_PX)
    assert result.glomerulus_count == 4


def test_classes_that_were_not_taught_give_no_figure(slide_path, tmp_path):
    (result,) = analyze_slides(slide_path, model=write_color_model(tmp_path / "a.onnx", ("glomerulus",)))
    assert (result.glomerulus_count, result.sclerotic_count, result.ifta_fraction) == (3, None, None)


@pytest.mark.parametrize("color", [(255, 255, 255), (238, 240, 236), (245, 238, 215), (0, 0, 0)])
def test_blank_glass_gives_no_count(tmp_path, model_path, color):
    pixels = np.random.default_rng(0).normal(color, 3, (600, 900, 3)).clip(0, 255).astype(np.uint8)
    cv2.circle(pixels, (300, 300), 12, (90, 40, 120), -1)  # dust
    write_pyramid(path := tmp_path / "a.tif", pixels, NM_PER_PX)
    (result,) = analyze_slides(path, model=model_path)
    assert (result.status, result.reason_code, result.glomerulus_count) == (
        "not_measurable",
        "no_tissue",
        None,
    )


def test_bad_files_are_refused_and_the_batch_continues(slide_path, model_path, tmp_path):
    (tmp_path / "damaged.svs").write_bytes(slide_path.read_bytes()[:30_000])
    write_pyramid(tmp_path / "no-scale.tif", create_phantom(), None)
    results = analyze_slides(tmp_path, model=model_path)
    assert [(each.status, each.reason_code) for each in results] == [
        ("refused", "corrupt_file"),
        ("uncalibrated", "scale_missing"),
        ("ok", None),
    ]


@pytest.mark.slow
def test_worker_processes_and_a_cluster_give_the_same_result(slide_path, model_path):
    from distributed import LocalCluster

    expected = list(analyze_slides(slide_path, model=model_path))
    assert list(analyze_slides(slide_path, model=model_path, workers=2)) == expected
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert (
            list(analyze_slides(slide_path, model=model_path, scheduler=cluster.scheduler_address))
            == expected
        )


def test_only_an_unedited_output_is_replaced(slide_path, model_path, tmp_path):
    def analyze():
        list(analyze_slides(slide_path, model=model_path, out=tmp_path))
        return sorted(path.name for path in tmp_path.glob("*.geojson"))

    assert analyze() == analyze() == ["slide.geojson"]
    edited = (tmp_path / "slide.geojson").read_text().replace("sclerotic_glomerulus", "glomerulus")
    (tmp_path / "slide.geojson").write_text(edited)
    assert analyze() == ["slide.geojson", "slide~2.geojson"]
    assert (tmp_path / "slide.geojson").read_text() == edited


def test_models_of_the_other_structure_are_refused(slide_path, model_path):
    with raises_code("not_a_slide_model"):
        analyze_slides(slide_path, model=STARTER_PATH)
    with raises_code("slide_model"):
        load_model(model_path)


@pytest.mark.parametrize(("count", "sclerotic_count"), [(20, 5), (7, 0), (3, 3)])
def test_sclerosis_has_the_exact_binomial_interval(count, sclerotic_count):
    estimate = estimate_sclerotic_fraction(count, sclerotic_count)
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(sclerotic_count, count).proportion_ci())


def test_serial_sections_are_not_added_and_ifta_is_pooled_by_area():
    slides = [SlideFigures(10, 4, 1.0, 2.0), SlideFigures(12, 3, 1.0, 8.0), SlideFigures()]
    pooled = pool_slides(slides, slides)
    assert (pooled.glomerulus_count, pooled.sclerotic_count, pooled.ifta_fraction) == (12, 3, 0.2)
