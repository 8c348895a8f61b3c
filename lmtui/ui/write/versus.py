"""One message, answered two ways: with and without a change to its prompt, settings or model."""

from functools import partial
from typing import NamedTuple

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.comparison.replay import Segment
from lmtui.decoding import notation
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.sessions.branch import Branch
from lmtui.sessions.records import ROOT
from lmtui.ui.context import AppContext
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.document import VersusSide, WriteSetup, WriteState
from lmtui.ui.write.rivals import Rivals
from lmtui.ui.write.variations import Variation, Variations
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_TITLE = "Side by side with a change of…"
_NO_MESSAGE = "Type a message first. It is then answered both ways, side by side."


class _Conditions(NamedTuple):
    """What an answer is written under."""

    model: ModelInfo
    settings: Settings
    intervention: Intervention
    has_older_sampler: bool = False
    prompt: str = ""
    """What sets its prompt apart."""


class Versus:
    """Writes two answers to one message, and keeps the one that the user picks."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        composer: Composer,
        variations: Variations,
        rivals: Rivals,
    ) -> None:
        self._context, self._document, self._setup = context, document, setup
        self._writer, self._composer = writer, composer
        self._variations, self._rivals = variations, rivals

    async def start(self, typed: str, change: str = "") -> bool:
        """Answers what is typed both ways, or if nothing is, writes a rival to the last answer.

        Returns whether it took what was typed.
        """
        has_message = self._composer.has_message(typed)
        if not has_message and self._document.branch.answer is None:
            raise LmtuiError(_NO_MESSAGE)
        variation = await self._variations.read(_TITLE, change, typed if has_message else None)
        if has_message:
            self._composer.send(typed, partial(self._both, variation, is_new=True))
        else:
            self._writer.begin(partial(self._both, variation, is_new=False))
        return has_message

    async def open(self, options: ModelOptions | None, text: str) -> None:
        """Starts a pair for another screen. A `text` begins a new conversation."""
        if not text and self._document.branch.answer is None:
            raise LmtuiError(_NO_MESSAGE)
        if options:
            variation = self._variations.on_model(options)
        else:
            variation = await self._variations.read(_TITLE, "", text or None)
        both = partial(self._both, variation, is_new=bool(text))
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

    async def _both(self, variation: Variation, is_new: bool) -> None:
        """Writes the sides in turn, with one seed and steering, so only their difference tells."""
        document, session, branch = self._document, self._document.session, self._document.branch
        answer, own = branch.answer, self._setup.chosen
        assert answer is not None
        if not is_new and answer.tokens:
            own = session.settings[answer.tokens[-1].settings or 0]
        settings = variation.change.applied_to(Segment([], own)).settings
        author = session.models[session.nodes[session.head].model]
        first = VersusSide(_differences(own, settings) or author.short_name, session.head)
        second = VersusSide(variation.title, is_waiting=True)
        document.pair = (first, second)
        try:
            if is_new:
                await self._write(first, self._writer, answer.turn.id)
            ours, asked = self._conditions_of(first, author, own), None
            is_author = (await self._context.engine.ready()).shares_ids_with(author)
            # Another model's chat template may differ too.
            if variation.changes_prompt or variation.model or not is_author:
                asked = (await self._rivals.asked(branch)).under(variation)
            async with self._rivals.engine(variation.model) as engine:
                info, start = await engine.ready(), answer.turn.id
                # Vectors and heads belong to one model, so another runs without.
                kept = ours.intervention if info.name == author.name else UNCHANGED
                applied = variation.change.applied_to(Segment([], own, kept)).intervention
                theirs = _Conditions(info, settings, applied)
                if variation.changes_prompt:
                    ours = ours._replace(prompt="as asked")
                    theirs = theirs._replace(prompt=variation.about)
                first.title = _title(ours, theirs) or first.title
                second.title = _title(theirs, ours) or "the same"
                if asked:
                    await self._rivals.ask(engine, asked)
                    start = session.head
                await self._write(second, self._rivals.writer(engine, settings, applied), start)
        finally:
            second.is_waiting = False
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


def _title(own: _Conditions, other: _Conditions) -> str:
    """Returns all that sets one side apart from the other, and nothing else."""
    model, rival, applied = own.model, other.model, own.intervention.summary
    adapter = "with its adapter" if own.intervention.adapter else "no adapter"
    parts = [
        own.prompt,
        adapter if own.intervention.adapter != other.intervention.adapter else "",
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
