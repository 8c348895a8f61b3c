"""Where a steering vector comes from: earlier use, our own pairs, typing, or a file."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from msgspec import structs

from lmtui.backends.intervention import Steering, split_layers
from lmtui.interpret.steering import library
from lmtui.interpret.steering.jobs import MakeVector
from lmtui.interpret.steering.pairs import ABOUT_SETS, SETS, ContrastPair, parse_typed, read_pairs
from lmtui.models.gguf_files import has_gguf_magic
from lmtui.render.lines import fit
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.util.errors import LmtuiError, did_you_mean
from lmtui.util.files import check_not_a_stream, user_path

Source = Callable[[], Awaitable[Steering]]
"""Gives the vector. It may take the model some time."""

_HOW_TO_TYPE = (
    "One pair a line: a text to steer towards, a bar, and one to steer away from. Six are plenty.\n"
    "Arr, the sea be rough, matey! | The sea is rough today."
)


class VectorSources:
    def __init__(self, context: AppContext) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._typed = context.store.persist("typed-pairs", str, "")

    def names(self) -> list[str]:
        return list(dict.fromkeys([*SETS, *library.vectors_of(self._model)]))

    async def choose(self) -> Source:
        about = {name: f"{text}, by model-written pairs" for name, text in ABOUT_SETS.items()}
        ways: list[tuple[str, str, Callable[[], Awaitable[Source]]]] = [
            (name, about.get(name, "used before"), partial(self.named, name))
            for name in self.names()
        ]
        ways += [
            ("Type pairs…", "a few sentences, and their opposites", self._ask_pairs),
            ("Open a file…", "of pairs, or a control-vector GGUF", self._ask_file),
        ]
        choices = [Choice([(fit(name, 16), ""), (text, "dim")], way) for name, text, way in ways]
        way, _ = await self._app.pick(Menu("Steer with", choices))
        source: Source = await way()
        return source

    async def named(self, text: str) -> Source:
        """A vector by its name or file, which may end in its layers, as in `mood@11-20`."""
        name, layers = split_layers(text)
        whole = await self._whole(name)

        async def in_layers() -> Steering:
            return structs.replace(await whole(), layers=layers)

        return in_layers

    async def _whole(self, name: str) -> Source:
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

    async def _ask_pairs(self) -> Source:
        hint = _HOW_TO_TYPE
        while True:
            self._typed.set(await self._app.ask("Contrasting pairs", self._typed.value, hint))
            try:
                pairs = parse_typed(self._typed.value)
                break
            except LmtuiError as error:
                hint = f"{error}\n{_HOW_TO_TYPE}"
        name = await self._app.ask("Name the vector", "", "For its slider.")
        return partial(self._make, name, pairs)

    async def _ask_file(self) -> Source:
        text, hint = "", "A data file with the columns positive and negative, or a GGUF vector."
        while True:
            text = (await self._app.ask("Open", text, hint)).strip()
            try:
                return await self._file(user_path(text))
            except LmtuiError as error:
                hint = str(error)

    async def _file(self, path: Path) -> Source:
        check_not_a_stream(path)
        if path.suffix.lower() == ".gguf" or has_gguf_magic(path):
            vector = await asyncio.to_thread(Steering.of, path)

            async def as_it_is() -> Steering:
                return vector

            return as_it_is
        return partial(self._make, path.stem, await asyncio.to_thread(read_pairs, path))

    async def _make(self, name: str, pairs: list[ContrastPair]) -> Steering:
        data = await self._engine.ask(MakeVector(pairs))
        return library.store(self._model, name, data)
