"""Simulated images and image files, for tests and benchmarks."""

import struct
import zlib
from functools import cache

import cv2
import mrcfile
import numpy as np
import tifffile
from PIL import Image

from gbmcore.imaging import PixelSize, encode_mask_png
from gbmcore.simulation import simulate_micrograph


def create_texture(seed=0, shape=(240, 320), *, low=0, high=255):
    """Return smooth noise with fine grain, spanning exactly `low` to `high`."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 4) + rng.normal(0, 0.01, shape)
    return np.rint(cv2.normalize(texture, None, low, high, cv2.NORM_MINMAX)).astype(np.uint8)


def add_caption(pixels, rows=60, *, background=255, foreground=0, bar_px=100):
    strip = np.full((rows, pixels.shape[1]), background, np.uint8)
    for row, text in ((18, "Patient X.tif"), (38, "HV=80kV Mag: 4600x")):
        cv2.putText(strip, text, (6, row), cv2.FONT_HERSHEY_SIMPLEX, 0.45, foreground)
    strip[22:26, -bar_px - 20 : -20] = foreground
    return np.vstack([pixels, strip])


def write_calibrated_tiff(path, pixels, nm_per_px):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / nm_per_px,) * 2, metadata={"unit": "nm"})
    return path


def write_mrc(path, stored, *, angstrom_per_px=100, imod_flags=None, **header):
    """Write `stored` in its own row order, and set the given `header` fields."""
    with mrcfile.new(path, stored, overwrite=True) as mrc:
        mrc.voxel_size = angstrom_per_px
        for name, value in header.items():
            mrc.header[name] = value
    if imod_flags is not None:
        content = path.read_bytes()
        path.write_bytes(content[:152] + b"IMOD" + struct.pack("<i", imod_flags) + content[160:])
    return path


def format_amt_description(px_per_um=100, size=(320, 240), extra=""):
    calibration = f"XpixCal={px_per_um:f}\rYpixCal={px_per_um:f}\rUnit=um"
    return f"AMT Camera System\rImaging\r{extra}\r{calibration}\r##fv3\r{size[0]}\r{size[1]}"


def write_invalid_files(directory):
    """Write invalid files to `directory`. Return each path with a word of its expected error message."""
    directory.mkdir(exist_ok=True)
    pixels, causes = create_texture(), {}

    def write_file(name, content, cause):
        (directory / name).write_bytes(content)
        causes[directory / name] = cause

    encoded = {
        suffix: cv2.imencode(suffix, pixels)[1].tobytes() for suffix in (".png", ".jpg", ".bmp", ".tif")
    }
    for suffix, content in encoded.items():
        write_file(f"half{suffix}", content[: len(content) // 2], "truncated")
    write_file("empty.tif", b"", "empty")
    write_file("letter.png", b"Dear colleague,\n", "not an image")

    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + encoded[".png"][24:29]
    write_file(
        "huge.png",
        encoded[".png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded[".png"][33:],
        "16,384",
    )
    write_file(
        "huge.bmp", encoded[".bmp"][:18] + struct.pack("<ii", 60_000, 60_000) + encoded[".bmp"][26:], "16,384"
    )
    for name, side, cause in (("huge.tif", 16_385, "16,384"), ("hollow.tif", 16_384, "truncated")):
        tifffile.imwrite(directory / name, pixels)
        with tifffile.TiffFile(directory / name, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages[0].tags[tag].overwrite(side)
        causes[directory / name] = cause
    write_file("huge.mrc", struct.pack("<4i", 60_000, 60_000, 1, 1).ljust(2048, b"\0"), "16,384")
    return causes


@cache
def _simulate_specimen():
    return simulate_micrograph(3, thickness_nm=350, pixel_size=PixelSize(15), shape=(640, 640))


def write_specimen(path, mask_path=None):
    """Write a simulated micrograph at 15 nm/px with a membrane of 350 nm, and optionally its mask."""
    if mask_path:
        mask_path.parent.mkdir(parents=True, exist_ok=True)
        mask_path.write_bytes(encode_mask_png(_simulate_specimen().mask))
    return write_calibrated_tiff(path, _simulate_specimen().pixels, 15)


def convert_to_rgb(grayscale):
    return np.dstack([grayscale] * 3)


def convert_to_uint16(grayscale):
    return grayscale.astype(np.uint16)


REVERSED_PALETTE = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
IMAGE_WRITERS = {
    "16.tif": lambda path, grayscale: tifffile.imwrite(path, convert_to_uint16(grayscale) * 257),
    "16-shifted.TIF": lambda path, grayscale: tifffile.imwrite(
        path, convert_to_uint16(grayscale) << 8, byteorder=">"
    ),
    "12-in-16.tif": lambda path, grayscale: tifffile.imwrite(path, convert_to_uint16(grayscale) << 4),
    "12-stretched.tif": lambda path, grayscale: tifffile.imwrite(
        path, convert_to_uint16(grayscale / 255 * 4095)
    ),
    "float.tiff": lambda path, grayscale: tifffile.imwrite(path, np.float32(grayscale / 255)),
    "rgb.tif": lambda path, grayscale: tifffile.imwrite(path, convert_to_rgb(grayscale)),
    "planes.tif": lambda path, grayscale: tifffile.imwrite(
        path, np.stack([grayscale] * 3), photometric="rgb"
    ),
    "lzw.tif": lambda path, grayscale: tifffile.imwrite(path, grayscale, compression="lzw", predictor=True),
    "tiled.tif": lambda path, grayscale: tifffile.imwrite(path, grayscale, tile=(64, 64), bigtiff=True),
    "white-0.tif": lambda path, grayscale: tifffile.imwrite(path, ~grayscale, photometric="miniswhite"),
    "white-0-16.tif": lambda path, grayscale: tifffile.imwrite(
        path, ~(convert_to_uint16(grayscale) * 257), photometric="miniswhite"
    ),
    "palette.tif": lambda path, grayscale: tifffile.imwrite(path, ~grayscale, colormap=REVERSED_PALETTE),
    "grey.PNG": lambda path, grayscale: Image.fromarray(grayscale).save(path),
    "rgba.png": lambda path, grayscale: Image.fromarray(grayscale).convert("RGBA").save(path),
    "grey-alpha.png": lambda path, grayscale: Image.fromarray(grayscale).convert("LA").save(path),
    "palette.png": lambda path, grayscale: Image.fromarray(grayscale).convert("P").save(path),
    "rgb-12.png": lambda path, grayscale: cv2.imwrite(
        path, convert_to_rgb(convert_to_uint16(grayscale) << 4)
    ),
    "grey.bmp": lambda path, grayscale: Image.fromarray(grayscale).save(path),
    "really-png.tif": lambda path, grayscale: Image.fromarray(grayscale).save(path, "PNG"),
}
