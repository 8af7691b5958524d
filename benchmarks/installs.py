"""The committed code, installed as users install it, and used from outside the checkout.

    python -m benchmarks.installs [--python PYTHON] [wheel] [git] [checkout] [clone]

`clone` runs `make run` and the whole of `make test` in a fresh clone, so it takes as long as CI.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import cv2
import psutil
from uv import find_uv_bin

from benchmarks.demo import FIRST_PAGE_S, find_failing_pages, sign_in_as
from benchmarks.support.browser import Server, create_page, launch_chromium
from gbmcore.imaging import PixelSize, encode_mask_png
from gbmcore.morphometry import thickness_profile
from gbmcore.simulation import simulate_micrograph
from gbmcore.study.roles import Role

CHECKOUT = Path(__file__).resolve().parents[1]
BIN = "Scripts" if os.name == "nt" else "bin"
NM_PER_PX = 15


def run_command(*command: object, cwd: Path) -> str:
    result = subprocess.run(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\n{' '.join(result.args)} failed.")
    return result.stdout


def check_pages(server: Server) -> None:
    start_time = time.monotonic()
    with launch_chromium() as browser, server:
        try:
            page = create_page(browser)
            sign_in_as(page, server, Role.COORDINATOR)
            print(f"  first page after {time.monotonic() - start_time:.1f} s (target {FIRST_PAGE_S} s)")
            if failed := find_failing_pages(page, server):
                sys.exit(f"These pages fail: {failed}\n{server.log}")
            print("  every page is served")
        finally:
            for process in psutil.Process(server.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()


def check_installation(package: object, python: str, work_directory: Path) -> None:
    """Install the package, then use the demo, `gbm train` and `gbm measure` in an empty directory."""
    run_command(find_uv_bin(), "venv", "-q", "--python", python, "env", cwd=work_directory)
    run_command(
        find_uv_bin(),
        "pip",
        "install",
        "-q",
        "--compile-bytecode",
        "--python",
        "env",
        package,
        cwd=work_directory,
    )
    gbm = work_directory / "env" / BIN / "gbm"
    check_pages(Server(command=[gbm, "demo", "--no-browser", "--patients", 3], cwd=work_directory))
    check_training(gbm, work_directory)


def check_training(gbm: Path, work_directory: Path) -> None:
    field = simulate_micrograph(1, thickness_nm=350, pixel_size=PixelSize(NM_PER_PX), shape=(768, 768))
    for directory, png in (
        ("images", cv2.imencode(".png", field.pixels)[1]),
        ("masks", encode_mask_png(field.mask)),
    ):
        (work_directory / directory).mkdir()
        (work_directory / directory / "a.png").write_bytes(png)
    true_nm = thickness_profile(field.mask, field.pixel_size).median_nm
    scale = "--nm-per-px", NM_PER_PX
    run_command(
        gbm,
        "train",
        "--images",
        "images",
        "--masks",
        "masks",
        "--out",
        "own.onnx",
        "--minutes",
        1,
        *scale,
        cwd=work_directory,
    )
    for name, model in (("the starter", ()), ("a model from gbm train", ("--model", "own.onnx"))):
        result = json.loads(
            run_command(gbm, "measure", "images", "--json", *model, *scale, cwd=work_directory)
        )
        print(f"  measured with {name}: {result['median_nm']:.0f} nm; the true mask has {true_nm:.0f} nm")


def install_wheel(python: str, work_directory: Path) -> None:
    run_command(
        find_uv_bin(), "build", "-q", "--wheel", "--out-dir", work_directory, CHECKOUT, cwd=work_directory
    )
    check_installation(next(work_directory.glob("*.whl")), python, work_directory)


def install_from_git(python: str, work_directory: Path) -> None:
    check_installation(f"git+{CHECKOUT.as_uri()}", python, work_directory)


def run_from_checkout(_python: str, work_directory: Path) -> None:
    command = [sys.executable, "-m", "streamlit", "run", CHECKOUT / "app.py", "--server.headless", "true"]
    check_pages(Server(command=command, port_flag="--server.port", cwd=work_directory))


def run_from_clone(python: str, work_directory: Path) -> None:
    run_command("git", "clone", "-q", CHECKOUT, ".", cwd=work_directory)
    run_command("make", f"PYTHON={python}", ".venv/installed", cwd=work_directory)
    # The shell turns the port into a variable of make's.
    command = ["sh", "-c", 'exec make run DEMO_OPTIONS="--no-browser $0 $1"']
    check_pages(Server(command=command, cwd=work_directory))
    print("  make test:", run_command("make", "test", cwd=work_directory).splitlines()[-1])


if __name__ == "__main__":
    methods = {
        "wheel": install_wheel,
        "git": install_from_git,
        "checkout": run_from_checkout,
        "clone": run_from_clone,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["wheel", "git", "checkout"], help=", ".join(methods))
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    options = parser.parse_args()
    for name in options.methods:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
            methods[name](options.python, Path(temporary_directory))
