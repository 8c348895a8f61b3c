"""Changes the decoding settings, and shows what the change would have done."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lmtui.decoding import notation
from lmtui.decoding.events import Candidate
from lmtui.decoding.presets import apply_preset, preset_name, presets, save_preset
from lmtui.decoding.settings import ORDERS, PARAMETERS, TYPES, SettingGroup, Settings, label
from lmtui.sessions.branch import Branch
from lmtui.text.visible import token_label
from lmtui.ui.actions import Outcome
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_OTHER_TOKENS = "This model has other tokens, so the logit biases and bans were cleared."
_ABOUT_PRESETS = "A named set of the sampler's settings."


class Slider(NamedTuple):
    """A row's value within a range, which the mouse can drag."""

    value: float
    low: float
    high: float
    step: float
    move_to: Callable[[float], Outcome]

    @property
    def share(self) -> float:
        """The value's place on the track, from 0 to 1. One beyond an end is shown at that end."""
        return min(max((self.value - self.low) / (self.high - self.low), 0), 1)

    def value_at(self, share: float) -> float:
        steps = round(min(max(share, 0), 1) * (self.high - self.low) / self.step)
        return round(self.low + steps * self.step, 6)


class SettingRow(NamedTuple):
    """A row of the settings pane. Anything that can be turned up and down can be one."""

    group: str
    """Its heading. Rows of one group must follow each other."""
    label: str
    value: str
    help: str
    is_changed: bool
    nudge: Callable[[int], Outcome]
    """For the arrow keys, with -1 or 1."""
    edit: Callable[[], Outcome]
    """For Enter."""
    slider: Slider | None = None


async def ask_setting(context: AppContext, settings: Settings, name: str) -> Settings:
    """Asks for a new value of one setting, and returns `settings` with it."""
    return await context.ask_until_valid(
        label(name),
        lambda text: settings.replace(**{name: notation.parse(name, text)}),
        notation.spell(name, getattr(settings, name)),
        PARAMETERS[name].help,
    )


class DecodingControls:
    """Lists the decoding settings as rows, and applies changes to them."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        explorer: Explorer,
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup = document, setup
        self._writer, self._explorer = writer, explorer
        self._presets = presets()
        self._rows: tuple[object, list[SettingRow]] = (None, [])
        self._restoring = WorkerGroup(context)
        self._engine.listen(self._on_switch)
        self.on_change: Callable[[], None] = lambda: None
        """Called when a setting or the steering has changed while nothing is written."""

    @property
    def preset(self) -> str:
        if name := preset_name(self._setup.chosen, self._presets):
            return name
        return "none" if preset_name(self._setup.chosen, {"none": Settings()}) else "custom"

    def rows(self) -> list[SettingRow]:
        key = (self._setup.chosen, self._engine.options, self._presets)
        if self._rows[0] != key:
            nudge, edit = partial(self.nudge, "preset"), partial(self.edit_setting, "preset")
            rows = [
                SettingRow(
                    SettingGroup.SAMPLING, "preset", self.preset, _ABOUT_PRESETS, False, nudge, edit
                )
            ]
            for group in SettingGroup:
                rows += [self._row(n) for n, spec in PARAMETERS.items() if spec.group is group]
            self._rows = (key, rows)
        return self._rows[1]

    def nudge(self, name: str, step: int) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            self._apply(apply_preset(chosen, _cycled(list(self._presets), self.preset, step)))
        elif name == "order":
            self._apply(chosen.replace(order=_cycled(list(ORDERS), chosen.order, step)))
        elif PARAMETERS[name].step:
            self._apply(notation.nudge(chosen, name, step))
        else:
            key = self._app.key_of("edit_setting")
            self._context.say(f"Press {key} to type the {label(name)}.")

    async def edit_setting(self, name: str) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            preset = await self._context.choose("Preset", {p: p for p in self._presets})
            self._apply(apply_preset(chosen, preset))
        else:
            self._apply(await ask_setting(self._context, chosen, name))

    def set_setting(self, name: str, text: str) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            self._apply(apply_preset(chosen, text))
            self._context.say(f"The preset is {text}.")
            return
        value = notation.parse(name, text)
        self._apply(chosen.replace(**{name: value}))
        self._context.say(f"Set {label(name)} to {notation.show(name, value)}.")

    async def save_preset(self) -> None:
        name = (await self._app.ask("Name the preset")).strip()
        if name in self._presets:
            await self._context.confirm(f"There is a preset '{name}'", "Replace it")
        save_preset(name, self._setup.chosen)
        self._presets = presets()

    def favour(self, candidate: Candidate | None, amount: float = 1.0) -> None:
        chosen, token = self._setup.chosen, self._own(candidate)
        bias = chosen.bias | {token.id: chosen.bias.get(token.id, 0) + amount}
        self._apply(chosen.replace(bias={each: value for each, value in bias.items() if value}))
        self._context.say(f"The logit of {token_label(token.piece)} gets {bias[token.id]:+g}.")

    def ban(self, candidate: Candidate | None) -> None:
        chosen = self._setup.chosen
        self._apply(chosen.replace(ban=sorted(set(chosen.ban) ^ {self._own(candidate).id})))

    def refresh(self) -> None:
        """Applies changed settings from the next token, or else previews them in the bars."""
        if self._writer.restart() or self._writer.is_running:
            return
        if self._document.transcript.nodes and self._engine.state == "ready":
            self._writer.query(self._preview_change)

    def _own(self, candidate: Candidate | None) -> Candidate:
        """Returns the candidate, after checking that its id means the same to the loaded model."""
        if candidate is None:
            raise LmtuiError("There are no candidates yet. Send a message first.")
        if info := self._engine.info:
            author = Branch(self._document.session, self._explorer.position.parent).model
            info.check_reads(author.vocabulary_key)
        return candidate

    def _on_switch(self) -> None:
        """Suspends biases and bans, which are ids, until the new model proves to share them."""
        setup, before = self._setup, self._engine.info
        bias, ban = setup.chosen.bias, setup.chosen.ban
        if before is None or not (bias or ban):
            return
        setup.chosen = setup.chosen.replace(bias={}, ban=())

        async def restore() -> None:
            try:
                with suppress(LmtuiError):  # whoever asked for the switch reports it
                    await self._engine.ready()
            finally:  # after a failed or cancelled load, the model is the one before
                if (self._engine.info or before).reads(before.vocabulary_key):
                    setup.chosen = setup.chosen.replace(bias=bias, ban=ban)
                else:
                    self._context.warn(_OTHER_TOKENS)

        self._restoring.start(restore)

    def _row(self, name: str) -> SettingRow:
        chosen, spec = self._setup.chosen, PARAMETERS[name]
        value, is_changed = getattr(chosen, name), name in chosen.changed()
        shown, slider = notation.show(name, value), None
        if self._is_off_limits(name) and not is_changed:
            shown = "not on a server"
        elif spec.slider:
            slider = Slider(value, *spec.slider, spec.step, partial(self._slide, name))
        nudge, edit = partial(self.nudge, name), partial(self.edit_setting, name)
        return SettingRow(
            spec.group, label(name), shown, spec.help, is_changed, nudge, edit, slider
        )

    def _slide(self, name: str, value: float) -> None:
        self._apply(self._allowed(name).replace(**{name: TYPES[name](value)}))

    def _is_off_limits(self, name: str) -> bool:
        if name == "preset" or self._engine.options.capabilities.full_logits:
            return False
        return not PARAMETERS[name].on_server

    def _allowed(self, name: str) -> Settings:
        if self._is_off_limits(name) and name not in self._setup.chosen.changed():
            raise LmtuiError(f"A server runs its own sampler, so {label(name)} cannot be set here.")
        return self._setup.chosen

    def _apply(self, settings: Settings) -> None:
        self._setup.chosen = settings
        self.refresh()

    async def _preview_change(self) -> None:
        """Shows the bars under the new settings, and has the answer replayed under them."""
        writer, position = self._writer, self._explorer.position
        await writer.require_author()
        self.on_change()
        if writer.request_at(position.parent).ids:
            await writer.predict(position.parent, position.node.token if position.node else None)


def _cycled(names: list[str], now: str, step: int) -> str:
    return names[(names.index(now) + step) % len(names)] if now in names else names[0]
