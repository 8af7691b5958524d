"""A full run of the demo: the time of each stage, a check of every page, and a trace of network use.

    python -m benchmarks.demo [--patients N] [--screenshots DIR]

It needs Linux and strace, which also sees what native libraries and detached jobs do.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import Page

from benchmarks.support.browser import GBM, Server, create_page, launch_chromium, wait_until_idle
from gbmcore.demo.preparation import PATIENT_COUNT, get_demo_progress
from gbmcore.study.handle import Study
from gbmcore.study.review.models import compare_models
from gbmcore.study.review.rounds import list_rounds
from gbmcore.study.roles import OPERATOR, Role
from gbmcore.web.navigation import PAGES
from gbmcore.web.urls import is_loopback

FIRST_PAGE_S, COMPLETE_S = 30, 150  # targets on 2 cores
POLL_INTERVAL_S = 0.1
STRACE_COMMAND = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "trace=bind,connect,sendto,sendmsg,sendmmsg",
    "-s",
    "0",
]
ADDRESS_PATTERN = re.compile(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"')


def sign_in_as(page: Page, server: Server, role: Role) -> None:
    page.goto(f"{server.url}/sign-in")
    page.locator(f"button[value='{role}']").click()
    page.locator(".stMain h1").wait_for()


def find_failing_pages(page: Page, server: Server, screenshots: Path | None = None) -> list[str]:
    """Open every page, as the first role that has it. Return those with an error or no heading."""
    failed, remaining = [], dict(PAGES)
    for role in Role:
        sign_in_as(page, server, role)
        for name in [name for name in remaining if role in remaining[name].roles]:
            del remaining[name]
            page.goto(f"{server.url}/{name}")
            wait_until_idle(page)
            errors = page.locator("[data-testid=stAlertContentError], .stException").count()
            if errors or not page.url.split("?")[0].endswith(name) or not page.locator(".stHeading").count():
                failed.append(name)
            if screenshots:
                page.screenshot(path=screenshots / f"{name}.png")
    return failed


def time_stages(directory: Path) -> Counter[str]:
    """Wait until the demo is complete, and return the wall-clock seconds of each stage."""
    study, durations_s = Study(directory.resolve(), OPERATOR), Counter()
    while progress := get_demo_progress(study):
        if progress.failure:
            sys.exit(f"The demo stopped: {progress.failure}")
        start_time = time.monotonic()
        time.sleep(POLL_INTERVAL_S)
        durations_s[re.sub(r" \d+ of \d+| \(.*", "", progress.step)] += time.monotonic() - start_time
    return durations_s


def print_model_scores(directory: Path) -> None:
    study = Study(directory.resolve(), OPERATOR)
    training = list_rounds(study)[-1].training
    print(f"Training: {training.epoch_count} epochs on {training.train_image_count} images")
    print(compare_models(study)[["model", "images", "dice", "measured", "error_nm"]].to_string(index=False))
    study.database.release()


def main(patients: int, directory: Path | None, screenshots: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as temporary_directory, launch_chromium() as browser:
        trace, directory = Path(temporary_directory, "trace"), directory or Path(temporary_directory, "demo")
        page, requested_hosts = create_page(browser), Counter()
        page.context.on("request", lambda request: requested_hosts.update([urlsplit(request.url).hostname]))
        blocked = []  # the server's content security policy stops these before they become requests
        page.on("console", lambda line: "Content Security Policy" in line.text and blocked.append(line.text))
        demo = [*GBM, "demo", "--no-browser", "--folder", directory, "--patients", patients]
        start_time = time.monotonic()
        with Server(command=[*STRACE_COMMAND, "-o", trace, *demo]) as server:
            try:
                sign_in_as(page, server, Role.COORDINATOR)
                first_page_s = time.monotonic() - start_time
                page.get_by_text("Building the simulated study").wait_for()
                durations_s = time_stages(directory)
                complete_s = time.monotonic() - start_time
                print_model_scores(directory)
                failed = find_failing_pages(page, server, screenshots)
            finally:
                for process in psutil.Process(server.process.pid).children(recursive=True):
                    process.terminate()  # strace itself passes no signal on
                print(server.log, file=sys.stderr)
        addresses = Counter(v4 or v6 for v4, v6 in ADDRESS_PATTERN.findall(trace.read_text()))
    del requested_hosts[None]  # blob: and data:
    external_hosts = [name for name in (*addresses, *requested_hosts) if not is_loopback(name)] + blocked
    print(f"First page after {first_page_s:.1f} s (target {FIRST_PAGE_S} s)")
    print(
        f"All {patients} patients, two rounds and a training after {complete_s:.0f} s (target {COMPLETE_S} s)"
    )
    for stage, duration_s in durations_s.items():
        print(f"  {duration_s:5.1f} s  {stage}")
    print(f"Pages that work: {len(PAGES) - len(failed)} of {len(PAGES)}", *failed)
    print(
        f"Addresses used by the server and its jobs: {dict(addresses)}; by the pages: {dict(requested_hosts)}"
    )
    print(f"Attempts beyond loopback: {len(external_hosts)} (target 0)", *external_hosts)
    # The server's own bind shows that the trace was read at all.
    return (
        first_page_s <= FIRST_PAGE_S
        and complete_s <= COMPLETE_S
        and not failed
        and not external_hosts
        and bool(addresses)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=PATIENT_COUNT)
    parser.add_argument("--folder", dest="directory", type=Path, help="keep the demo in this new directory")
    parser.add_argument("--screenshots", type=Path, help="save a screenshot of each page here")
    sys.exit(not main(**vars(parser.parse_args())))
