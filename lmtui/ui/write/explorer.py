"""The token cursor: looking at a place in the text, and starting another branch from it."""

from functools import partial
from typing import NamedTuple

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Candidate, Prediction
from lmtui.decoding.jobs import Explain, SearchVocabulary, TeacherForce
from lmtui.decoding.settings import Settings
from lmtui.models.capabilities import NOT_WITH_IMAGES
from lmtui.render import bars
from lmtui.render.lines import fit
from lmtui.sessions.branch import Branch, join
from lmtui.sessions.records import ROOT, TokenNode
from lmtui.text.doubt import doubt
from lmtui.text.figures import percent
from lmtui.text.visible import token_label
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.messages import InspectTokens
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.document import FEWEST_CANDIDATES, NO_TEXT, WriteState
from lmtui.ui.write.transcript import SHADINGS
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError


class CursorPosition(NamedTuple):
    """The place in the text whose candidates the bars show."""

    parent: int
    node: TokenNode | None
    """None for the token that is still to come."""
    prediction: Prediction | None
    is_fresh: bool = False
    """Whether it was worked out under today's settings, and not when the token was written."""
    intervention: Intervention = UNCHANGED
    """What was applied to the model for this prediction."""


class Explorer:
    """Moves the token cursor, and runs the actions on the token under it."""

    def __init__(
        self, context: AppContext, document: WriteState, writer: Writer, composer: Composer
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._writer, self._composer = document, writer, composer
        self.shading = "surprise"

    @property
    def resting(self) -> TokenNode | None:
        """With no cursor, the bars of a finished answer rest on its closest call."""
        document = self._document
        is_ahead = document.peek is not None and document.peek[0] == document.session.head
        if document.cursor or is_ahead or self._writer.is_running:
            return None
        if shown := document.replayed:
            nodes = document.transcript.nodes
            in_sight = (nodes[at] for at in document.in_sight if at < len(nodes))
            marked = (n for n in in_sight if isinstance(n, TokenNode) and shown.role(n.id))
            return next(marked, document.closest_call)
        return document.closest_call

    @property
    def position(self) -> CursorPosition:
        document = self._document
        head, peek = document.session.head, document.peek
        node, last = document.cursor or self.resting, document.session.nodes.get(head)
        is_ahead = peek is not None and peek[0] == head
        if node is None and isinstance(last, TokenNode) and not is_ahead:
            node = last
        parent = node.parent if node else head
        if peek and peek[0] == parent:
            return CursorPosition(parent, node, peek[1], is_fresh=True, intervention=peek[2])
        if node is None:
            return CursorPosition(parent, None, None)
        return CursorPosition(
            parent, node, node.prediction, intervention=document.session.intervention_of(node)
        )

    def move_to(self, place: int) -> None:
        """Moves the cursor to a place. It steps over a heading, in the direction of travel."""
        transcript = self._document.transcript
        before = (self._document.place or 0) if self._document.cursor else len(transcript.nodes)
        back, on = range(place, -1, -1), range(place, len(transcript.nodes))
        for places in (back, on) if place < before else (on, back):
            nodes = (transcript.nodes[at] for at in places if at < len(transcript.nodes))
            if node := next((each for each in nodes if isinstance(each, TokenNode)), None):
                self._document.cursor = node
                if node.logprob is None and node.origin == "prompt":
                    self._writer.query(partial(self._score_prompt, node), delay=0.05)
                break

    def explore(self) -> None:
        """Puts the cursor on the token that the bars show, and focuses the text."""
        transcript, node = self._document.transcript, self._document.cursor or self.resting
        self.move_to(transcript.places[node.id] if node else len(transcript.nodes) - 1)
        self._app.focus_pane("text")

    def next_doubt(self, step: int = 1) -> None:
        transcript, node = self._document.transcript, self.token()
        nodes, start = transcript.nodes, transcript.places[node.id] + step
        for place in range(start, len(nodes) if step > 0 else -1, step):
            if isinstance(each := nodes[place], TokenNode) and doubt(each.logprob) >= 2:
                self.move_to(place)
                return
        self._context.say("No token that way had a probability under 1 in 16.")

    def previous_doubt(self) -> None:
        self.next_doubt(-1)

    def next_branch(self, step: int = 1) -> None:
        """Switches branches at the cursor's token, or else at the fork before it, or after."""
        writer, node = self._writer, self.token()
        session = self._document.session
        nodes, place = self._document.transcript.nodes, self._document.transcript.places[node.id]
        near = (*nodes[place::-1], *nodes[place + 1 :])
        if (fork := next((n for n in near if session.children(n.parent)[1:]), None)) is None:
            raise LmtuiError("No other branch parts from this one.")
        siblings = session.children(fork.parent)
        at = (siblings.index(fork.id) + step) % len(siblings)
        writer.stop()
        session.move_to(session.tip(siblings[at]))
        self.move_to(self._document.transcript.places[siblings[at]])
        self._context.say(f"Branch {at + 1} of {len(siblings)} at this token.")

    def previous_branch(self) -> None:
        self.next_branch(-1)

    def next_shading(self) -> None:
        names = list(SHADINGS)
        self.shading = names[(names.index(self.shading) + 1) % len(names)]

    def take_numbered(self, digit: int) -> None:
        listed = prediction.candidates if (prediction := self.position.prediction) else []
        at = (digit - 1) % 10
        self.take(listed[at] if at < len(listed) else None)

    def take(self, candidate: Candidate | None) -> None:
        if candidate is None:
            raise LmtuiError("There is no such candidate here. Put the cursor on a token.")
        if candidate.cut_by == "constraint":
            raise LmtuiError("The constraint forbids that token. Switch it off to take it.")
        self._branch(self.position, [candidate.id], candidate.text)

    async def type_here(self) -> None:
        position = self._require_position()
        hint = "The model goes on from your text. A new word needs a space before it."
        self._branch(
            position,
            [],
            await self._app.ask(
                "Type from here", position.node.text if position.node else "", hint
            ),
        )

    async def begin_answer(self) -> None:
        self._require_position()
        turn = Branch(self._document.session, self._document.session.head).passages[-1].turn
        self._branch(
            CursorPosition(turn.id, None, None), [], await self._app.ask("Begin the answer with")
        )

    async def search(self) -> None:
        writer, position = self._writer, self._require_position()
        self._writer.interrupt()

        async def find(query: str) -> list[Choice]:
            await writer.require_author()
            job = SearchVocabulary(writer.request_at(position.parent), query)
            return [
                Choice(
                    [
                        (fit(token_label(c.piece), 30), ""),
                        (f"{percent(c.p):>7}  rank {c.rank:,}  #{c.id}", "dim"),
                    ],
                    c,
                )
                for c in await self._engine.ask(job)
            ]

        found, _ = await self._app.pick(Menu("Vocabulary: text, or #id", [], search=find))
        self._branch(position, [found.id], found.text)

    async def edit_message(self) -> None:
        """Edits the message under the cursor. For the newest answer, that is its question."""
        document = self._document
        here, last = Branch(document.session, document.here()), document.branch.passages[-1]
        turn = here.passages[-1].turn
        is_newest = turn is last.turn and not (last.is_prompt and document.cursor)
        await self._composer.edit(here.question if is_newest or not turn.chat else turn)
        self._app.focus_pane("field")

    async def why(self) -> None:
        writer, node = self._writer, self.token()
        if node.origin != "drawn":
            raise LmtuiError("This token was not drawn: it was typed, chosen, or found by beams.")
        await writer.require_author()
        self._writer.interrupt()
        settings = self._document.session.settings[node.settings or 0]
        intervention = self._document.session.intervention_of(node)
        request = Branch(self._document.session, node.parent).request(
            settings, intervention=intervention
        )
        why = await self._engine.ask(Explain(request, node.token))
        drawing = partial(bars.explanation, why, node.piece, self._other_sampler(node))
        self._app.show(f"How {token_label(node.piece)} was drawn", drawing)

    def _other_sampler(self, node: TokenNode) -> str:
        """Returns a note on what drew a token, if the race cannot explain it."""
        session = self._document.session
        if session.can_redraw(node):
            return ""
        is_served = session.models[node.model].capabilities.is_remote
        who = "A server" if is_served else "An older release of lmtui"
        return f"{who} drew this token with another sampler, so there is no race to show."

    async def show_attention(self) -> None:
        branch = Branch(self._document.session, self.token().id)
        if branch.images():
            raise LmtuiError(NOT_WITH_IMAGES)
        vocabulary = branch.model.vocabulary_key
        (await self._writer.require_author()).check_reads(vocabulary)
        self._writer.interrupt()
        await self._app.send(InspectTokens(branch.ids(), vocabulary))

    def _require_position(self) -> CursorPosition:
        if self._document.session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        return self.position

    def token(self) -> TokenNode:
        """Returns the token that the bars show."""
        node = (
            self._require_position().node
            or self._document.session.nodes[self._document.session.head]
        )
        if not isinstance(node, TokenNode):
            key = self._app.key_of("explore")
            raise LmtuiError(f"Put the cursor on a token first: press {key} in the field.")
        return node

    def _branch(self, position: CursorPosition, tokens: list[int], text: str) -> None:
        """Starts a branch with these tokens, or with this text on a model that has other ids."""
        writer, session = self._writer, self._document.session
        passage, limit = Branch(session, position.parent).passages[-1], 0 if writer.paused else None
        if passage.turn.role != "assistant" and (
            passage.turn.chat or not writer.request_at(position.parent).ids
        ):
            if passage.turn.template or passage.turn.attachments:
                key = self._app.key_of("edit_message")
                raise LmtuiError(f"This message has a template or a file. Press {key} to edit it.")
            rest = self._tokens_from(position.node)[1:] if position.node else []
            edited = join(passage.tokens) + text + join(rest)
            self._composer.rewrite(passage.turn, edited, limit=limit)
            self._app.focus_pane("field")
            return

        async def work() -> None:
            is_own = Branch(session, position.parent).model.shares_ids_with(
                await self._engine.ready()
            )
            before = session.head
            session.move_to(position.parent)
            try:
                await writer.prepare_branch()
                if tokens and is_own:
                    ended = await writer.teacher_force(tokens)
                else:
                    ended = await writer.teacher_force(text=text)
            except LmtuiError:
                session.move_to(before)
                raise
            if not ended:
                await writer.write(limit)

        writer.begin(work)
        self._app.focus_pane("field")

    def _tokens_from(self, node: TokenNode) -> list[TokenNode]:
        """Returns a message's token and the rest of the message after it."""
        session, tokens = self._document.session, [node]
        while children := session.children(tokens[-1].id):
            child = session.nodes[children[0]]
            if not isinstance(child, TokenNode) or child.origin != "prompt":
                break
            tokens.append(child)
        return tokens

    async def _score_prompt(self, node: TokenNode) -> None:
        writer = self._writer
        info, session = await writer.require_author(), self._document.session
        turn, tokens = Branch(session, node.id).passages[-1]
        tokens += self._tokens_from(node)[1:]
        if not writer.request_at(turn.id).ids:
            tokens = tokens[1:]  # nothing comes before the first
        if not (
            tokens := [each for each in tokens if each.logprob is None and each.origin == "prompt"]
        ):
            return
        job = TeacherForce(
            Branch(session, tokens[0].parent).request(Settings(), FEWEST_CANDIDATES),
            "prompt",
            [t.token for t in tokens],
        )
        waiting = iter(tokens)
        async for token in self._engine.run(job):
            session.add_score(next(waiting), token, info)
