"""Reading scale bars: real images without their headers, and simulated captions."""

import sys
import time
from collections import Counter

import numpy as np

from benchmarks.support.captions import simulate_caption
from benchmarks.support.shared import SHARED
from gbmcore import PixelSize, read_micrograph
from gbmcore.imaging import find_caption
from gbmcore.imaging.bar_reading import read_scale_bar
from gbmcore.simulation import simulate_micrograph

CAPTION_COUNT, TISSUE_COUNT = 100, 5
REAL_NM_PER_PX = {  # from each file's header, or from the length of its bar as its source gives it
    "micrographs/bologna.tif": 15.1545,
    "micrographs/glommf_deposits.jpg": 5000 / 309,
    "tem/snider.jpg": 2000 / 307,
    "formats/bar_only.bmp": 5 / 95,
    "formats/tvips.tif": 1.420804,
    "formats/jeol_bmp_sidecar.bmp": 188.68,
    "formats/fei_sem_16bit.tif": 3372.4,
    "formats/zeiss_sem_512.tif": 11.649976,  # its bar of 17 px is too short to give a scale within 2%
}


def score_reading(pixels: np.ndarray, nm_per_px: float) -> str:
    reading = read_scale_bar(pixels, find_caption(pixels))
    if reading is None or reading.pixel_size is None:
        return "asks"
    return "read" if abs(reading.pixel_size.nm_per_px / nm_per_px - 1) <= 0.02 else "WRONG"


def benchmark_real_bars() -> None:
    if not SHARED.is_dir():
        print("Real bars: skipped, as the real micrographs in ../shared are absent")
        return
    print("Real bars, from the pixels alone")
    for name, nm_per_px in REAL_NM_PER_PX.items():
        print(f"  {name:34} {score_reading(read_micrograph(SHARED / name).pixels, nm_per_px)}")


def benchmark_simulated_captions(first_seed: int) -> None:
    print(f"{CAPTION_COUNT} simulated captions (targets: 95 read within 2%, none wrong)")
    tissues = [
        simulate_micrograph(seed, thickness_nm=320, pixel_size=PixelSize(12), shape=(600, 800)).pixels
        for seed in range(TISSUE_COUNT)
    ]
    outcomes, cpu_s = Counter(), 0.0
    for seed in range(first_seed, first_seed + CAPTION_COUNT):
        caption = simulate_caption(tissues[seed % TISSUE_COUNT], seed)
        start_s = time.process_time()
        outcome = score_reading(caption.pixels, caption.nm_per_px)
        cpu_s += time.process_time() - start_s
        outcomes[outcome] += 1
        if outcome != "read":
            print(f"  {outcome}: seed {seed}, {caption.description}")
    print(f"  {outcomes['read']} read, {outcomes['asks']} ask, {outcomes['WRONG']} wrong")
    print(f"  {cpu_s / CAPTION_COUNT:.2f} s of CPU an image")


if __name__ == "__main__":
    benchmark_real_bars()
    benchmark_simulated_captions(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
