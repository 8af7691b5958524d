"""BarrierLabels as a file: a ZIP archive of the slits in JSON and of two 8-bit PNG images."""

import io
import json
import zipfile

import cv2
import numpy as np

from gbmcore.imaging.barrier import BarrierLabels

BARRIER_SUFFIX = ".zip"


def encode_barrier(labels: BarrierLabels) -> bytes:
    """Encode `labels` losslessly. Equal labels give equal bytes."""
    members = {
        "slits.json": json.dumps(labels.slits.tolist()).encode(),
        "deposits.png": cv2.imencode(".png", labels.deposits)[1].tobytes(),
        "flags.png": cv2.imencode(".png", labels.flags)[1].tobytes(),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # a ZipInfo has a constant timestamp
    return buffer.getvalue()


def decode_barrier(content: bytes) -> BarrierLabels:
    """Decode the output of `encode_barrier`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        deposits, flags = (
            np.asarray(cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), cv2.IMREAD_GRAYSCALE))
            for name in ("deposits.png", "flags.png")
        )
        slits = np.array(json.loads(archive.read("slits.json")), float).reshape(-1, 2)
    return BarrierLabels(slits, deposits, flags)
