"""Simulated scale bars and captions in the styles of microscope software, with their true scale."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
import pymupdf_fonts
from PIL import Image, ImageDraw, ImageFont

FONTS = ("figo", "figbo", "fimo", "notos", "notosbo", "notosit", "ubuntu", "ubuntm", "cascadia")
BACKGROUNDS = ("strip", "strip", "tissue", "tissue", "box", "frame")
SHAPES = ("solid", "solid", "solid", "ticks", "bracket", "outlined", "segmented", "split", "ruler")
POSITIONS = ("above", "above", "below", "below", "left", "right")
LENGTHS_NM = (100, 200, 250, 400, 500, 600, 800, 1000, 1000, 1500, 2000, 2000, 2500, 4000, 5000, 10_000)
DISTRACTORS = ("HV=80.0kV", "Direct Mag: 4800 x", "x12000", "Cal: 0.007 µm/pix", "WD 9.8 mm", "HFW: 25.6 µm")
DISTRACTORS += ("120 kV", "10:42 12/03/24", "Print Mag: 20500x @ 7.0 in", "Defocus = 1.5 µm")


@dataclass(frozen=True)
class Caption:
    pixels: np.ndarray
    nm_per_px: float
    description: str


def format_label(length_nm, rng):
    if length_nm < 500 or (length_nm <= 2000 and rng.random() < 0.4):
        return f"{length_nm}{rng.choice([' ', ' ', ''])}nm" if rng.random() < 0.9 else f"{length_nm:.1f} nm"
    number = f"{length_nm / 1000:{'.1f' if rng.random() < 0.25 else 'g'}}"
    number = number.replace(".", rng.choice([".", ".", ","]))
    return number + rng.choice([" µm", " µm", "µm", " um", "um", " μm", " microns", " micron"])


def draw_scale_bar(pixels, label, length_px, **style):
    """Return `pixels` with a bar at the lower left, or right. `style` overrides the defaults below."""
    defaults = {"background": "tissue", "shape": "solid", "position": "above", "ink": 0, "font": FONTS[0]}
    defaults |= {"text_px": 24, "thickness_px": 6, "is_right": False, "alignment": 0.5, "distractors": ()}
    style = defaults | style
    ink, text_px, thickness_px = style["ink"], style["text_px"], style["thickness_px"]
    paper = 255 if ink < 128 else 0
    font = ImageFont.truetype(io.BytesIO(pymupdf_fonts.myfont(style["font"])), text_px)
    label_px = round(font.getlength(label))
    if style["background"] == "strip":
        pixels = np.vstack([pixels, np.full((round(4.6 * text_px), pixels.shape[1]), paper, np.uint8)])
    image = Image.fromarray(pixels.copy())
    draw = ImageDraw.Draw(image)
    # The label's left end and middle row, from the bar's left end and middle row.
    offset = thickness_px / 2 + 0.85 * text_px
    label_x, label_y = {
        "above": (style["alignment"] * (length_px - label_px), -offset),
        "below": (style["alignment"] * (length_px - label_px), offset),
        "left": (-label_px - text_px / 2, 0),
        "right": (length_px + text_px / 2, 0),
    }[style["position"]]
    if style["shape"] == "split":
        label_x, label_y = (length_px - label_px) / 2, 0
    extent = min(0, label_x) - text_px / 2, max(length_px, label_x + label_px) + text_px / 2
    left = round(image.width - text_px - extent[1] if style["is_right"] else text_px - extent[0])
    row = round(image.height - 2.4 * text_px)
    if style["background"] in ("box", "frame"):
        rows = row + min(0, label_y) - 0.8 * text_px, row + max(0, label_y) + 0.8 * text_px
        outline = ink if style["background"] == "frame" else None
        draw.rectangle((left + extent[0], rows[0], left + extent[1], rows[1]), paper, outline, 2)
    _draw_shape(draw, style, left, row - thickness_px // 2, length_px, label_px + text_px // 2)
    stroke = {"stroke_width": 1, "stroke_fill": paper} if style["shape"] == "outlined" else {}
    draw.text((left + label_x, row + label_y), label, ink, font, "lm", **stroke)
    for index, text in enumerate(style["distractors"]):
        x = left + (extent[0] - 1.5 * text_px if style["is_right"] else extent[1] + 1.5 * text_px)

        draw.text(
            (x, row + (index - 1) * 1.3 * text_px), text, ink, font, "rm" if style["is_right"] else "lm"
        )
    return np.array(image)


def _draw_shape(draw, style, left, top, length_px, gap_px):
    ink, shape, thickness_px = style["ink"], style["shape"], style["thickness_px"]
    right, bottom = left + length_px - 1, top + thickness_px - 1
    tick_px, tick_width_px = max(4, style["text_px"] // 4), max(1, min(thickness_px, length_px // 60))
    if shape == "ruler":
        for index in range(11):
            x = left + round(index * length_px / 10)
            draw.rectangle((x, bottom - tick_px * (1 if index % 10 else 1.5), x + 1, bottom), ink)
        return
    if shape == "outlined":
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), 255 - ink)
    if shape == "split":
        part_px = (length_px - gap_px) // 2
        draw.rectangle((left, top, left + part_px, bottom), ink)
        draw.rectangle((right - part_px, top, right, bottom), ink)
    else:
        draw.rectangle((left, top, right, bottom), ink)
    if shape == "segmented" and thickness_px >= 4:
        for start in (0.2, 0.6):
            draw.rectangle(
                (left + start * length_px, top + 1, left + (start + 0.2) * length_px, bottom - 1), 255 - ink
            )
    if shape in ("ticks", "bracket", "split"):
        for x in (left, right - tick_width_px + 1):
            draw.rectangle(
                (x, top - tick_px, x + tick_width_px - 1, bottom + tick_px * (shape != "bracket")), ink
            )


def simulate_caption(tissue, seed):
    """Return `tissue` at a random width, with a random style of scale bar and sometimes JPEG compression."""
    rng = np.random.default_rng(seed)
    width_px = int(rng.choice([800, 1024, 1376, 1376, 2048]))
    pixels = cv2.resize(tissue, (width_px, width_px * 3 // 4), interpolation=cv2.INTER_AREA)
    text_px = max(12, round(width_px * rng.uniform(0.011, 0.03)))
    length_nm, length_px = int(rng.choice(LENGTHS_NM)), round(width_px * rng.uniform(0.08, 0.3))
    label = format_label(length_nm, rng)
    style = {
        "background": str(rng.choice(BACKGROUNDS)),
        "shape": str(rng.choice(SHAPES)),
        "position": str(rng.choice(POSITIONS)),
        "ink": int(rng.choice([0, 255])),
        "font": str(rng.choice(FONTS)),
        "text_px": text_px,
        "thickness_px": max(2, round(text_px * rng.uniform(0.08, 0.4))),
        "is_right": bool(rng.integers(2)),
        "alignment": float(rng.choice([0, 0.5, 0.5, 1])),
    }
    if style["background"] == "tissue":  # an operator picks the ink that shows against that corner
        corner = (
            pixels[-4 * text_px :, -length_px:] if style["is_right"] else pixels[-4 * text_px :, :length_px]
        )
        style["ink"] = 0 if corner.mean() > 170 else 255 if corner.mean() < 85 else style["ink"]
    if style["shape"] == "split":
        length_px = max(length_px, text_px * (len(label) + 3))
    if style["background"] == "strip" or rng.random() < 0.3:
        style["distractors"] = [str(each) for each in rng.choice(DISTRACTORS, 3, replace=False)]
    pixels = draw_scale_bar(pixels, label, length_px, **style)
    quality = int(rng.integers(75, 96)) if rng.random() < 0.4 else None
    if quality:
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)
    return Caption(pixels, length_nm / length_px, f"{label!r}, {length_px} px, JPEG {quality}, {style}")
