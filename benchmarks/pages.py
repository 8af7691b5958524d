"""How long every page takes in Chromium, warm, at 1×, 10× and 100× the paper's size.

A time runs from the click on a menu entry or a tab until the page has finished. "Changed" is the same
just after somebody has changed the study. "Live" is how long a verdict takes to reach the PI's open page.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.large_study import COPIES_AT_1X, PATIENTS, READERS, create_enlarged_study, create_seed_study
from benchmarks.support.browser import Server, launch_chromium, open_page, wait_until_idle
from benchmarks.support.users import create_user_study
from gbmcore.study.handle import is_study, open_study
from gbmcore.study.review.queues import get_queue
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from gbmcore.study.roles import Role
from gbmcore.web.navigation import PAGES

TARGETS_S = {1: 1, 10: 1, 100: 3}
TARGET_MB = 1000  # at 10×
TARGET_LIVE_S = 5
ERROR_TEXT = "This page could not be finished"
_TIME_CLICK_JS = """name => new Promise(resolve => {
    const app = document.querySelector('.stApp'), started = performance.now();
    let ran = false;
    new MutationObserver(() => ran = true).observe(app, {attributeFilter: ['data-test-script-state']});
    [...document.querySelectorAll('[data-testid="stSidebarNav"] a, .st-key-page_tabs a')]
        .find(link => link.pathname.endsWith(`/${name}`)).click();
    const check = () => ran && location.pathname.endsWith(name)
        && app.dataset.testScriptState === 'notRunning'
        && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"]')
        ? resolve((performance.now() - started) / 1000) : requestAnimationFrame(check);
    requestAnimationFrame(check);
})"""


def time_page_load(tab, name: str, server: Server) -> tuple[float, float]:
    """Open the page `name`, and return the wall-clock seconds and the server's CPU seconds."""
    entry_name = next(other for other in PAGES if PAGES[other].entry is PAGES[name].entry)
    if name != entry_name:
        tab.evaluate(_TIME_CLICK_JS, entry_name)  # shows the tab of `name`
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    seconds = tab.evaluate(_TIME_CLICK_JS, name)
    cpu_seconds = sum(process.cpu_times()[:2]) - before
    if ERROR_TEXT in tab.inner_text("body"):
        raise RuntimeError(f"The page {name} failed:\n{server.log}")
    return seconds, cpu_seconds


def reject_one_patch(reader) -> None:
    image = next(
        int(row.image_id)
        for row in get_queue(reader, "review").itertuples()
        if "held out" not in str(row.note)
    )
    review = open_review(reader, image)
    record_verdicts(
        reader,
        review.round,
        image,
        [Verdict(min(review.asked), "reject")],
        prediction_id=review.prediction_id,
    )


def time_pages(study, browser, size_factor: int, repeats: int) -> bool:
    coordinator = create_user_study(study, Role.COORDINATOR, Role.PI)
    reader = create_user_study(study, Role.PATHOLOGIST, name=READERS[0])
    target, is_target_met, peak_mb = TARGETS_S.get(size_factor, 3), True, 0.0
    print(
        f"\n{size_factor}×: {size_factor * COPIES_AT_1X * PATIENTS:,} simulated patients. "
        f"Target: {target} s a page, warm."
    )
    print(f"{'page':16}{'warm s':>8}{'server s':>10}{'changed s':>11}{'server MB':>11}")
    with Server(study.folder) as server:
        process = psutil.Process(server.process.pid)
        remaining_names = list(PAGES)
        for user_study in (coordinator, reader):
            names = [name for name in remaining_names if user_study.user.has(*PAGES[name].roles)]
            remaining_names = [name for name in remaining_names if name not in names]
            tab = open_page(browser, server, user_study, names[-1])
            for name in names:
                time_page_load(tab, name, server)
                tab.wait_for_function("!document.body.innerText.includes('Working this out')", timeout=0)
                wait_until_idle(tab)
            warm = [[time_page_load(tab, name, server) for name in names] for _ in range(repeats)]
            for name, visits in zip(names, zip(*warm, strict=True), strict=True):
                seconds, cpu_seconds = map(statistics.median, zip(*visits, strict=True))
                study.audit("benchmark")
                changed, _ = time_page_load(tab, name, server)
                peak_mb = max(peak_mb, megabytes := process.memory_info().rss / 1e6)
                is_target_met &= seconds <= target
                mark = "  MISSED" if seconds > target else ""
                print(f"{name:16}{seconds:8.2f}{cpu_seconds:10.2f}{changed:11.2f}{megabytes:11.0f}{mark}")
            tab.context.close()
        live = time_live_update(open_page(browser, server, coordinator, "results"), reader)
    print(f"Server memory, highest after any page: {peak_mb:.0f} MB (target at 10×: under {TARGET_MB} MB)")
    print(f"Live: {live:.1f} s (target: {TARGET_LIVE_S} s)")
    return is_target_met and live <= TARGET_LIVE_S and (size_factor > 10 or peak_mb < TARGET_MB)


def time_live_update(tab, reader) -> float:
    count = tab.get_by_test_id("stMetric").filter(has_text="Verdicts given").get_by_test_id("stMetricValue")
    expected = f"{int(count.inner_text().replace(',', '')) + 1:,}"
    reject_one_patch(reader)
    started = time.perf_counter()
    count.filter(has_text=expected).wait_for()
    seconds = time.perf_counter() - started
    tab.context.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=list(TARGETS_S), help="multiples of 42 patients"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a directory that keeps the seed study between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, launch_chromium() as browser:
        seed_parent = options.keep or Path(temporary_directory)
        seed = (
            open_study(seed_parent / "seed")
            if is_study(seed_parent / "seed")
            else create_seed_study(seed_parent)
        )
        seed.database.release()
        is_target_met = [
            time_pages(
                create_enlarged_study(seed, Path(temporary_directory, str(size_factor)), times=size_factor),
                browser,
                size_factor,
                options.repeats,
            )
            for size_factor in options.sizes
        ]
    raise SystemExit(not all(is_target_met))


if __name__ == "__main__":
    main()
