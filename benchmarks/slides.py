"""The slide recipes: accuracy on real regions and on simulated IFTA, and speed on a whole slide.

python -m benchmarks.slides accuracy DIR [--minutes 7]   trains DIR/<recipe>.onnx unless it exists
python -m benchmarks.slides speed DIR
python -m benchmarks.slides ifta [--minutes 1]
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile
import typer

from benchmarks.command import run_gbm
from benchmarks.support.browser import Server, launch_chromium, open_page, wait_until_idle
from benchmarks.support.shared import SHARED
from benchmarks.support.users import create_user_study
from gbmcore import add_slide, analyze_slides, create_study
from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.polygons import trace_polygons
from gbmcore.imaging.slide import open_slide
from gbmcore.segmentation.slide_model import SlideClass, load_slide_model
from gbmcore.simulation.slides import simulate_slide
from gbmcore.structures.glomeruli.analysis import analyze_slide
from gbmcore.structures.glomeruli.objects import SlideObject
from gbmcore.structures.glomeruli.scores import DetectionScores, score_detections
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.roles import Role

SLIDES = SHARED / "slides"
NM_PER_PX = {"sclerosis": 3000, "pas": 2015}
SLIDE_SHAPE, SLIDE_NM_PER_PX, TILE_PX = (25_000, 50_000), 250, 512
CORE_WIDTH_NM, CORE_PERIOD_NM = 1.2e6, 4.096e6  # bands of tissue, as needle cores lie on a slide

app = typer.Typer()


def score_model(model_path: Path, dataset: str, image_step: int = 1) -> DetectionScores:
    """Score the model on the test images. Each connected component of a mask's class is one glomerulus."""
    model, total = load_slide_model(model_path), DetectionScores()
    for path in sorted((SLIDES / dataset / "test/images").iterdir())[::image_step]:
        mask = cv2.imread(SLIDES / dataset / "test/masks" / f"{path.stem}.png", cv2.IMREAD_UNCHANGED)
        expected = [
            SlideObject(name, polygon)
            for value, name in enumerate((SlideClass.GLOMERULUS, SlideClass.SCLEROTIC), start=1)
            for polygon in trace_polygons(mask == value)
        ]
        try:
            predicted = analyze_slide(open_slide(path), PixelSize(NM_PER_PX[dataset]), model).objects
        except NotMeasurableError:
            predicted = ()
        total += score_detections(predicted, expected)
    return total


@app.command()
def accuracy(
    models: Path, minutes: float = 7, recipes: str = "fast,ginley", comparison_step: int = 4
) -> None:
    """Both recipes are compared on every `comparison_step`th test region, because ginley is slow."""
    for recipe in recipes.split(","):
        if not (path := models / f"{recipe}.onnx").exists():
            options = [
                "--images",
                SLIDES / "sclerosis/train/images",
                "--masks",
                SLIDES / "sclerosis/train/masks",
            ]
            options += ["--classes", "glomerulus,sclerotic_glomerulus", "--nm-per-px", NM_PER_PX["sclerosis"]]
            run = run_gbm("slide", "train", *options, "--recipe", recipe, "--minutes", minutes, "--out", path)
            print(f"{recipe}: trained in {run.seconds:.0f} s and {run.peak_mb:.0f} MB", flush=True)
        whole_sets = [(dataset, 1) for dataset in NM_PER_PX if recipe == "fast"]
        for dataset, image_step in [*whole_sets, ("sclerosis", comparison_step)]:
            scores = score_model(path, dataset, image_step)
            print(
                f"  {recipe} on {dataset}/test[::{image_step}]: F1 {scores.f1:.3f}, balanced accuracy "
                f"{scores.balanced_accuracy}, {scores}",
                flush=True,
            )


def write_large_slide(path: Path, shape: tuple[int, int]) -> None:
    """Write a pyramid whose bands of tissue repeat one real region."""
    region = cv2.imread(sorted((SLIDES / "sclerosis/test/images").iterdir())[-1])[..., ::-1]

    def generate_tiles(level_shape: tuple[int, ...], nm_per_px: float) -> Iterator[bytes]:
        # The pattern repeats after a whole number of tiles, so that each distinct tile is encoded once.
        period = max(round(CORE_PERIOD_NM / nm_per_px / TILE_PX), 1)
        encoded = {}
        for row, col in np.ndindex(*(-(-side // TILE_PX) for side in level_shape)):
            is_glass = row % period * TILE_PX * nm_per_px > CORE_WIDTH_NM
            if (key := (period - 1, 0) if is_glass else (row % period, col % period)) not in encoded:
                rows, cols = (
                    (np.indices((TILE_PX,) * 2)[axis] + key[axis] * TILE_PX) * nm_per_px % CORE_PERIOD_NM
                    for axis in (0, 1)
                )
                coordinates = (np.float32(each / NM_PER_PX["sclerosis"]) for each in (cols, rows))
                tile = cv2.remap(region, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
                tile[rows > CORE_WIDTH_NM] = 243
                encoded[key] = cv2.imencode(".jpg", tile[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[
                    1
                ].tobytes()
            yield encoded[key]

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in (1, 4, 16, 64):
            level_shape, nm_per_px = tuple(side // factor for side in shape), SLIDE_NM_PER_PX * factor
            tiff.write(
                generate_tiles(level_shape, nm_per_px),
                shape=(*level_shape, 3),
                dtype=np.uint8,
                tile=(TILE_PX,) * 2,
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(factor > 1),
                resolution=(1e7 / nm_per_px,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )


def time_first_view(slide_path: Path, directory: Path) -> None:
    study = create_study(directory / "study")
    enrol_patients(study, Enrolment("A"))
    start = time.perf_counter()
    add_slide(study, slide_path, "A")
    print(
        f"Adding it to a study ({slide_path.stat().st_size / 1e6:.0f} MB): "
        f"{time.perf_counter() - start:.1f} s"
    )
    with Server(study.folder) as server, launch_chromium() as browser:
        page = open_page(browser, server, create_user_study(study, Role.PATHOLOGIST), "queue")
        for title in ("first time after the server starts", "again"):
            start = time.perf_counter()
            page.get_by_role("link", name="Slides").click()
            page.locator(".tiles[data-loaded]").wait_for()
            print(
                f"From the click to the whole first view, {title}: {time.perf_counter() - start:.2f} s "
                "(target 1)"
            )
            page.go_back()
            wait_until_idle(page)


@app.command()
def speed(models: Path, recipes: str = "fast,ginley") -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        cases = [("fast", "large", (5 * SLIDE_SHAPE[0], 2 * SLIDE_SHAPE[1]))]
        for recipe, title, shape in [*((each, "slide", SLIDE_SHAPE) for each in recipes.split(",")), *cases]:
            if not (path := directory / f"{title}.tif").exists():
                write_large_slide(path, shape)
            run = run_gbm("slide", "analyze", path, "--model", models / f"{recipe}.onnx", "--json")
            count = run.results[0]["glomerulus_count"]
            print(
                f"{recipe}, {shape[1]:,} × {shape[0]:,} px: {run.seconds:.1f} s, {run.peak_mb:.0f} MB, "
                f"{count} glomeruli",
                flush=True,
            )
        time_first_view(directory / "slide.tif", directory)


@app.command()
def ifta(minutes: float = 1, slide_count: int = 8) -> None:
    """Train on simulated slides, and compare the IFTA fraction of others with the simulator's."""
    fractions = np.linspace(0, 0.7, slide_count)
    with tempfile.TemporaryDirectory() as name:
        directory, expected = Path(name), []
        for group in ("images", "masks", "test"):
            (directory / group).mkdir()
        for index, fraction in enumerate(fractions):
            train, test = (simulate_slide(seed, ifta_fraction=fraction) for seed in (index, 1000 + index))
            for group, pixels in (
                ("images", train.pixels[..., ::-1]),
                ("masks", train.mask),
                ("test", test.pixels[..., ::-1]),
            ):
                cv2.imwrite(directory / group / f"{index:02}.png", pixels)
            expected.append(test)
        options = [
            "--images",
            directory / "images",
            "--masks",
            directory / "masks",
            "--out",
            directory / "m.onnx",
        ]
        run_gbm(
            "slide",
            "train",
            *options,
            "--classes",
            ",".join(SlideClass),
            "--nm-per-px",
            2000,
            "--minutes",
            minutes,
        )
        for truth, result in zip(
            expected,
            analyze_slides(directory / "test", model=directory / "m.onnx", nm_per_px=2000),
            strict=True,
        ):
            print(
                f"Simulated IFTA {truth.ifta_fraction:.1%}, measured {result.ifta_fraction:.1%}; "
                f"glomeruli {len(truth.glomeruli)}, counted {result.glomerulus_count}"
            )


if __name__ == "__main__":
    app()
