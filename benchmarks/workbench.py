"""How good trace-and-snap is through the drawing page, and how fast the viewer answers, in Chromium."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.browser import Server, launch_chromium, open_page, wait_until_idle
from benchmarks.support.shared import SHARED
from benchmarks.support.strokes import simulate_strokes
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    drag_mouse,
    map_to_canvas,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.morphometry import thickness_profile
from gbmcore.segmentation import compute_overlap
from gbmcore.simulation import simulate_micrograph
from gbmcore.study.annotation.masks import open_drawing
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import Study, create_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.roles import Role

REAL_IMAGE_SCALES = {"bologna.tif": None, "seattle_good.png": PixelSize(10.0)}
READING_MS = 2000  # the minimum time per image, during which the next one is prefetched

# Times are taken in the page: from an input event to the end of the first frame that shows its result.
INSTALL_TIMER_JS = """() => {
    window.timings = [];
    let input = null;
    window.timeFrom = (types, canvas) => {
        Object.assign(window, {types, canvas, timings: []});
        input = null;
    };
    for (const type of ["pointermove", "pointerup"]) {
        addEventListener(type, (event) => window.types?.includes(type) && (input ??= event.timeStamp), true);
    }
    // The viewer stops the propagation of its key events.
    const stop = Event.prototype.stopImmediatePropagation;
    Event.prototype.stopImmediatePropagation = function () {
        if (window.types?.includes(this.type)) input ??= this.timeStamp;
        stop.call(this);
    };
    for (const name of ["drawImage", "putImageData", "stroke"]) {
        const paint = CanvasRenderingContext2D.prototype[name];
        CanvasRenderingContext2D.prototype[name] = function (...values) {
            if (input !== null && this.canvas.classList?.contains(window.canvas)) {
                const start = input;
                input = null;
                setTimeout(() => timings.push(performance.now() - start));
            }
            return paint.apply(this, values);
        };
    }
}"""


def print_timings(label: str, times_ms: list[float], target_ms: int) -> None:
    median, worst = np.median(times_ms), max(times_ms)
    print(f"{label}: median {median:.0f} ms, worst {worst:.0f} ms of {len(times_ms)} (target {target_ms} ms)")


def add_patient_with_image(study: Study, path: Path, pixel_size: PixelSize | None) -> int:
    enrol_patients(study, Enrolment(path.stem), confirmed=True)
    return add_micrograph(study, path, path.stem, pixel_size=pixel_size).image_id


def benchmark_snapping(page, reader: Study, image_id: int, name: str) -> None:
    path = SHARED / "micrographs" / name
    micrograph = read_micrograph(path)
    shape, pixel_size = micrograph.pixels.shape, micrograph.pixel_size or REAL_IMAGE_SCALES[name]
    truth = read_mask(path.with_suffix(".mask.png"), shape)
    page.evaluate(INSTALL_TIMER_JS)
    times_ms = []
    for points in simulate_strokes(truth, pixel_size):
        page.evaluate("timeFrom(['pointerup'], 'dc-background-canvas')")
        drag_mouse(page, map_to_canvas(page, shape, *points.clip(1, np.subtract(shape, 2))))
        page.wait_for_timeout(600)
        wait_until_idle(page)
        times_ms += page.evaluate("timings")
    mask = open_drawing(reader, image_id).mask
    measured_nm, expected_nm = (
        thickness_profile(candidate, pixel_size).median_nm for candidate in (mask, truth)
    )
    print(f"{name}: Dice {compute_overlap(mask, truth).dice:.3f} (target 0.88), ", end="")
    print(
        f"median {measured_nm:.0f} nm against {expected_nm:.0f}, "
        f"{measured_nm / expected_nm - 1:+.1%} (target 8%)"
    )
    print_timings("  stroke to snapped, saved and shown", times_ms, 500)


def benchmark_review(page, side_px: int, image_count: int) -> None:
    page.evaluate(INSTALL_TIMER_JS)
    page.wait_for_timeout(READING_MS)
    page.evaluate("timeFrom(['keydown'], 'marks')")
    for key in "a3" * 10:
        press_keys(page, key)
        page.wait_for_timeout(150)
    print_timings(f"Verdict painted, {side_px}² px", page.evaluate("timings"), 50)

    press_keys(page, "b")
    positions = map_to_screen(page, *np.linspace(0.2 * side_px, 0.8 * side_px, 30)[:, None].repeat(2, axis=1))
    page.mouse.move(*positions[0])
    page.mouse.down()
    page.evaluate("timeFrom(['pointermove'], 'mask')")
    for position in positions[1:]:
        page.mouse.move(*position)
        page.wait_for_timeout(50)
    print_timings(f"Brush painted, {side_px}² px", page.evaluate("timings"), 50)
    page.mouse.up()
    wait_until_saved(page)

    page.evaluate("timeFrom(['keydown'], 'picture')")
    for _ in range(image_count):
        page.wait_for_timeout(READING_MS)
        press_keys(page, "Enter")
        wait_until_ready(page)
    print_timings(f"Next image painted, {side_px}² px", page.evaluate("timings"), 300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096, help="of the simulated images to review, in px")
    side_px, image_count = parser.parse_args().side, 3
    real = REAL_IMAGE_SCALES if SHARED.exists() else {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        study = create_study(Path(temporary_directory, "study"))
        reader = create_user_study(study, Role.PATHOLOGIST)
        for seed in range(image_count):
            small = simulate_micrograph(
                seed, thickness_nm=350, pixel_size=PixelSize(14.0), shape=(1024, 1024)
            )
            cv2.imwrite(
                path := f"{temporary_directory}/simulated-{seed}.png",
                cv2.resize(small.pixels, (side_px, side_px)),
            )
            add_patient_with_image(study, Path(path), PixelSize(14.0 * 1024 / side_px))
        catch_up(study)
        with Server(study.folder) as server, launch_chromium() as browser:
            page = wait_until_ready(open_page(browser, server, reader, "review"))
            benchmark_review(page, side_px, image_count)
            page.context.close()
            added = {
                name: add_patient_with_image(study, SHARED / "micrographs" / name, scale)
                for name, scale in real.items()
            }
            catch_up(study)
            for name, image_id in added.items():
                benchmark_snapping(
                    open_page(browser, server, reader, f"draw?image={image_id}"), reader, image_id, name
                )
        study.database.release()
    if not real:
        print("Trace and snap was not measured: the real micrographs are not here.")


if __name__ == "__main__":
    main()
