"""The steering sliders and the heads that are off, as rows of the settings pane."""

import math
from dataclasses import dataclass
from functools import partial

from lmtui.backends.intervention import Head, Intervention, Steering
from lmtui.decoding.jobs import TryIntervention
from lmtui.host.process import Unloaded
from lmtui.interpret.steering.jobs import MeasureVector
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext, WorkerGroup
from lmtui.ui.write.controls import Controls
from lmtui.ui.write.rows import SettingRow, Slider
from lmtui.ui.write.vector_sources import Source, VectorSources
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError, shortened

GROUP = "Steering"
_REACH = 2
"""A slider's ends, in useful strengths."""
_STEPS = 10
"""From zero to a useful strength."""
_ABOUT_VECTORS = "A direction in the model's activations, made from contrasting pairs."
_ABOUT_HEADS = "Attention heads whose output is zeroed. Enter changes the list."
_ABOUT_PLAIN = "Show the unsteered probability too. That second pass halves the speed."


@dataclass
class _Fader:
    """A vector that has a slider. It keeps it at a strength of zero."""

    vector: Steering
    unit: float = 1.0
    """The strength that is useful on the model."""
    measured_on: str = ""
    """That model's revision."""


class Steerer:
    def __init__(self, context: AppContext, writer: Writer, controls: Controls) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._writer, self._controls, self._applied = writer, controls, context.applied
        self._sources = VectorSources(context)
        self._faders: dict[str, _Fader] = {}  # by key
        self._adding, self._measuring = WorkerGroup(context), WorkerGroup(context)
        self._newest: _Fader | None = None
        self._is_behind = False
        """Whether the bars are from before a change that was made on another screen."""
        self._take_applied()
        self._applied.listen(self._on_change)

    @property
    def is_in_use(self) -> bool:
        return bool(self._faders or self._applied.intervention.ablated)

    def rows(self) -> list[SettingRow]:
        rows = [self._slider_row(fader) for fader in self._faders.values()]
        if heads := self._applied.intervention.ablated:
            names = " ".join(map(str, heads))
            rows.append(
                SettingRow(GROUP, "heads off", names, _ABOUT_HEADS, True, self._hint, self.ablate)
            )
        rows.append(
            SettingRow(GROUP, "add a vector…", "", _ABOUT_VECTORS, False, self._hint, self.add)
        )
        if self.is_in_use:
            shown, toggle = "on" if self._applied.compares else "off", self.toggle_plain
            rows.append(SettingRow(GROUP, "plain bars", shown, _ABOUT_PLAIN, False, toggle, toggle))
        return rows

    def take_newest(self) -> SettingRow | None:
        """A slider that was just added, for the pane to go to."""
        fader, self._newest = self._newest, None
        return self._slider_row(fader) if fader else None

    def names(self) -> list[str]:
        """For completion."""
        return [*self._sources.names(), "off"]

    async def add(self) -> None:
        self._check_backend()
        self._begin(await self._sources.choose(), None)

    async def steer(self, text: str) -> None:
        """`off`; or a vector's name or file, and perhaps a strength."""
        if text == "off":
            self._faders = {}
            self._apply()
            self._context.say("No vector is applied.")
            return
        self._check_backend()
        name, strength = _name_and_strength(text)
        for fader in self._faders.values():
            if fader.vector.label == name:
                self._move(fader, fader.unit if strength is None else strength)
                return
        self._begin(await self._sources.named(name), strength)

    async def ablate(self) -> None:
        text = " ".join(map(str, self._applied.intervention.ablated))
        hint = "As LAYER.HEAD, counting from 1: 6.6 7.10. Leave it empty for none."
        while True:
            text = await self._app.ask("Heads to switch off", text, hint)
            try:
                await self.ablate_named(text)
                return
            except LmtuiError as error:
                hint = str(error)

    async def ablate_named(self, text: str) -> None:
        """These heads, and no others. They are tried first, so that a mistake changes nothing."""
        words = [] if text.strip() in ("none", "off") else text.replace(",", " ").split()
        heads = [Head.parse(word) for word in words]
        was_writing = self._writer.is_running
        if heads:
            self._check_backend()
            self._writer.hold()
            await self._engine.ask(TryIntervention(intervention=Intervention().with_ablated(heads)))
        self._applied.set(self._applied.intervention.with_ablated(heads))
        if heads and was_writing:
            self._writer.go_on()

    def toggle_plain(self, step: int = 0) -> None:
        self._applied.compares = not self._applied.compares
        self._controls.refresh()

    def wake(self) -> None:
        """The model may have changed, or another screen may have changed what is applied."""
        if self._is_behind:
            self._on_change()
        elif self._faders and not self._measuring.is_running:
            self._measuring.start(self._measure)

    def stop(self) -> None:
        self._adding.cancel()

    def _slider_row(self, fader: _Fader) -> SettingRow:
        vector, reach = fader.vector, _REACH * fader.unit
        move = partial(self._move, fader)
        slider = Slider(vector.strength, -reach, reach, fader.unit / _STEPS, move)
        return SettingRow(
            GROUP,
            vector.label,
            f"{vector.strength:+g}" if vector.strength else "0",
            f"±{fader.unit:g} plainly turns the text. Enter types a strength, or removes it.",
            bool(vector.strength),
            partial(self._nudge, fader),
            partial(self._edit, fader),
            slider,
        )

    def _nudge(self, fader: _Fader, steps: int) -> None:
        step = fader.unit / _STEPS
        self._move(fader, float(f"{(round(fader.vector.strength / step) + steps) * step:.6g}"))

    async def _edit(self, fader: _Fader) -> None:
        text = f"{fader.vector.strength:g}"
        hint = f"Leave it empty to remove the slider. The vector is in {fader.vector.path}"
        while text := (await self._app.ask(fader.vector.label, text, hint)).strip():
            try:
                self._move(fader, float(text))
                return
            except ValueError:
                hint = f"Give a number, such as -0.5, not '{shortened(text)}'."
            except LmtuiError as error:
                hint = str(error)
        self._faders.pop(_key(fader.vector), None)
        self._apply()

    def _move(self, fader: _Fader, strength: float) -> None:
        fader.vector = fader.vector.at(strength)
        self._apply()

    def _apply(self) -> None:
        vectors = [fader.vector for fader in self._faders.values()]
        self._applied.set(self._applied.intervention.with_steering(vectors))
        self._app.changed()

    def _on_change(self) -> None:
        self._take_applied()
        self._is_behind = not (self._writer.is_running or self._app.is_on(Tab.WRITE))
        if self._is_behind:
            return
        if self._engine.state == "ready" and not self._writer.is_running:
            self.wake()
        self._controls.refresh()

    def _take_applied(self) -> None:
        """Flags and sessions apply vectors too. One that is applied twice gets one slider."""
        strengths: dict[str, float] = {}
        for vector in self._applied.intervention.steering:
            self._faders.setdefault(_key(vector), _Fader(vector))
            strengths[_key(vector)] = strengths.get(_key(vector), 0) + vector.strength
        for key, fader in self._faders.items():
            fader.vector = fader.vector.at(strengths.get(key, 0.0))

    def _begin(self, source: Source, strength: float | None) -> None:
        """An answer that is being written waits meanwhile, and then goes on with the vector."""
        was_writing = self._writer.is_running

        async def work() -> None:
            fader = _Fader(await source())
            await self._measure_one(fader)
            fader.vector = self._sources.keep(fader.vector)
            self._faders[_key(fader.vector)] = fader
            self._move(fader, fader.unit if strength is None else strength)
            self._newest = fader
            keys = "← and →"
            if not self._app.has_focus_in(Tab.WRITE, "decoding"):
                keys = f"{self._app.key_of('settings')}, then {keys},"
            self._context.say(f"Steering with {fader.vector}. {keys} change the strength.")
            if was_writing:
                self._writer.go_on()

        self._writer.hold()
        self._adding.start(work)

    async def _measure(self) -> None:
        """A vector that does not fit is taken off, since it would fail every request."""
        info = await self._engine.ready()
        for key, fader in list(self._faders.items()):
            try:
                if fader.measured_on != info.revision:
                    await self._measure_one(fader)
            except Unloaded:
                return
            except LmtuiError as error:
                self._faders.pop(key, None)
                self._apply()
                self._context.warn(f"{error} It was taken off.")

    async def _measure_one(self, fader: _Fader) -> None:
        info = await self._engine.ready()
        useful = await self._engine.ask(MeasureVector(fader.vector))
        fader.unit, fader.measured_on = _round_number(useful), info.revision

    def _check_backend(self) -> None:
        if not self._engine.options.capabilities.inspects:
            raise LmtuiError(
                "A server takes no steering vector and no ablation with a request. "
                "Load the model on PyTorch or llama.cpp."
            )

    def _hint(self, step: int) -> None:
        self._context.say(f"Press {self._app.key_of('edit_setting')} for this.")


def _key(vector: Steering) -> str:
    """A file has a slider for each range of layers in which it is used."""
    return f"{vector.digest} {vector.layers}"


def _name_and_strength(text: str) -> tuple[str, float | None]:
    for separator in (" ", ":"):
        name, _, number = text.rpartition(separator)
        try:
            strength = float(number)
        except ValueError:
            continue
        if name:
            return name.strip(), strength
    return text, None


def _round_number(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten, so that the slider's steps read well."""
    power = 10.0 ** math.floor(math.log10(value))
    nearest = min((1, 2, 5, 10), key=lambda each: abs(math.log(each * power / value)))
    return float(f"{nearest * power:.1g}")
