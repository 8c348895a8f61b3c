"""The switch that applies the user's steering, ablations and sampler to served requests."""

from functools import partial

from lmtui.decoding.presets import SAMPLING
from lmtui.decoding.settings import PARAMETERS, SettingGroup
from lmtui.server.control import RunningServer, running_servers
from lmtui.server.exchange import Overrides
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteSetup
from lmtui.util.errors import LmtuiError

_SAMPLER = {name for name in SAMPLING if PARAMETERS[name].group is not SettingGroup.BEAMS}
_BY_ID = {"bias", "ban"}
"""These name tokens of the app's model, which a server apart may not have."""
_NO_SERVER = "No server is running. /serve starts one here, and lmtui serve one apart."


class OverrideSwitch:
    def __init__(self, context: AppContext, setup: WriteSetup) -> None:
        self._context, self._serving, self._setup = context, context.serving, setup
        self._applied = context.applied
        """The tour puts another in its place, whose steering must reach no client."""
        self._sent: Overrides | None = None
        self._work = WorkerGroup(context)

    @property
    def is_on(self) -> bool:
        return self._sent is not None and self._serving.overridden is not None

    async def switch(self, word: str = "") -> None:
        if word.lower() not in ("", "on", "off"):
            raise LmtuiError(f"Give on or off, not '{word}'.")
        if word.lower() == "off" or (not word and self._serving.overridden):
            await self._switch_off()
        elif not self._serving.overridden:
            server = self._serving.overridden = await self._choose_server()
            self._sent = wanted = self._wanted(server)
            self._work.start(partial(self._switch_on, server, wanted))

    def keep_up(self, servers: list[RunningServer]) -> None:
        """Passes on what the user has changed since."""
        server = self._serving.overridden
        if server is None or not self.is_on or self._work.is_running:
            return
        if all(each.id != server.id for each in servers):
            self._serving.overridden = None
            self._context.say(f"The server at {server.url} has stopped.", "warn")
        elif (wanted := self._wanted(server)) != self._sent:
            self._sent = wanted
            self._work.start(partial(self._serving.send, server, wanted))

    def _wanted(self, server: RunningServer) -> Overrides:
        """Returns the user's choices, over those that the server was started with."""
        names = _SAMPLER | _BY_ID if self._serving.is_own(server) else _SAMPLER
        changed, applied = self._setup.chosen.changed(), self._applied.intervention
        return Overrides(
            intervention=applied if applied.summary else server.overrides.intervention,
            settings=server.overrides.settings | {n: changed[n] for n in changed if n in names},
        )

    async def _choose_server(self) -> RunningServer:
        if not (servers := running_servers()):
            raise LmtuiError(_NO_SERVER)
        if len(servers) == 1:
            return servers[0]
        chosen: RunningServer = await self._context.choose(
            "Which server?", {f"{each.url}  {each.model}": each for each in servers}
        )
        return chosen

    async def _switch_on(self, server: RunningServer, wanted: Overrides) -> None:
        try:
            await self._serving.send(server, wanted)
        except LmtuiError:
            self._serving.overridden = None
            raise
        told = wanted.summary or "your steering and sampler, once you change them"
        self._context.say(f"Served requests now get {told}.", "warn")

    async def _switch_off(self) -> None:
        """Switches off. If it is off, this clears what a flag or another app has set."""
        server = None if self._serving.overridden else await self._choose_server()
        self._work.cancel()
        self._context.app.release_input()
        await (self._serving.send(server, Overrides()) if server else self._serving.restore())
        self._context.say("Your settings no longer apply to served requests.")
