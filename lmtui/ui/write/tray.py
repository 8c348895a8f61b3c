"""The files that will go with the next message, and what each costs."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from lmtui.text.attachments import AttachedFile, mentions, read_attachment
from lmtui.text.figures import count
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream

_TYPING_PAUSE = 0.2


class FileCost(NamedTuple):
    """The size of an attached file, or why it cannot be sent."""

    size: str = ""
    """In lines, or in pixels."""
    tokens: int | None = None
    """None until the model has told."""
    problem: str = ""


class Tray:
    """Holds the next message's files, and counts their tokens."""

    def __init__(self, context: AppContext, writer: Writer, tiled: bool) -> None:
        self._context, self._writer = context, writer
        self._held = context.store.persist(
            "attachments", tuple[AttachedFile, ...], tuple[AttachedFile, ...]()
        )
        self._mentioned: list[str] = []
        self._counting = WorkerGroup(context)
        self.costs: dict[str, FileCost] = {}
        """By each file's name."""
        self.tiled = tiled
        """Whether the model may cut the next images into tiles."""

    @property
    def held(self) -> tuple[AttachedFile, ...]:
        """The files that were read already: those from `--file`, a pipe or the attach action."""
        return self._held.value

    def hold(self, files: Sequence[AttachedFile]) -> None:
        names = {file.name for file in files}
        self._held.set((*(file for file in self.held if file.name not in names), *files))
        self.count_tokens()

    def release(self, files: Sequence[AttachedFile]) -> None:
        if any(file in files for file in self.held):
            self._held.set(tuple(file for file in self.held if file not in files))
            self.count_tokens()

    def typed(self, text: str) -> None:
        if (mentioned := mentions(text)) != self._mentioned:
            self._mentioned = mentioned
            self.count_tokens(_TYPING_PAUSE)

    def files_for(self, text: str, kept: Sequence[AttachedFile]) -> list[AttachedFile]:
        """Returns `kept`, then each other file that `text` mentions, as it is on disk now."""
        known = [file.name for file in kept]
        return [*kept, *(self._read(name) for name in mentions(text, known) if name not in known)]

    async def attach(self, path: str = "") -> None:
        if path:
            self.hold([self._read(path)])
            return
        hint = "A text or an image, for your next message. Typing @ and a path does the same."
        file = await self._context.ask_until_valid(
            "Attach a file", lambda text: self._read(text.strip()), hint=hint
        )
        self.hold([file])

    async def detach(self) -> None:
        if not self.held:
            raise LmtuiError("No file is waiting to be sent. To take out an @path, delete it.")
        file = self.held[0]
        if len(self.held) > 1:
            file = await self._context.choose("Take out", {each.name: each for each in self.held})
        self.release([file])

    def toggle_tiles(self) -> None:
        self.tiled = not self.tiled
        told = "in tiles: slower, with more detail" if self.tiled else "whole: quicker, and coarser"
        self._context.say(f"The model reads the next images {told}.")
        self.count_tokens()

    def count_tokens(self, delay: float = 0.0) -> None:
        """Lists the files, and counts their tokens in the background."""
        names = [*(file.name for file in self.held), *self._mentioned]
        self.costs = {name: self.costs.get(name, FileCost()) for name in names}
        self._counting.start(self._count, delay)

    async def _count(self) -> None:
        held, files = {file.name: file for file in self.held}, []
        for name in list(self.costs):
            try:
                files.append(file := held.get(name) or await asyncio.to_thread(self._read, name))
                self.costs[name] = self.costs[name]._replace(size=_size_of(file))
            except LmtuiError as error:
                self.costs[name] = FileCost(problem=str(error))
        for file in files:
            await self._writer.wait()
            try:
                tokens = await self._writer.prompts.tokens_in(file)
                self.costs[file.name] = FileCost(_size_of(file), tokens)
            except LmtuiError as error:
                self.costs[file.name] = FileCost(problem=f"{file.name}: {error}")

    def _read(self, name: str) -> AttachedFile:
        check_not_a_stream(name)
        return read_attachment(name, self.tiled)


def _size_of(file: AttachedFile) -> str:
    return file.image.size if file.image else count(file.text.count("\n") + 1, "line")
