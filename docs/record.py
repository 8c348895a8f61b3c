"""Records docs/demo.gif and docs/write.png from the real app. It needs the DejaVu fonts.

python docs/record.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
os.environ["XDG_DATA_HOME"] = os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp()

from driving import Terminal  # noqa: E402

CELL, SIZE, PAUSE = (9, 18), (104, 28), 0.16
FONTS = [ImageFont.truetype(f"DejaVuSansMono{style}.ttf", 15) for style in ("", "-Bold")]
frames = []


def picture(display):
    image = Image.new("RGB", (SIZE[0] * CELL[0], SIZE[1] * CELL[1]))
    pen = ImageDraw.Draw(image)
    for row in range(SIZE[1]):
        for column in range(SIZE[0]):
            cell, x, y = display.buffer[row][column], column * CELL[0], row * CELL[1]
            ink, ground = (f"#{c}" if c != "default" else "#14171c" for c in (cell.fg, cell.bg))
            ink, ground = (ground, ink) if cell.reverse else (ink, ground)
            pen.rectangle((x, y, x + CELL[0], y + CELL[1]), ground)
            pen.text((x, y), cell.data, ink, FONTS[cell.bold])
            if cell.underscore:
                pen.line((x, y + CELL[1] - 2, x + CELL[0], y + CELL[1] - 2), ink)
    return image


def film(terminal, keys, seconds):
    terminal.type(keys)
    for _ in range(round(seconds / PAUSE)):
        until = time.monotonic() + PAUSE
        while time.monotonic() < until:
            terminal.read(0.01)
        frames.append(type(terminal.display)(*SIZE))
        frames[-1].buffer.update(
            {
                y: row.copy() | {x: row[x] for x in range(SIZE[0])}
                for y, row in terminal.display.buffer.items()
            }
        )


with Terminal("--seed", 3, "--max-tokens", 72, "--preset", "creative", size=SIZE) as terminal:
    terminal.until("llama.cpp")
    terminal.type("\x04")  # ten tokens a second
    for word in ("Why ", "is ", "the ", "sea ", "salty?"):
        film(terminal, word, 0.2)
    film(terminal, "\r", 8.5)
    for key in ("\x1b[A", "[", "[", "["):
        film(terminal, key, 0.8)
    picture(frames[-1]).save(HERE / "write.png", optimize=True)
    film(terminal, "2", 4)
    film(terminal, "t", 2)
# With one palette for all frames, each holds only what changed.
palette = Image.open(HERE / "write.png").quantize(96, Image.Quantize.MAXCOVERAGE, kmeans=2)
first, *rest = (
    picture(each).quantize(palette=palette, dither=Image.Dither.NONE) for each in frames
)
first.save(
    HERE / "demo.gif",
    save_all=True,
    append_images=rest,
    duration=1000 * PAUSE,
    loop=0,
    optimize=True,
)
