"""The steering sliders and ablated heads of the settings pane, and where vectors come from."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import structs

from lmtui.backends.intervention import Intervention, Steering, heads_named, split_layers
from lmtui.decoding.jobs import TryIntervention
from lmtui.host.process import Unloaded
from lmtui.interpret.steering import library
from lmtui.interpret.steering.making import MakeVector, MeasureVector
from lmtui.interpret.steering.pairs import ABOUT_SETS, SETS, ContrastPair, parse_typed, read_pairs
from lmtui.models.gguf_files import has_gguf_magic
from lmtui.render.lines import fit
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.controls import DecodingControls, SettingRow, Slider
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError, did_you_mean, shortened
from lmtui.util.files import check_not_a_stream, user_path

GROUP = "Steering"
_REACH = 2
"""A slider's ends, in useful strengths."""
_STEPS = 10
"""From zero to a useful strength."""
_ABOUT_VECTORS = "A direction in the model's activations, made from contrasting pairs."
_ABOUT_HEADS = "Attention heads whose output is zeroed. Enter changes the list."
_ABOUT_PLAIN = "Show the unsteered probability too. That second pass halves the speed."
VectorSource = Callable[[], Awaitable[Steering]]
"""Gives the vector. It may take the model some time."""

_HOW_TO_TYPE = (
    "One pair a line: a text to steer towards, a bar, and one to steer away from. Six are plenty.\n"
    "Arr, the sea be rough, matey! | The sea is rough today."
)


@dataclass
class _VectorSlider:
    """A vector that has a slider, which stays even at a strength of zero."""

    vector: Steering
    unit: float = 1.0
    """The strength that is useful on the model."""
    measured_on: str = ""
    """That model's revision."""


class SteeringControls:
    """Lists vectors and ablated heads as rows, and applies changes to them."""

    def __init__(self, context: AppContext, writer: Writer, controls: DecodingControls) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._writer, self._controls, self._applied = writer, controls, context.applied
        self._sources = VectorSources(context)
        self._sliders: dict[str, _VectorSlider] = {}  # by key
        self._adding, self._measuring = WorkerGroup(context), WorkerGroup(context)
        self._newest: _VectorSlider | None = None
        self._is_behind = False
        """Whether the bars are from before a change that was made on another screen."""
        self._take_applied()
        self._applied.listen(self._on_change)

    @property
    def is_in_use(self) -> bool:
        return bool(self._sliders or self._applied.intervention.ablated)

    def rows(self) -> list[SettingRow]:
        rows = [self._slider_row(entry) for entry in self._sliders.values()]
        if heads := self._applied.intervention.ablated:
            names = " ".join(each.name for each in heads)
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
        """Returns a slider that was just added, once, for the pane to go to."""
        entry, self._newest = self._newest, None
        return self._slider_row(entry) if entry else None

    def names(self) -> list[str]:
        """Returns the arguments of /steer, for completion."""
        return [*self._sources.names(), "off"]

    async def add(self) -> None:
        self._check_backend()
        self._begin(await self._sources.choose(), None)

    async def steer(self, text: str) -> None:
        """Runs /steer with `off`, or with a vector's name or file and perhaps a strength."""
        if text == "off":
            self._sliders = {}
            self._apply()
            self._context.say("No vector is applied.")
            return
        self._check_backend()
        name, strength = _name_and_strength(text)
        for entry in self._sliders.values():
            if entry.vector.label == name:
                self._move(entry, entry.unit if strength is None else strength)
                return
        self._begin(await self._sources.named(name), strength)

    async def vector_for(self, text: str, among: Sequence[Steering]) -> Steering:
        """Returns a vector at a strength, as /steer takes them, and applies nothing.

        It asks for what `text` leaves out. A name may be that of a vector `among` these.
        """
        self._check_backend()
        name, strength = _name_and_strength(text)
        known = {each.label: each for each in (*self._applied.intervention.steering, *among)}
        if not name and known:
            name = await self._context.choose("Vector", {n: n for n in known} | {"Another…": ""})
        if (vector := known.get(name)) is None:
            source = await (self._sources.named(name) if name else self._sources.choose())
            vector = self._sources.keep(await source())
        await self._measure_one(entry := _VectorSlider(vector))
        if text:
            return vector.at(entry.unit if strength is None else strength)
        title, hint = f"The strength of {vector.label}", f"±{entry.unit:g} plainly turns the text."
        return await self._context.ask_until_valid(
            title, lambda typed: vector.at(_strength(typed)), f"{entry.unit:g}", hint
        )

    async def ablate(self) -> None:
        text = " ".join(each.name for each in self._applied.intervention.ablated)
        hint = "As LAYER.HEAD, counting from 1: 6.6 7.10. Leave it empty for none."
        await self._context.ask_until_valid("Heads to switch off", self.ablate_named, text, hint)

    async def ablate_named(self, text: str) -> None:
        """Ablates these heads alone. They are tried first, so that a mistake changes nothing."""
        now = self._applied.intervention.ablated
        heads = () if text.strip() in ("none", "off") else heads_named(text, now)
        was_writing = self._writer.is_running
        if heads:
            self._check_backend()
            self._writer.interrupt()
            await self._engine.ask(TryIntervention(intervention=Intervention().with_ablated(heads)))
        self._applied.set(self._applied.intervention.with_ablated(heads))
        if heads and was_writing:
            self._writer.resume()

    def toggle_plain(self, step: int = 0) -> None:
        self._applied.compares = not self._applied.compares
        self._controls.refresh()

    def wake(self) -> None:
        """Catches up with a change of model, or with what another screen has applied."""
        if self._is_behind:
            self._on_change()
        elif self._sliders and not self._measuring.is_running:
            self._measuring.start(self._measure)

    def stop(self) -> None:
        self._adding.cancel()

    def _slider_row(self, entry: _VectorSlider) -> SettingRow:
        vector, reach = entry.vector, _REACH * entry.unit
        move = partial(self._move, entry)
        slider = Slider(vector.strength, -reach, reach, entry.unit / _STEPS, move)
        return SettingRow(
            GROUP,
            vector.label,
            f"{vector.strength:+g}" if vector.strength else "0",
            f"±{entry.unit:g} plainly turns the text. Enter types a strength, or removes it.",
            bool(vector.strength),
            partial(self._nudge, entry),
            partial(self._edit, entry),
            slider,
        )

    def _nudge(self, entry: _VectorSlider, steps: int) -> None:
        step = entry.unit / _STEPS
        self._move(entry, float(f"{(round(entry.vector.strength / step) + steps) * step:.6g}"))

    async def _edit(self, entry: _VectorSlider) -> None:
        def set_strength(text: str) -> None:
            if not (text := text.strip()):
                self._sliders.pop(_key(entry.vector), None)
                self._apply()
                return
            self._move(entry, _strength(text))

        vector = entry.vector
        hint = f"Leave it empty to remove the slider. The vector is in {vector.path}"
        await self._context.ask_until_valid(
            vector.label, set_strength, f"{vector.strength:g}", hint
        )

    def _move(self, entry: _VectorSlider, strength: float) -> None:
        entry.vector = entry.vector.at(strength)
        self._apply()

    def _apply(self) -> None:
        vectors = [entry.vector for entry in self._sliders.values()]
        self._applied.set(self._applied.intervention.with_steering(vectors))

    def _on_change(self) -> None:
        self._take_applied()
        self._is_behind = not (self._writer.is_running or self._app.is_on(Tab.WRITE))
        if self._is_behind:
            return
        if self._engine.state == "ready" and not self._writer.is_running:
            self.wake()
        self._controls.refresh()

    def _take_applied(self) -> None:
        """Gives each applied vector one slider, since flags and sessions apply vectors too."""
        strengths: dict[str, float] = {}
        for vector in self._applied.intervention.steering:
            self._sliders.setdefault(_key(vector), _VectorSlider(vector))
            strengths[_key(vector)] = strengths.get(_key(vector), 0) + vector.strength
        for key, entry in self._sliders.items():
            entry.vector = entry.vector.at(strengths.get(key, 0.0))

    def _begin(self, source: VectorSource, strength: float | None) -> None:
        """Makes and applies a vector. An answer in progress waits, then goes on with it."""
        was_writing = self._writer.is_running

        async def work() -> None:
            entry = _VectorSlider(await source())
            await self._measure_one(entry)
            entry.vector = self._sources.keep(entry.vector)
            self._sliders[_key(entry.vector)] = entry
            self._move(entry, entry.unit if strength is None else strength)
            self._newest = entry
            keys = "← and →"
            if not self._app.has_focus_in(Tab.WRITE, "decoding"):
                keys = f"{self._app.key_of('settings')}, then {keys},"
            self._context.say(f"Steering with {entry.vector}. {keys} change the strength.")
            if was_writing:
                self._writer.resume()

        self._writer.interrupt()
        self._adding.start(work)

    async def _measure(self) -> None:
        """Measures each vector's useful strength, and removes any that does not fit."""
        info = await self._engine.ready()
        for key, entry in list(self._sliders.items()):
            try:
                if entry.measured_on != info.revision:
                    await self._measure_one(entry)
            except Unloaded:
                return
            except LmtuiError as error:
                self._sliders.pop(key, None)
                self._apply()
                self._context.warn(f"{error} It was taken off.")

    async def _measure_one(self, entry: _VectorSlider) -> None:
        info = await self._engine.ready()
        useful = await self._engine.ask(MeasureVector(entry.vector))
        entry.unit, entry.measured_on = _round_number(useful), info.revision

    def _check_backend(self) -> None:
        if not self._engine.options.capabilities.inspects:
            raise LmtuiError(
                "A server takes no steering vector and no ablation with a request. "
                "Load the model on PyTorch or llama.cpp."
            )

    def _hint(self, step: int) -> None:
        self._context.say(f"Press {self._app.key_of('edit_setting')} for this.")


def _key(vector: Steering) -> str:
    """Returns a slider's key. A file has a slider for each range of layers that it is used in."""
    return f"{vector.digest} {vector.layers}"


def _strength(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise LmtuiError(f"Give a number, such as -0.5, not '{shortened(text)}'.") from None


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
    """Rounds to 1, 2 or 5 times a power of ten, so that the slider's steps read well."""
    power = 10.0 ** math.floor(math.log10(value))
    nearest = min((1, 2, 5, 10), key=lambda each: abs(math.log(each * power / value)))
    return float(f"{nearest * power:.1g}")


class VectorSources:
    """Gets a vector from earlier use, the bundled pairs, typed pairs or a file."""

    def __init__(self, context: AppContext) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._typed = context.store.persist("typed-pairs", str, "")

    def names(self) -> list[str]:
        return list(dict.fromkeys([*SETS, *library.vectors_of(self._model)]))

    async def choose(self) -> VectorSource:
        about = {name: f"{text}, by model-written pairs" for name, text in ABOUT_SETS.items()}
        ways: list[tuple[str, str, Callable[[], Awaitable[VectorSource]]]] = [
            (name, about.get(name, "used before"), partial(self.named, name))
            for name in self.names()
        ]
        ways += [
            ("Type pairs…", "a few sentences, and their opposites", self._ask_pairs),
            ("Open a file…", "of pairs, or a control-vector GGUF", self._ask_file),
        ]
        choices = [Choice([(fit(name, 16), ""), (text, "dim")], way) for name, text, way in ways]
        way, _ = await self._app.pick(Menu("Steer with", choices))
        source: VectorSource = await way()
        return source

    async def named(self, text: str) -> VectorSource:
        """Finds a vector by its name or file, which may end in its layers, as in `mood@11-20`."""
        name, layers = split_layers(text)
        whole = await self._whole(name)

        async def in_layers() -> Steering:
            return structs.replace(await whole(), layers=layers)

        return in_layers

    async def _whole(self, name: str) -> VectorSource:
        if path := library.vectors_of(self._model).get(name):
            return partial(asyncio.to_thread, Steering.of, path)
        if name in SETS:
            return await self._file(SETS[name])
        if not user_path(name).exists() and not Path(name).suffix:
            raise LmtuiError(f"There is no vector '{name}'. {did_you_mean(name, self.names())}")
        return await self._file(user_path(name))

    def keep(self, vector: Steering) -> Steering:
        return library.kept(self._model, vector)

    @property
    def _model(self) -> str:
        return self._engine.options.model

    async def _ask_pairs(self) -> VectorSource:
        def parse(text: str) -> list[ContrastPair]:
            self._typed.set(text)
            try:
                return parse_typed(text)
            except LmtuiError as error:
                raise LmtuiError(f"{error}\n{_HOW_TO_TYPE}") from None

        pairs = await self._context.ask_until_valid(
            "Contrasting pairs", parse, self._typed.value, _HOW_TO_TYPE
        )
        name = await self._app.ask("Name the vector", "", "For its slider.")
        return partial(self._make, name, pairs)

    async def _ask_file(self) -> VectorSource:
        hint = "A data file with the columns positive and negative, or a GGUF vector."
        return await self._context.ask_until_valid(
            "Open", lambda text: self._file(user_path(text.strip())), hint=hint
        )

    async def _file(self, path: Path) -> VectorSource:
        check_not_a_stream(path)
        if path.suffix.lower() == ".gguf" or has_gguf_magic(path):
            vector = await asyncio.to_thread(Steering.of, path)

            async def as_it_is() -> Steering:
                return vector

            return as_it_is
        return partial(self._make, path.stem, await asyncio.to_thread(read_pairs, path))

    async def _make(self, name: str, pairs: list[ContrastPair]) -> Steering:
        data = (await self._engine.ask(MakeVector(pairs))).gguf
        return library.store(self._model, name, data)
