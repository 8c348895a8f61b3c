"""One prompt, answered two ways: by two models, quantizations or sets of settings."""

import asyncio
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding import notation
from lmtui.decoding.presets import apply_preset, presets
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.host.engine import Engine
from lmtui.host.process import Callbacks
from lmtui.models.options import QUANTS, ModelInfo, ModelOptions
from lmtui.sessions.branch import Branch
from lmtui.sessions.records import ROOT, Turn
from lmtui.tasks.building import Question
from lmtui.ui.context import AppContext
from lmtui.ui.models import pick_model
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.controls import ask_setting
from lmtui.ui.write.document import VersusSide, WriteSetup, WriteState
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress


class _Difference(Enum):
    """What the user wants to differ between the two answers."""

    MODEL = auto()
    SETTING = auto()


class _Conditions(NamedTuple):
    """What an answer is written under."""

    model: ModelInfo
    settings: Settings
    intervention: Intervention
    has_older_sampler: bool = False


class Versus:
    """Writes two answers to one message, and keeps the one that the user picks."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        composer: Composer,
    ) -> None:
        self._context, self._document, self._setup = context, document, setup
        self._writer, self._composer = writer, composer
        self._second_engine: Engine | None = None
        """The second model, for as long as it writes."""

    @property
    def progress(self) -> Progress | None:
        return self._second_engine.progress if self._second_engine else None

    async def start(self, typed: str, rival: str = "") -> bool:
        """Answers what is typed both ways, or if nothing is, writes a rival to the last answer.

        Returns whether it took what was typed.
        """
        has_message = self._composer.has_message(typed)
        if not has_message and self._document.branch.answer is None:
            raise LmtuiError("Type a message first. It is then answered both ways, side by side.")
        options, settings = self._named(rival) if rival else await self._choose_rival()
        if has_message:
            self._composer.send(typed, partial(self._both, options, settings, is_new=True))
        else:
            self._writer.begin(partial(self._both, options, settings, is_new=False))
        return has_message

    async def open(self, options: ModelOptions | None, text: str) -> None:
        """Starts a pair for another screen. A `text` begins a new conversation."""
        if not text and self._document.branch.answer is None:
            raise LmtuiError("Type a message first. It is then answered both ways, side by side.")
        rival = (options, self._setup.chosen) if options else await self._choose_rival()
        both = partial(self._both, *rival, is_new=bool(text))
        if text:
            self._composer.ask(text, ROOT, typed=False, then=both)
        else:
            self._writer.begin(both)

    def keep(self, number: int) -> None:
        """Makes side 1 or 2 the text. The other stays in the tree."""
        document = self._document
        if document.pair is None or number not in (1, 2):
            raise LmtuiError("No two answers are side by side.")
        if (tip := document.end_of(document.pair[number - 1])) == ROOT:
            raise LmtuiError("That side has no answer yet.")
        self._writer.stop()
        document.session.move_to(tip)
        self._context.say(f"Kept answer {number}. The other is a branch in the tree.")

    def names(self) -> list[str]:
        """Returns the arguments of /versus, for completion."""
        return [*presets(), *QUANTS, *(f"{name.replace('_', '-')} " for name in PARAMETERS)]

    def _named(self, text: str) -> tuple[ModelOptions | None, Settings]:
        """Parses a preset, a quantization, a setting with its value, or else a model."""
        now, chosen = self._context.engine.options, self._setup.chosen
        word, _, value = text.partition(" ")
        if (name := word.replace("-", "_")) in PARAMETERS:
            if not value:
                raise LmtuiError(f"Give {label(name)} a value. {PARAMETERS[name].help}")
            return None, chosen.replace(**{name: notation.parse(name, value)})
        if text in presets():
            return None, apply_preset(chosen, text)
        if text.upper() in QUANTS:
            return now.on("llama", text.upper()), chosen
        options = now.with_model(text)
        return (options.on("llama") if options.is_gguf else options), chosen

    async def _choose_rival(self) -> tuple[ModelOptions | None, Settings]:
        context, chosen = self._context, self._setup.chosen
        ways: dict[str, _Difference | str] = {
            "Another model or quantization…": _Difference.MODEL,
            "Another value of one setting…": _Difference.SETTING,
            **{f"The {name} preset": name for name in presets()},
        }
        way = await context.choose("Side by side with", ways)
        if way is _Difference.MODEL:
            return await pick_model(context, context.engine.options, "The second model"), chosen
        if way is _Difference.SETTING:
            name = await context.choose("Setting", {label(name): name for name in PARAMETERS})
            return None, await ask_setting(context, chosen, name)
        return None, apply_preset(chosen, way)

    async def _both(self, options: ModelOptions | None, settings: Settings, is_new: bool) -> None:
        """Writes the sides in turn, with one seed and steering, so only their difference tells."""
        document, session = self._document, self._document.session
        answer, question = document.branch.answer, document.branch.question
        assert answer is not None
        own, seed = self._setup.chosen, self._setup.seed
        if not is_new and answer.tokens:
            own = session.settings[answer.tokens[-1].settings or 0]
            seed = seed if own.seed is None else own.seed
        author = session.models[session.nodes[session.head].model]
        first = VersusSide(_differences(own, settings) or author.short_name, session.head)
        second = VersusSide(_differences(settings, own) or "the same", is_waiting=True)
        if options:
            second.title = f"{Path(options.model).name} {options.quant or ''}"
        document.pair = (first, second)
        engine = self._context.engine
        try:
            if is_new:
                await self._write(first, self._writer, answer.turn.id)
            ours = self._conditions_of(first, author, own)
            engine = await self._engine_for(options)
            info, start = await engine.ready(), answer.turn.id
            # Vectors and heads belong to one model, so another runs without.
            intervention = ours.intervention if info.name == author.name else UNCHANGED
            theirs = _Conditions(info, settings, intervention)
            first.title = _title(ours, theirs) or first.title
            second.title = _title(theirs, ours) or "the same"
            setup = replace(self._setup, chosen=settings, seed=seed)
            idle = WorkerGroup(self._context)
            rival = Writer(self._context, engine, document, setup, idle, intervention)
            if options or not info.shares_ids_with(author):  # its chat template may differ too
                _check_template(question, setup.asking)
                setup.ask_like(Branch(session, question.id))
                await rival.prompts.ask_again(question)
                start = session.head
            await self._write(second, rival, start)
        finally:
            second.is_waiting = False
            if engine is not self._context.engine:
                self._second_engine = None
                await asyncio.shield(engine.release())
        if ours.intervention.summary == self._context.applied.intervention.summary:
            self._context.say()
        else:
            told = ours.intervention.summary or "no steering"
            self._context.say(f"The pair keeps to what its first answer had: {told}.")

    def _conditions_of(
        self, side: VersusSide, author: ModelInfo, settings: Settings
    ) -> _Conditions:
        session = self._document.session
        tokens = Branch(session, side.tip).passages[-1].tokens
        intervention = (
            session.intervention_of(tokens[-1]) if tokens else self._context.applied.intervention
        )
        lacks_noise = any(t.origin == "drawn" and not session.can_redraw(t) for t in tokens)
        is_older = lacks_noise and not author.capabilities.is_remote
        return _Conditions(author, settings, intervention, is_older)

    async def _engine_for(self, options: ModelOptions | None) -> Engine:
        """Returns the second side's engine. Another model gets its own process, and the GPU."""
        context = self._context
        if options is None or options == context.engine.options:
            return context.engine
        options.check_backend()
        info = context.engine.info
        if info and info.device.startswith(("cuda", "mps")) and options.capabilities.uses_gpu:
            await context.engine.release()
        callbacks = Callbacks(context.app.changed, context.warn, context.app.release_input)
        self._second_engine = Engine(options, callbacks)
        return self._second_engine

    async def _write(self, side: VersusSide, writer: Writer, start: int) -> None:
        document, session = self._document, self._document.session
        pair = document.pair
        session.move_to(start)
        side.is_waiting, side.is_writing = False, True
        try:
            await writer.write()
        finally:
            side.tip, side.is_writing = session.head, False
            if pair and document.pair is pair:  # or else the user has moved the head since
                session.move_to(pair[0].tip)


def _check_template(question: Turn, asking: Question) -> None:
    """Checks that the second model would get the message as the first one did."""
    template = asking.template
    now = (template.name, len(template.examples)) if template else ("", 0)
    if now != (question.template, question.shots):
        raise LmtuiError("The few-shot template has changed since that answer. Send it again.")


def _title(own: _Conditions, other: _Conditions) -> str:
    """Returns all that sets one side apart from the other, and nothing else."""
    model, rival, applied = own.model, other.model, own.intervention.summary
    parts = [
        model.short_name if model.short_name != rival.short_name else "",
        model.engine if model.engine != rival.engine else "",
        _differences(own.settings, other.settings),
        (applied or "unsteered") if applied != other.intervention.summary else "",
        "an older sampler" if own.has_older_sampler else "",
    ]
    if not any(parts) and model.name != rival.name:
        return model.name
    return " · ".join(filter(None, parts))


def _differences(settings: Settings, other: Settings) -> str:
    """Lists the settings that differ. A seed that only one side names is used by both."""
    names = [name for name in PARAMETERS if getattr(settings, name) != getattr(other, name)]
    if None in (settings.seed, other.seed) and "seed" in names:
        names.remove("seed")
    return " · ".join(f"{label(n)} {notation.show(n, getattr(settings, n))}" for n in names)
