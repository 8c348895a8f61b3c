"""`/serve`: starts and stops the app's server, and hands over its address and its key."""

import shlex
from functools import partial

from lmtui.render.lines import Line, paragraph
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.workers import WorkerGroup

_OFF = ("off", "stop")


class ServeControls:
    """The key goes only to the clipboard and to a dialog, which nothing stores."""

    def __init__(self, context: AppContext) -> None:
        self._context, self._app, self._serving = context, context.app, context.serving

    async def serve(self, where: str = "") -> bool:
        """Starts the server, and returns whether it did. For a running one, it offers a menu."""
        if where.lower() in _OFF:
            await self._stop()
        elif self._serving.listener and not where:
            await self._offer()
        else:
            listener = await self._serving.start(where)
            WorkerGroup(self._context).start(self._context.engine.ready)
            told = f"Serving at {listener.url}."
            if listener.has_made_key:
                told += " /serve again copies the key."
            elif listener.key:
                told += " The key is LMTUI_SERVE_KEY."
            self._context.say(told, "good")
            return True
        return False

    async def _stop(self) -> None:
        told = "The server has stopped." if self._serving.listener else "This app is not serving."
        self._app.release_input()
        await self._serving.stop()
        self._context.say(told)

    async def _offer(self) -> None:
        assert self._serving.listener is not None
        url, key = self._serving.listener.url, self._serving.listener.key
        deeds = {"Copy the address": partial(self._copy, "the address", url)}
        if key:
            line = f"export OPENAI_BASE_URL={url} OPENAI_API_KEY={shlex.quote(key)}"
            deeds = {
                "Copy the key": partial(self._copy, "the key", key),
                **deeds,
                "Copy both, as a line for the shell": partial(self._copy, "the line", line),
                "Show the key": partial(self._app.show, "The key", partial(_key_page, key)),
            }
        choices = [Choice([(text, "")], deed) for text, deed in deeds.items()]
        choices.append(Choice([("Stop serving", "bad")], None))
        deed, _ = await self._app.pick(Menu(f"Serving at {url}", choices, typing=False))
        if deed:
            deed()
        else:
            await self._stop()

    def _copy(self, what: str, text: str) -> None:
        self._app.copy_to_clipboard(text)
        self._context.say(f"Sent {what} to your clipboard. If it did not arrive, /serve shows it.")


def _key_page(key: str, width: int) -> list[Line]:
    return paragraph(key, width, "accent")
