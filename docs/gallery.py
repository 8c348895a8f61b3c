"""Pictures of every view, at three sizes and in both themes, to look at after a change.

python docs/gallery.py FOLDER [write|dialogs|tour|fewshot|compare|inspect|train]...
"""

import asyncio
import sys
from pathlib import Path

from pictures import capture, picture, set_up

set_up()

from driving import using  # noqa: E402
from support import SMOL  # noqa: E402

from lmtui import Settings  # noqa: E402
from lmtui.ui.actions import Tab  # noqa: E402
from lmtui.ui.themes import load_theme  # noqa: E402
from lmtui.ui.tour import TOUR  # noqa: E402
from lmtui.ui.views import CompareView, FewShotView, InspectView  # noqa: E402

SIZES = ((200, 50), (120, 40), (80, 24))
QUESTION = "Write a Python function that reverses a string, and explain it briefly."
RUN = {
    FewShotView.TASK_VECTOR: ("enter", "ctrl+u", "2", "enter"),
    FewShotView.RESULTS: ("enter",),
    CompareView.CONTRAST: ("enter",),
    CompareView.LADDER: ("enter",),
    CompareView.LAYERS: ("enter",),
    InspectView.FILL_MASK: ("enter",),
}
"""The keys that fill a view that starts empty."""


async def write(user):
    yield "welcome"
    await user.ask(QUESTION)
    yield "answer"
    await user.press("tab", "[", "[")
    yield "cursor"
    await user.press("w")
    await user.rest()
    yield "draw"
    await user.press("escape", "3")
    await user.rest()
    await user.press("tab", "t")
    yield "tree"
    await user.press("escape", "escape", "ctrl+g")
    yield "settings"
    await user.press("escape", "alt+p", "alt+m")
    yield "panes-raw"
    await user.press("alt+p", "alt+p", "alt+m", "ctrl+r")
    await user.rest()
    for name, key in {"lens": "alt+l", "sources": "alt+w"}.items():
        await user.press(key)
        await user.rest()
        yield name
        await user.press("alt+l" if name == "lens" else "escape")
    await user.ask("/what-if temperature 1.5")
    yield "what-if"
    await user.press("escape")
    await user.ask("/versus temperature 1.5")
    yield "versus"
    await user.press("enter")


async def dialogs(user):
    await user.press("/")
    yield "slash"
    await user.press("backspace")
    for name, key in {"palette": "ctrl+p", "help": "f1", "model": "ctrl+o"}.items():
        await user.press(key)
        yield name
        await user.press("escape")
    await user.send("/system")
    yield "editor"
    await user.press("escape")


async def tour(user):
    for step in range(len(TOUR.stops)):
        await user.press("f10")
        await user.rest()
        yield f"step-{step + 1}"
    await user.press("f10")


async def views(user, tab):
    own = await user.app.go_to(tab)
    for view in type(own.view):
        own.open_view(view)
        await user.rest()
        if view in RUN:
            yield f"{view.name.lower()}-empty"
            await user.press(*RUN[view])
            await user.rest()
        yield view.name.lower()


async def main(folder, *parts):
    scenes = {"write": write, "dialogs": dialogs, "tour": tour}
    async with using(
        SMOL, settings=Settings(temperature=0.7, top_p=0.9, seed=1, max_tokens=110)
    ) as user:
        await user.rest()
        for part in parts or (*scenes, *list(Tab)[1:]):
            async for name in scenes[part](user) if part in scenes else views(user, Tab(part)):
                for theme in ("light", "dark"):
                    user.app.apply_theme(load_theme(theme))
                    for size in SIZES:
                        await user.resize(*size)
                        path = Path(folder, "{}-{}-{}-{}x{}.png".format(part, name, theme, *size))
                        picture(capture(user.app)).save(path)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    asyncio.run(main(*sys.argv[1:]))
