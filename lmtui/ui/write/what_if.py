"""Replays the last answer under a change, and follows the branch that it would have taken."""

from dataclasses import replace
from functools import partial
from itertools import groupby

from msgspec import structs

from lmtui.comparison.replay import Answer, ReplayAnswer, Segment
from lmtui.decoding.events import Candidate, Origin
from lmtui.decoding.settings import PARAMETERS
from lmtui.sessions.branch import Branch
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import Replayed, WriteSetup, WriteState
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.rivals import EditablePrompt, Rivals
from lmtui.ui.write.variations import Variation, Variations
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_TOP = 8
_NEEDS_LOGITS = "A what-if needs the whole distribution, which a server does not give."


class WhatIf:
    """Holds the change that is being tried, and keeps its replay in the document."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        writer: Writer,
        explorer: Explorer,
        variations: Variations,
        rivals: Rivals,
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup, self._writer = document, setup, writer
        self._explorer, self._variations, self._rivals = explorer, variations, rivals
        self._work = WorkerGroup(context)
        self._named = Variation()
        """The change that the user asked for. The sliders add to it."""
        self._asked: EditablePrompt | None = None
        """The prompt under that change, unless it stays as it was."""
        self._is_behind = False
        """Whether a slider has moved since the running replay began."""
        document.on_show_text.append(self._close)
        self._engine.listen(self._close)

    @property
    def is_at_token(self) -> bool:
        """Whether the bars are on a token that has been replayed."""
        shown = self._document.replayed
        return bool(shown and shown.token_at(self._explorer.position.node))

    @property
    def is_offered(self) -> bool:
        """Whether a named change has a branch to follow here. A slider alone offers none, since
        an empty message goes on writing under it."""
        shown = self._document.replayed
        token = shown.token_at(self._explorer.position.node) if shown else None
        return bool(token and token.replacement) and self._named != Variation()

    async def start(self, text: str = "") -> None:
        """Replays the last answer under the change that `text` names, or that the user picks."""
        answer = self._document.branch.answer
        if not (answer and answer.tokens):
            raise LmtuiError("There is no answer to replay. Send a message first.")
        if not self._engine.options.capabilities.full_logits:
            raise LmtuiError(f"{_NEEDS_LOGITS} {self._app.key_of('versus')} works there.")
        self._writer.interrupt()
        variation = await self._variations.read("What if you changed…", text)
        if variation.model and not variation.model.capabilities.full_logits:
            raise LmtuiError(f"{_NEEDS_LOGITS} {self._app.key_of('versus')} works there.")
        self._writer.stop()
        self._context.say()
        self._work.start(partial(self._begin, variation))

    def follow_sliders(self) -> None:
        """Replays under the settings pane. A replay that runs may finish, so that a slider that
        keeps moving still shows results."""
        answer = self._document.branch.answer
        if answer and answer.tokens and self._engine.options.capabilities.full_logits:
            self._is_behind = True
            if not self._work.is_running:
                self._work.start(self._catch_up)

    def next_mark(self, step: int = 1) -> None:
        shown, here = self._shown(), self._explorer.token()
        places = self._document.transcript.places
        marks = [places[id] for id, each in shown.tokens.items() if each.instead is not None]
        if ahead := [at for at in marks[::step] if (at - places[here.id]) * step > 0]:
            self._explorer.move_to(ahead[0])
        else:
            self._context.say("No token that way would change.")

    def follow(self, candidate: Candidate | None = None) -> None:
        """Writes on under the change, from the token that it would draw here, or from a chosen
        one."""
        shown, node = self._shown(), self._explorer.token()
        token = shown.token_at(node)
        if token is None or (candidate := candidate or token.replacement) is None:
            back, on = map(self._app.key_of, ("previous_mark", "next_mark"))
            raise LmtuiError(f"This token would stay. {back} and {on} go to those that change.")
        if any(
            each.id == candidate.id and each.cut_by == "constraint" for each in token.candidates_vs
        ):
            raise LmtuiError("The constraint forbids that token. Switch it off to take it.")
        place = list(shown.tokens).index(node.id)
        work = partial(self._follow, self._document.branch, shown, self._asked, place, candidate.id)
        self._writer.begin(work)
        self._app.focus_pane("field")

    def follow_numbered(self, digit: int) -> None:
        token = self._shown().token_at(self._explorer.token())
        listed = token.candidates if token else []
        if not (found := [each for each in listed if each.rank == (digit or 10)]):
            raise LmtuiError("There is no such candidate here.")
        self.follow(found[0])

    def _shown(self) -> Replayed:
        if (shown := self._document.replayed) is None:
            raise LmtuiError(f"No change is being tried. {self._app.key_of('what_if')} picks one.")
        return shown

    def _close(self) -> None:
        self._work.cancel()
        self._named, self._asked, self._is_behind = Variation(), None, False
        self._document.replayed = None

    async def _begin(self, variation: Variation) -> None:
        branch, asked = self._document.branch, None
        answer = Answer.of(branch, await self._writer.require_author())
        # Another model gets the prompt in its own chat template, as it would in a rerun.
        if variation.changes_prompt or variation.model:
            asked = await self._rivals.asked(branch)
            if not asked.is_exact:
                raise LmtuiError(
                    "This answer's prompt cannot be built again exactly, so the marks would show "
                    "more than your change. Send the message again."
                )
            asked = asked.under(variation)
        if variation.model and variation.model.model != self._engine.options.model:
            applied = [each.intervention for each in answer.segments]  # they fit one model only
            steering = () if any(each.steering for each in applied) else None
            ablated = () if any(each.ablated for each in applied) else None
            variation = replace(variation, steering=steering, ablated=ablated)
        shown = await self._replay(answer, variation, asked)
        self._named, self._asked = variation, asked
        self._document.cursor = shown.first
        await self._catch_up()

    async def _catch_up(self) -> None:
        while self._is_behind:
            info = await self._writer.require_author()
            self._is_behind, answer = False, Answer.of(self._document.branch, info)
            variation = self._with_sliders(answer.segments)
            if variation == Variation():
                self._document.replayed = None
            else:
                await self._replay(answer, variation, self._asked)

    def _with_sliders(self, segments: list[Segment]) -> Variation:
        """Returns the named change, and all in which the settings pane differs from the answer."""
        chosen, applied = self._setup.chosen, self._context.applied.intervention
        settings = {
            name: getattr(chosen, name)
            for name in PARAMETERS
            if name != "seed" or chosen.seed is not None
            if any(getattr(each.settings, name) != getattr(chosen, name) for each in segments)
        }
        moved = {
            name: getattr(applied, name)
            for name in ("steering", "ablated")
            if any(getattr(each.intervention, name) != getattr(applied, name) for each in segments)
        }
        return replace(self._named, settings=self._named.settings | settings, **moved)

    async def _replay(
        self, answer: Answer, variation: Variation, asked: EditablePrompt | None
    ) -> Replayed:
        branch = self._document.branch
        assert branch.answer is not None
        change = structs.replace(variation.change, question=asked.question if asked else None)
        try:
            found = await self._engine.ask(ReplayAnswer(answer, change, _TOP))
        except LmtuiError:
            self._document.replayed = None
            raise
        shown = Replayed(variation.title, answer, change, found, branch.answer.tokens)
        self._document.replayed = shown
        return shown

    async def _follow(
        self, branch: Branch, shown: Replayed, asked: EditablePrompt | None, place: int, token: int
    ) -> None:
        """Writes the other branch. Under another prompt or model, its start is read again."""
        session, start = branch.session, 0 if asked else place
        runs = _runs(shown, start, place, token)
        async with self._rivals.engine(shown.change.model) as engine:
            await engine.ready()
            try:
                if asked:
                    await self._rivals.ask(engine, asked, place + 1)
                else:
                    session.move_to(shown.nodes[place].parent)
                for run in runs:
                    origin: Origin = "drawn" if run.drawn else "chosen"
                    writer = self._rivals.writer(engine, run.settings, run.intervention)
                    has_ended = await writer.teacher_force(run.tokens, origin=origin)
            except LmtuiError:
                session.move_to(branch.end)
                raise
            self._context.say(f"This branch has {shown.title}. The first one stays in the tree.")
            if not has_ended:
                await writer.write()


def _runs(shown: Replayed, start: int, place: int, token: int) -> list[Segment]:
    """Returns the answer's tokens from `start`, with `token` at `place`, as the change has them.

    A token counts as drawn if the recorded noise draws it under the change.
    """
    segments = [each for each in shown.answer.segments for _ in each.tokens]
    ids, keyed, endings = [*shown.answer.tokens[:place], token], [], 0
    for at in range(start, place + 1):
        replayed, segment = shown.found.tokens[at], shown.change.applied_to(segments[at])
        winner = replayed.id if replayed.instead is None else replayed.instead
        seed = shown.found.seed if segment.settings.seed is None else segment.settings.seed
        drawn = replayed.noise == "recorded" and ids[at] == winner
        run = Segment([], segment.settings.replace(seed=seed), segment.intervention, drawn)
        keyed.append(((run, endings), ids[at]))
        endings += shown.nodes[at].finish is not None  # where the user went on
    return [
        structs.replace(run, tokens=[id for _, id in same])
        for (run, _), same in groupby(keyed, lambda pair: pair[0])
    ]
