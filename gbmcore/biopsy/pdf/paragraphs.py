"""PDF paragraphs with escaping, bidirectional layout and font fallback."""

import io
import unicodedata
from functools import cache
from itertools import groupby
from xml.sax.saxutils import escape

import pymupdf_fonts
from arabic_reshaper import reshape
from bidi import get_display
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import simpleSplit
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

from gbmcore.biopsy.colors import INK

REGULAR, BOLD = "figo", "figbo"  # FiraGO: Latin, Greek, Cyrillic, Arabic, Hebrew, Thai and Devanagari
# Every PDF reader supplies these itself. Each has the letters of the encoding beside it.
_EAST_ASIAN = {"STSong-Light": "gb2312", "HeiseiKakuGo-W5": "shift_jis", "HYGothic-Medium": "euc_kr"}
_EAST_ASIAN |= {"MSung-Light": "big5"}


def create_paragraph(text: str, size: float = 9, *, bold: bool = False, color: str = INK) -> Paragraph:
    """Return `text` as a paragraph. A character in no font is written as its code point."""
    font, parts, text = BOLD if bold else REGULAR, [], " ".join(text.split())
    visual_text = text if text.isascii() else get_display(reshape(text), base_dir="L")
    for run_font, characters in groupby(visual_text, key=lambda character: _find_font(character, font)):
        if run_font is None:
            parts += [f"[U+{ord(character):04X}]" for character in characters]
        else:
            parts.append(f'<font name="{run_font}">{escape("".join(characters))}</font>')
    return Paragraph(
        "".join(parts), ParagraphStyle("", fontName=font, fontSize=size, leading=1.3 * size, textColor=color)
    )


def create_paragraphs(text: str, size: float, width: float) -> list[Paragraph]:
    """Return a paragraph for each line of `text`, for a column that is `width` points wide."""
    lines: list[str] = []
    for line in filter(str.strip, text.splitlines()):
        # Bidirectional reordering must follow line breaking, or the last words would be on the first line.
        is_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in line)
        lines += (
            simpleSplit(line, register_font(REGULAR).fontName, size, width) if is_right_to_left else [line]
        )
    return [create_paragraph(line, size) for line in lines]


@cache
def register_font(name: str) -> TTFont | UnicodeCIDFont:
    font = (
        UnicodeCIDFont(name) if name in _EAST_ASIAN else TTFont(name, io.BytesIO(pymupdf_fonts.myfont(name)))
    )
    pdfmetrics.registerFont(font)
    return font


@cache
def _find_font(character: str, preferred: str) -> str | None:
    if ord(character) in register_font(preferred).face.charToGlyph:
        return preferred
    candidates = (name for name, encoding in _EAST_ASIAN.items() if character.encode(encoding, "ignore"))
    return next((register_font(name).fontName for name in candidates), None)
