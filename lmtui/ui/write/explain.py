"""Write's two questions about an answer: where it came from, and how sure the model is of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding.jobs import TeacherForceMany
from lmtui.interpret.attribution.attribute import Attribute, AttributionOptions, AttributionTarget
from lmtui.interpret.confidence import (
    AGREEMENTS,
    MAX_SAMPLES,
    SAMPLES,
    Agreement,
    Confidence,
    MeasureConfidence,
)
from lmtui.sessions.branch import Branch, Passage, join
from lmtui.sessions.records import Node, TokenNode, Turn
from lmtui.text.images import Box, ImageFile
from lmtui.text.thinking import split_thinking
from lmtui.ui.context import AppContext
from lmtui.ui.explain.attribution import AttributionRun
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.prompt_parts import PassageText, PromptParts, Scope
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError


@dataclass
class AttributionState:
    """An attribution of some of the transcript's tokens."""

    attribution: AttributionRun
    prompt: PromptParts
    explained: list[TokenNode]
    anchor: TokenNode
    """The token that the question was put at."""
    scope: Scope | None
    """None for a selection."""
    intervention: Intervention

    @property
    def work(self) -> WorkerGroup:
        return self.attribution.work


@dataclass
class ConfidenceState:
    """A measurement of confidence in an answer."""

    work: WorkerGroup
    job: MeasureConfidence
    root: int
    """The turn that the answers begin at."""
    result: Confidence | None = None
    chosen: int = 0


class ExplainController:
    """Runs attribution and confidence on the transcript, and holds the one that is shown."""

    def __init__(
        self, context: AppContext, document: WriteState, setup: WriteSetup, writer: Writer
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup, self._writer = document, setup, writer
        self.shown: AttributionState | ConfidenceState | None = None
        document.on_show_text.append(self._close)
        self._engine.listen(self._close)

    async def attribute(self, selected: range = range(0)) -> None:
        """Attributes the selection; else the word under the cursor; else the last answer."""
        document = self._document
        nodes = [document.transcript.nodes[place] for place in selected]
        if tokens := _last_run(nodes):
            await self._attribute(tokens[0], None, tokens)
        elif document.cursor:
            await self._attribute(document.cursor, Scope.WORD)
        else:
            await self._attribute(self._answer().tokens[-1], Scope.ANSWER)

    async def next_scope(self) -> None:
        if isinstance(shown := self.shown, AttributionState):
            await self._attribute(shown.anchor, shown.scope.next if shown.scope else Scope.WORD)

    def refine(self) -> None:
        if isinstance(self.shown, AttributionState):
            self.shown.attribution.refine()

    def back(self) -> None:
        if isinstance(self.shown, AttributionState):
            self.shown.attribution.back()

    @property
    def has_sources(self) -> bool:
        return isinstance(self.shown, AttributionState)

    @property
    def is_of_whole_answer(self) -> bool:
        return isinstance(self.shown, AttributionState) and self.shown.scope is Scope.ANSWER

    def lit(self) -> dict[int, float]:
        """Returns, by node id, how strongly each token of a source supports what is explained."""
        if not isinstance(shown := self.shown, AttributionState):
            return {}
        strengths = shown.attribution.level.strengths()
        lit = {n.id: share for each, share in strengths for n in shown.prompt.tokens_of(each)}
        return lit | dict.fromkeys(self.explained(), 0.0)

    def lit_regions(self) -> dict[ImageFile, list[tuple[Box, float]]]:
        lights: dict[ImageFile, list[tuple[Box, float]]] = {}
        if isinstance(shown := self.shown, AttributionState):
            for each, share in shown.attribution.level.strengths():
                if each.box and each.image is not None:
                    lights.setdefault(shown.intervention.images[each.image], []).append(
                        (each.box, share)
                    )
        return lights

    def explained(self) -> set[int]:
        return (
            {node.id for node in self.shown.explained}
            if isinstance(self.shown, AttributionState)
            else set()
        )

    def pointed(self) -> list[int]:
        """Returns the places to keep in sight: the chosen source's, once it holds still."""
        if not isinstance(shown := self.shown, AttributionState):
            return []
        level, places = shown.attribution.level, self._document.transcript.places
        source = level.source if level.is_final or level.chosen else level.options.within
        if source and source.image is not None:
            image, nodes = shown.intervention.images[source.image], self._document.transcript.nodes
            return [places[n.id] for n in nodes if isinstance(n, Turn) and image in n.images][-1:]
        tokens = (shown.prompt.tokens_of(source) if source else []) or shown.explained
        return [places[node.id] for node in tokens if node.id in places]

    async def confidence(self, samples: str = "") -> None:
        """Measures confidence in the answer that the cursor is in, or else the last."""
        count = SAMPLES
        if samples:
            count = int(samples) if samples.isdecimal() and len(samples) < 9 else 0
        if not 2 <= count <= MAX_SAMPLES:
            raise LmtuiError(f"Give a number of samples from 2 to {MAX_SAMPLES}, not '{samples}'.")
        answer = self._answer(may_be_empty=True)
        await self._writer.require_author()
        root = answer.turn.id
        self._sample(
            root,
            MeasureConfidence(
                self._writer.request_at(root),
                Branch(self._document.session, root).question.message,
                count,
                "words",
                split_thinking(answer.text, answer.turn.thinking)[1].strip() or None,
            ),
        )

    def more_samples(self) -> None:
        if isinstance(shown := self.shown, ConfidenceState):
            count = min(2 * shown.job.samples, MAX_SAMPLES)
            self._sample(shown.root, structs.replace(shown.job, samples=count))

    def next_agreement(self) -> None:
        if isinstance(shown := self.shown, ConfidenceState):
            names: list[Agreement] = list(AGREEMENTS)
            name = names[(names.index(shown.job.agreement) + 1) % len(names)]
            self._sample(shown.root, structs.replace(shown.job, agreement=name))

    def open_group(self) -> None:
        """Opens the chosen group's commonest answer as a branch, and finishes it if it was cut."""
        shown = self.shown
        if not isinstance(shown, ConfidenceState) or not shown.result or not shown.result.groups:
            return
        group = shown.result.groups[min(shown.chosen, len(shown.result.groups) - 1)]
        sample, writer, session = group.samples[0], self._writer, self._document.session
        settings = shown.result.settings.replace(
            seed=sample.seed, max_tokens=shown.job.request.settings.max_tokens
        )
        request = structs.replace(shown.job.request, settings=settings)

        async def work() -> None:
            info = await writer.require_author()
            session.move_to(shown.root)
            events = self._engine.run(TeacherForceMany(request, "drawn", [sample.ids]))
            await writer.add_branches(info, events, [request])
            if session.finish_at(session.head) is None:
                await writer.write()

        writer.begin(work)
        groups = [structs.replace(each, has_answer=each is group) for each in shown.result.groups]
        shown.result = structs.replace(shown.result, groups=groups, answer_share=group.share)
        shown.job = structs.replace(shown.job, answer=group.text)
        self.shown = shown  # starting to write had put it away

    async def _attribute(
        self, anchor: TokenNode, scope: Scope | None, tokens: Sequence[TokenNode] = ()
    ) -> None:
        await self._writer.require_author()
        session = self._document.session
        if scope:
            passages = self._document.branch.passages
            tokens = PassageText(next(p for p in passages if anchor in p.tokens)).around(
                anchor, scope
            )
        request = self._writer.request_at(tokens[0].parent)
        prompt = PromptParts(Branch(session, tokens[0].parent), self._setup.asking.template)
        subject = AttributionTarget(
            ids=request.ids,
            vocabulary=request.vocabulary,
            parts=prompt.parts,
            answer=[node.token for node in tokens],
            text=join(tokens) or "∎",
            intervention=request.intervention,
        )
        attribution = AttributionRun(self._context, lambda options: Attribute(subject, options))
        self._show(
            AttributionState(attribution, prompt, list(tokens), anchor, scope, request.intervention)
        )
        attribution.open(AttributionOptions())

    def _sample(self, root: int, job: MeasureConfidence) -> None:
        shown = ConfidenceState(WorkerGroup(self._context), job, root)

        async def work() -> None:
            async for result in self._engine.run(job):
                shown.result = result

        self._show(shown)
        shown.work.start(work)

    def _show(self, shown: AttributionState | ConfidenceState) -> None:
        if self._document.pair:
            raise LmtuiError("Keep one of the two answers first.")
        self._writer.interrupt()
        self._close()
        self.shown = shown

    def _close(self) -> None:
        if self.shown:
            self.shown.work.cancel()
        self.shown = None

    def _answer(self, may_be_empty: bool = False) -> Passage:
        passage = self._document.passage()
        if passage.turn.role != "assistant" or not (passage.tokens or may_be_empty):
            raise LmtuiError("There is no answer here yet. Send a message first.")
        return passage


def _last_run(nodes: Sequence[Node]) -> list[TokenNode]:
    """Returns a selection's tokens in the last turn that it spans."""
    run: list[TokenNode] = []
    for node in reversed(nodes):
        if isinstance(node, TokenNode):
            run.append(node)
        elif run:
            break
    return run[::-1]
