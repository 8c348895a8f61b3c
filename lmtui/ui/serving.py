"""The app's own server, and the overrides that the app has set on a server. Both end with it."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

from lmtui.host.engine import Engine
from lmtui.render.lines import Line
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.server.control import RunningServer
    from lmtui.server.exchange import Overrides
    from lmtui.server.listening import Listener


class Serving:
    """It outlives screens, changes of model and `/free`. The server's modules are imported late."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running = AsyncExitStack()
        self._sending = asyncio.Lock()
        self.listener: Listener | None = None
        self.overridden: RunningServer | None = None
        """The server that has the app's overrides, as it was before it got them."""

    @property
    def label(self) -> Line:
        """What the header says."""
        label = [("● serving ", "title good")] if self.listener else []
        return [*label, ("overriding ", "title warn")] if self.overridden else label

    async def start(self, where: str = "") -> "Listener":
        """Listens on a port, at a socket's path, or by default on the usual port."""
        from lmtui.server.listening import Endpoint, Listener

        if self.listener:
            raise LmtuiError(f"It is serving at {self.listener.url} already. /serve off stops it.")
        if where.isdecimal() and len(where) < 12:
            endpoint = Endpoint(port=int(where))
        elif "/" in where and "://" not in where:
            endpoint = Endpoint(socket=where.removeprefix("unix:"))
        elif where:
            raise LmtuiError(f"Give a port, a socket's path with a / in it, or off; not '{where}'.")
        else:
            endpoint = Endpoint()
        try:
            listener = Listener(self._engine, endpoint)
        except LmtuiError as error:
            raise LmtuiError(str(error).replace("with --port", "with /serve PORT")) from None
        self.listener = await self._running.enter_async_context(listener)
        return listener

    def is_own(self, server: "RunningServer | None") -> bool:
        return server is not None and self.listener is not None and server.id == self.listener.id

    async def stop(self) -> None:
        if self.is_own(self.overridden):
            self.overridden = None
        self.listener = None
        await self._running.aclose()

    async def send(self, server: "RunningServer", overrides: "Overrides") -> None:
        """Sets a server's overrides. Calls take effect in their order, even if cancelled."""
        from lmtui.server.control import set_overrides

        async def in_turn() -> None:
            async with self._sending:
                await asyncio.to_thread(set_overrides, server.id, overrides)

        await asyncio.shield(in_turn())

    async def restore(self) -> None:
        """Gives the overridden server back what it had."""
        if server := self.overridden:
            self.overridden = None
            await self.send(server, server.overrides)

    async def close(self) -> None:
        await self.stop()
        with suppress(LmtuiError):  # that server has stopped
            await self.restore()
