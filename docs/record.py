"""Records docs/demo.gif and docs/write.png from the real app. It needs the DejaVu fonts.

python docs/record.py
"""

import asyncio
from pathlib import Path

from pictures import capture, picture, set_up
from PIL import Image

set_up()

from driving import using  # noqa: E402

from lmtui import Settings  # noqa: E402
from lmtui.models.options import DEFAULT_MODEL  # noqa: E402

HERE, SIZE, FRAME_MS = Path(__file__).parent, (104, 28), 160
ENDING, OTHER_ENDING = " come to the lake?", " stay at home?"
QUESTION = f"My cat Miso hates rain. My dog Rex loves to swim. Who should{ENDING}"


async def film(user, frames):
    async def hold(count=1):
        await user.draw()
        frames.append((capture(user.app), count * FRAME_MS))

    async def watch():
        while user.workers:
            await asyncio.sleep(FRAME_MS / 1000)
            await hold()

    await user.rest()
    await user.press("alt+s")  # ten tokens a second
    for word in QUESTION.split():
        await user.press(*word, "space")
        await hold()
    await user.press("backspace", "enter")
    await watch()
    await hold(8)
    await user.press("ctrl+g", "down")
    for _ in range(6):
        await user.press("right")
        await user.rest()
        await hold(2)
    await user.press(*["left"] * 6, "escape", "tab")
    await user.rest()
    await hold(8)
    picture(frames[-1][0]).save(HERE / "write.png", optimize=True)
    await user.press("escape", "alt+g", "down")
    await hold(6)
    await user.press("enter", *["backspace"] * len(ENDING))
    for word in OTHER_ENDING.split():
        await user.press("space", *word)
        await hold(2)
    await user.press("enter")
    await user.rest()
    await hold(20)
    assert user.own.document.replayed.first, "the change must mark a token"
    await user.press("enter")
    await watch()
    await hold(8)
    await user.press("escape", "alt+w")
    await user.rest()
    await hold(20)


async def main():
    frames = []
    settings = Settings(temperature=0.7, seed=14, max_tokens=40)
    async with using(DEFAULT_MODEL, size=SIZE, settings=settings) as user:
        await film(user, frames)
    images = [picture(strips) for strips, _ in frames]
    # With one palette for all frames, each holds only what changed.
    width, height = images[0].size
    held = [image for image, (_, ms) in zip(images, frames, strict=True) if ms >= 8 * FRAME_MS]
    sheet = Image.new("RGB", (width, len(held) * height))
    for at, image in enumerate(held):
        sheet.paste(image, (0, at * height))
    palette = sheet.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=2)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in images)
    durations = [duration for _, duration in frames]
    first.save(HERE / "demo.gif", save_all=True, append_images=rest, duration=durations, loop=0)


if __name__ == "__main__":
    asyncio.run(main())
