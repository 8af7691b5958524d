"""The location of third-party real images, which lie beside the checkout and never in it."""

import csv
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"


def list_real_scales() -> dict[Path, float]:
    """Return the nm per pixel of each real TEM image."""
    with (SHARED / "tem" / "index.csv").open(encoding="utf-8") as file:
        scales = {SHARED / "tem" / row["file"]: float(row["nm_per_px"]) for row in csv.DictReader(file)}
    seattle = dict.fromkeys((f"seattle_{name}.png" for name in ("good", "good2", "okay", "bad")), 10.0)
    named = {"bologna.tif": 15.1545, "glommf_deposits.jpg": 16.18, **seattle}
    return scales | {SHARED / "micrographs" / name: scale for name, scale in named.items()}
