"""Adds tokens to the open session, through pauses and changes of model."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from functools import partial

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding.degradation import DegradationWatch
from lmtui.decoding.events import ENDINGS, BeamStep, Done, Origin, Reason, Token
from lmtui.decoding.given import ScoreAnswer
from lmtui.decoding.jobs import Generate, Predict, TeacherForce
from lmtui.decoding.request import Request
from lmtui.host.engine import Engine
from lmtui.host.process import Unloaded
from lmtui.models.options import ModelInfo
from lmtui.sessions.branch import Branch
from lmtui.sessions.conversations import NewMessage, record_answer
from lmtui.sessions.records import ROOT, Turn
from lmtui.sessions.replies import record_reply
from lmtui.text.figures import percent
from lmtui.ui.context import AppContext, Work
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import NO_TEXT, SPEEDS, BeamSearch, WriteSetup, WriteState
from lmtui.ui.write.prompt_builder import PromptBuilder
from lmtui.util.errors import LmtuiError


class Writer:
    """Generates into the session. All work that changes the text starts with `begin`."""

    def __init__(
        self,
        context: AppContext,
        engine: Engine,
        document: WriteState,
        setup: WriteSetup,
        work: WorkerGroup,
        intervention: Intervention | None = None,
    ) -> None:
        """`intervention` replaces the app's, for the second of two answers."""
        self._intervention = intervention
        self._context, self._app, self._engine = context, context.app, engine
        self._document, self._setup, self._work = document, setup, work
        self._query = WorkerGroup(context)
        self._recent: deque[Token] = deque(maxlen=64)
        self._limit: int | None = None
        self._is_sampling = False
        self.prompts = PromptBuilder(context, engine, document, setup)
        self.paused = False

    @property
    def is_running(self) -> bool:
        return self._work.is_running

    @property
    def label(self) -> object:
        """The label of the running work, or None."""
        return self._work.label

    @property
    def is_querying(self) -> bool:
        return self._query.is_running

    @property
    def tokens_per_s(self) -> float:
        seconds = sum(token.seconds for token in self._recent)
        return len(self._recent) / seconds if seconds else 0.0

    @property
    def acceptance_rate(self) -> float | None:
        """The share of speculative decoding's recent draft tokens that were accepted."""
        verdicts = [token.guessed for token in self._recent if token.guessed is not None]
        return sum(verdicts) / len(verdicts) if verdicts else None

    def begin(self, work: Work, label: object = None) -> None:
        """Starts work that adds to the text, in place of any other."""
        self.stop()
        self._work.start(work, label=label)

    def query(self, work: Work, delay: float = 0.0) -> None:
        """Starts work that only reads the text. Writing, or the next query, cancels it."""
        self._query.start(work, delay)

    async def wait(self) -> None:
        """Waits until nothing is being written."""
        await self._work.wait()

    def stop(self) -> None:
        self._work.cancel()
        self._query.cancel()
        self.paused = self._is_sampling = self._document.search.is_running = False
        self._document.show_text()

    def interrupt(self) -> None:
        """Pauses at once, for a job that would otherwise wait behind the whole answer."""
        if self._work.is_running:
            self._work.cancel()
            self.paused = True

    def resume(self, limit: int | None = None) -> None:
        if self._document.session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        self.begin(partial(self.answer, limit))

    def pause(self) -> None:
        if self._work.is_running and self._is_sampling:
            self.resume(0)
        elif not self._work.is_running:
            self.resume()

    def restart(self) -> bool:
        """Applies changed options from the next token. Returns whether any are being sampled."""
        is_sampling = self._work.is_running and self._is_sampling and not self._document.pair
        if is_sampling:
            self._work.start(partial(self.write, self._limit))
        return is_sampling

    def request_at(self, node: int) -> Request:
        setup, applied = self._setup, self._context.applied
        branch = Branch(self._document.session, node)
        request = branch.request(
            setup.effective, setup.top, self._intervention or applied.intervention
        )
        return structs.replace(request, unsteered=applied.compares)

    async def require_author(self) -> ModelInfo:
        """Returns the loaded model, or refuses if the text's token ids are another model's."""
        session = self._document.session
        info = await self._engine.ready()
        if session is not self._document.session or session.head == ROOT:
            raise asyncio.CancelledError  # the text went away while the model loaded
        author = self._document.branch.model
        if not author.shares_ids_with(info):
            key_of = self._app.key_of
            if author.revision == info.revision:
                raise LmtuiError(
                    f"This was written under another chat template. {key_of('run')} answers again."
                )
            raise LmtuiError(
                f"{author.short_name} wrote this. Load it with {key_of('choose_model')}, "
                f"or press {key_of('send')} to go on with this model."
            )
        return info

    async def answer(self, limit: int | None = None) -> None:
        """Writes the answer, or scores it if it came with the conversation."""
        branch = self._document.branch
        if (given := branch.answer) and given.turn.given_ids and given.is_prompt:
            info, length = await self._engine.ready(), len(given.turn.given_ids)
            overflows = not given.tokens and len(branch.ids()) + length > info.context
            if overflows or not branch.model.shares_ids_with(info):
                last = [each for each in branch.passages if each.turn.id >= branch.question.id]
                entries = [NewMessage.again(branch.session, each) for each in last]
                await self.prompts.add_entries(entries, branch.question.parent, length)
            turn = branch.session.nodes[branch.session.head]
            if isinstance(turn, Turn) and not branch.session.children(turn.id):
                await self._score(turn)
                return
        await self.write(limit)

    async def write(self, limit: int | None = None) -> None:
        """Generates from the head. A switch of model in the middle only makes it wait."""
        session = self._document.session
        self._limit, self._is_sampling = limit, limit != 0
        while True:
            try:
                info = await self.prepare_branch()
                if session.finish_at(session.head) == "end":
                    self._context.say(self._past_the_end(), "dim")
                    return
                if limit != 0:
                    await self._make_room(info)
                if limit == 0 or not await self.generate(info, limit):
                    self.paused, self._is_sampling = True, False
                    await self.predict(session.head)
                return
            except Unloaded:
                if self._engine.state != "loading":
                    self.paused = True
                    return
            finally:
                self._document.search.is_running = False

    async def generate(self, info: ModelInfo, limit: int | None) -> bool:
        """Adds up to `limit` sampled tokens to the head. Returns whether the answer ended."""
        session, setup = self._document.session, self._setup
        settings, start = setup.effective, session.head
        if limit:
            settings = settings.replace(beams=1)
        request = structs.replace(self.request_at(start), settings=settings)
        watch = DegradationWatch(request.intervention)
        is_first = True
        path = str(self._document.journal.path.absolute())
        job = Generate([request], limit, SPEEDS[setup.speed_name], path)
        async for event in self._engine.run(job):
            if isinstance(event, BeamStep):
                self._document.search = BeamSearch(start, event.beams, is_running=True)
            elif isinstance(event, Token):
                self._document.search.is_running = False
                session.add_token(event, info, settings, intervention=request.intervention)
                if warning := watch.add(event):
                    self._context.say(warning, "warn")
                if event.finish:
                    self._is_sampling = False  # or else a change just now would write on
                if not is_first:  # the first token's time includes the prefill
                    self._recent.append(event)
                is_first = False
            else:
                if not self._review(event):
                    self._tell_ending(event.reason)
                return True
        return False

    async def teacher_force(
        self, tokens: Sequence[int] = (), text: str = "", origin: Origin = "chosen"
    ) -> bool:
        """Adds given tokens or text to the head. Returns whether that ends the answer.

        Tokens may be given as `drawn` if a replay has shown that these settings draw them.
        """
        info, settings, ended = await self._engine.ready(), self._setup.effective, False
        session = self._document.session
        self.check_open(session.head)
        job = TeacherForce(self.request_at(session.head), origin, list(tokens), text)
        async for token in self._engine.run(job):
            if origin == "drawn":
                token = structs.replace(token, turn=job.request.turn)
            session.add_token(token, info, settings, intervention=job.request.intervention)
            ended = token.finish is not None
        if ended:
            self._review()
        return ended

    async def add_branches(
        self, info: ModelInfo, events: AsyncIterator[object], requests: Sequence[Request]
    ) -> None:
        """Adds each sample of `events` as a branch from the head. The last stays on the screen."""
        session = self._document.session
        tips = [session.head for _ in requests]
        async for event in events:
            if isinstance(event, Token):
                request, tip = requests[event.sample], tips[event.sample]
                session.add_token(event, info, request.settings, tip, request.intervention)
                tips[event.sample] = session.head
                session.move_to(tips[-1])

    async def predict(self, node: int, also: int | None = None) -> None:
        job = Predict(self.request_at(node), also)
        self._document.peek = (node, await self._engine.ask(job), job.request.intervention)

    async def prepare_branch(self) -> ModelInfo:
        """Opens an answer that the loaded model can continue, and returns that model.

        A model with other ids is asked afresh, and given the answer so far as text.
        """
        info, branch = await self._engine.ready(), self._document.branch
        question = branch.question
        if not branch.model.shares_ids_with(info) or (branch.answer is None and question.chat):
            await self.prompts.ask_again(structs.replace(question, dropped=0))
            if branch.answer and branch.answer.text:
                await self.teacher_force(text=branch.answer.text)
        elif branch.answer is None:
            branch.session.add_answer(branch.end, info, False, len(branch.ids()), [])
        return info

    def check_open(self, node: int) -> None:
        """Refuses to write after an end token, where the model would go on to the user's turn."""
        if self._document.session.finish_at(node) == "end":
            raise LmtuiError(self._past_the_end())

    async def _score(self, turn: Turn) -> None:
        """Adds a given answer's tokens, each with its bars. Stopping it adds none."""
        info, session = await self._engine.ready(), self._document.session
        request = self.request_at(turn.id)
        events = [each async for each in self._engine.run(ScoreAnswer(request, turn.given_ids))]
        tokens = (structs.replace(e, origin="chosen") for e in events if isinstance(e, Token))
        record_answer(session, turn.id, tokens, info, request.settings, request.intervention)
        if not self._review() and not self._context.message[0]:
            key = self._app.key_of("run")
            self._context.say(f"Scored the last message. {key} has the model write its own.", "dim")

    def _review(self, done: Done | None = None) -> bool:
        """Records the calls and faults of an answer that has ended. Returns whether it calls."""
        branch, message = self._document.branch, None
        if not branch.setup.tools and not (branch.answer and branch.answer.turn.tool_calls):
            return False
        if done and done.message.get("tool_calls"):
            from lmtui.data.conversations import parse_conversation

            message = parse_conversation([done.message]).messages[0]
        review = record_reply(branch, message, done.mismatch if done else None)
        if review is None or not (calls := review.reply.message.tool_calls):
            return False
        told = f"It calls {' and '.join(dict.fromkeys(call.name for call in calls))}"
        if rival := review.rival:
            told += f" ({percent(rival.p_called)}; {rival.name} had {percent(rival.p)})"
        self._context.say(f"{told}. Send the result.", "warn" if review.reply.faults else "")
        return True

    async def _make_room(self, info: ModelInfo) -> None:
        """Moves an answer that has filled the context to a new branch, after fewer turns."""
        branch = self._document.branch
        if branch.answer and len(branch.ids()) >= info.context and _can_drop(branch):
            tokens = [node.token for node in branch.answer.tokens]
            await self.prompts.ask_again(branch.question, len(tokens))
            if tokens:
                await self.teacher_force(tokens)

    def _tell_ending(self, reason: Reason) -> None:
        key_of, ending = self._app.key_of, ENDINGS[reason]
        if reason == "context_full":
            if _can_drop(self._document.branch):
                advice = f"Press {key_of('send')} to drop the oldest turns and go on."
            else:
                advice = "There is no earlier turn to drop. Send a new message."
            self._context.say(f"{ending}. {advice}", "warn")
        elif not self._context.message[0]:  # a note on the prompt matters more
            advice = f"Press {key_of('explore')} to explore it."
            if reason == "max_tokens":
                advice = f"Press {key_of('send')} to go on."
            self._context.say(f"{ending}. {advice}", "dim")

    def _past_the_end(self) -> str:
        key = self._app.key_of("explore")
        return f"The model ended its answer. To go on, press {key} and take another token for ∎."


def _can_drop(branch: Branch) -> bool:
    """Returns whether the last message's prompt holds earlier turns."""
    question = branch.question
    earlier = Branch(branch.session, question.parent).conversation()
    return question.chat and question.dropped < len(earlier)
