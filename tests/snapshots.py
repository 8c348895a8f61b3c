"""Pictures of the screen, as text and colours. UPDATE_SNAPSHOTS=1 takes them anew."""

import os
import re
from string import ascii_letters

from rich.cells import cell_len
from rich.style import Style


def assert_looks_the_same(user, stem, region=None):
    path = stem.with_name("{}-{}x{}.txt".format(stem.name, *user.app.size))
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(picture(user, region), "utf-8")
    assert picture(user, region) == path.read_text("utf-8")


def picture(user, region=None):
    """The text, then a letter for each cell's style, then what the letters stand for.

    The status line and all digits are left out: other tests check the figures, whose last digits
    differ between processors.
    """
    screen = user.app.screen
    strips = screen._compositor.render_strips()
    rows = (region or screen.region).line_range
    status = user.app.base.query_one("#status").region.line_range
    texts, colours, letters = [], [], {}
    for strip in (strips[y] for y in rows if y not in status):
        texts.append(re.sub(r"\d", "9", strip.text).rstrip())
        row = ""
        for text, style, _ in strip:
            for character in text:
                name = _name(style or Style(), is_blank=character == " ")
                row += letters.setdefault(name, _letter(len(letters))) * cell_len(character)
        colours.append(row)
    legend = [f"{letter} {name}" for name, letter in letters.items()]
    return "\n".join([*texts, "", *colours, "", *legend, ""])


def _letter(number):
    return ascii_letters[number] if number < len(ascii_letters) else chr(0x100 + number)


def _name(style, is_blank):
    """A space shows only its background, unless it is underlined or reversed."""
    marks = [mark for mark in ("underline", "reverse") if getattr(style, mark)]
    ground = f"on {style.bgcolor.name}" if style.bgcolor else "on default"
    if is_blank and not marks:
        return ground
    marks += [mark for mark in ("bold", "italic", "dim") if getattr(style, mark)]
    return " ".join([style.color.name if style.color else "default", ground, *marks])
