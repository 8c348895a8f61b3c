"""Draws the screen of a headless app as a terminal would. It needs the DejaVu fonts."""

import os
import sys
import tempfile
import unicodedata
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.style import Style
from textual._context import visible_screen_stack

WIDTH, HEIGHT = 9, 19
"""Of a cell."""
_FACES = {(0, 0): "", (1, 0): "-Bold", (0, 1): "-Oblique", (1, 1): "-BoldOblique"}
_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
"""The column and row of each bit of a Braille character."""


def set_up():
    """Lets a script drive the app as the tests do, with settings and sessions of its own."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    for kind in ("CONFIG", "DATA", "STATE"):
        os.environ[f"XDG_{kind}_HOME"] = tempfile.mkdtemp()
    os.environ["COLORTERM"] = "truecolor"


def capture(app):
    """The screen's rows, with a dialog's dimmed background."""
    token = visible_screen_stack.set(app._background_screens)
    try:
        return app.screen._compositor.render_strips()
    finally:
        visible_screen_stack.reset(token)


def picture(strips):
    image = Image.new("RGB", (strips[0].cell_length * WIDTH, len(strips) * HEIGHT))
    for row, strip in enumerate(strips):
        left, top = 0, row * HEIGHT
        for text, style, _ in strip:
            style = style or Style()
            ink, ground = (_rgb(style.color), _rgb(style.bgcolor))
            if style.reverse:
                ink, ground = ground, ink
            if style.dim:
                ink = tuple((a + b) // 2 for a, b in zip(ink, ground, strict=True))
            right = left + cell_len(text) * WIDTH
            image.paste(ground, (left, top, right, top + HEIGHT))
            if style.underline:
                image.paste(ink, (left, top + HEIGHT - 2, right, top + HEIGHT - 1))
            for character in text:
                shape = _shape(character, bool(style.bold), bool(style.italic))
                image.paste(ink, (left, top), shape)
                left += cell_len(character) * WIDTH
    return image


def _rgb(colour):
    return tuple(colour.get_truecolor()) if colour else (0, 0, 0)


@cache
def _shape(character, is_bold, is_italic):
    """Terminals draw blocks, Braille and boxes themselves, so that they meet."""
    shape = Image.new("L", (WIDTH, HEIGHT))
    pen, code = ImageDraw.Draw(shape), ord(character)
    if "▁" <= character <= "█":
        shape.paste(255, (0, HEIGHT - round(HEIGHT * (code - ord("▀")) / 8), WIDTH, HEIGHT))
    elif "▉" <= character <= "▏":
        shape.paste(255, (0, 0, round(WIDTH * (ord("▐") - code) / 8), HEIGHT))
    elif "\u2800" <= character <= "\u28ff":
        for bit, (x, y) in enumerate(_DOTS):
            if code >> bit & 1:
                pen.ellipse((1 + 4 * x, 1 + 4.7 * y, 3 + 4 * x, 3 + 4.7 * y), 255)
    else:
        is_box = unicodedata.name(character, "").startswith("BOX")
        pen.text((0, 0), character, 255, _font(is_bold and not is_box, is_italic))
    return shape


@cache
def _font(is_bold, is_italic):
    return ImageFont.truetype(f"DejaVuSansMono{_FACES[is_bold, is_italic]}.ttf", 15)
