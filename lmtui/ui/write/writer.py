"""Writing: from a message to a stream of tokens, through pauses and changes of model."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from lmtui import paths
from lmtui.decoding.events import ENDINGS, Beam, BeamStep, Origin, Prediction, Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot import pending
from lmtui.host import jobs
from lmtui.host.process import Unloaded
from lmtui.models.options import ModelInfo
from lmtui.prompts.building import Question
from lmtui.prompts.task import Task
from lmtui.sessions import store
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import ROOT, TokenNode
from lmtui.sessions.tree import Session
from lmtui.ui.controller import Controller
from lmtui.ui.shared import Activity, Shared, Work
from lmtui.ui.write.actions import View
from lmtui.ui.write.transcript import Transcript
from lmtui.ui.write.unsent import Unsent

TOP = 12
NO_TEXT = "There is no text yet. Type a message, and send it."
SPEEDS = {"full speed": 0.0, "10 tokens/s": 0.1, "3 tokens/s": 1 / 3, "1 token/s": 1.0}


class Writer(Controller[View]):
    def __init__(
        self, shared: Shared, settings: Settings, asking: Question, journal: Journal | None = None
    ) -> None:
        super().__init__(shared)
        self.chosen = settings
        self.asking = asking
        """How the next message is sent: its system prompt, template and mode."""
        self.speed_name = "full speed"
        self.aside = Activity(shared)
        """Questions about the text, which give way to writing it."""
        self._seed = secrets.randbelow(100_000)
        self._recent: deque[Token] = deque(maxlen=64)
        self._unsent = Unsent(shared.store)
        self._limit: int | None = None
        self._is_drawing = False
        self._is_new = True
        self.take_up(journal or Journal(Session()))

    def take_up(self, journal: Journal) -> None:
        self.work.cancel()
        self.aside.cancel()
        self.journal, self.session = journal, journal.session
        self._transcript = Transcript(self.session)
        if (last := self.session.last_settings()) and last.seed is not None:
            self._seed = last.seed  # an answer that was cut short goes on as it would have
        self._cursor: TokenNode | None = None
        self.paused = False
        self.peek: tuple[int, Prediction] | None = None
        """What follows a node under today's settings."""
        self.changed_from: int | None = None
        """The first token that today's settings would have changed."""
        self.beams: list[Beam] = []
        self.beam_root = ROOT
        self.is_searching = False

    @property
    def transcript(self) -> Transcript:
        self._transcript.follow()
        return self._transcript

    @property
    def cursor(self) -> TokenNode | None:
        """The token under the cursor. There is none once its branch has left the screen."""
        if self._cursor and self._cursor.id not in self.transcript.places:
            self._cursor = None
        return self._cursor

    @cursor.setter
    def cursor(self, node: TokenNode | None) -> None:
        self._cursor = node

    @property
    def effective(self) -> Settings:
        return self.chosen if self.chosen.seed is not None else self.chosen.replace(seed=self._seed)

    @property
    def state(self) -> str:
        key_of = self.front.key_of
        if self.work.is_running:
            return f"Writing… {key_of('stop')} stops"
        return f"Paused: {key_of('step')} steps, {key_of('pause')} resumes" if self.paused else ""

    @property
    def tokens_per_s(self) -> float:
        seconds = sum(token.seconds for token in self._recent)
        return len(self._recent) / seconds if seconds else 0.0

    @property
    def acceptance_rate(self) -> float | None:
        """The share of speculative decoding's recent draft tokens that were accepted."""
        verdicts = [token.guessed for token in self._recent if token.guessed is not None]
        return sum(verdicts) / len(verdicts) if verdicts else None

    def wake(self) -> None:
        """At first, it sends --prompt or loads the model. A reopened session needs neither."""
        if not self._is_new:
            return
        self._is_new = False
        if self.asking.text:
            self.ask(self.asking.text, self.session.head)
        elif self.session.head == ROOT and not self.work.is_running:
            self.shared.spawn(self.engine.ready)
            if last := next(store.saved_sessions(), None):
                key = self.front.key_of("open")
                self.shared.say(f"{key}, then enter, resumes '{last.title[:32]}'.", "dim")
            if pending.exists():
                key = self.front.key_of("fewshot")
                told = f"An experiment was interrupted. {key} offers to go on with it."
                self.shared.say(told, "warn")

    def open_item(
        self, task: Task, text: str, chat: bool | None, thinking: bool | None = None
    ) -> None:
        """A query from the Few-shot screen, paused before its answer."""
        self.asking = Question(text="", template=task, chat=chat, thinking=thinking)
        self._is_new = False
        if text:
            self.ask(text, ROOT, limit=0, typed=False)

    def take_offer(self, typed: str) -> str | None:
        return self._unsent.take_returned(typed)

    def edited(self, text: str) -> None:
        self._unsent.type(text)

    def submit(self, text: str) -> bool:
        if text.strip():
            self.ask(text, self.session.head)
        elif self.session.head != ROOT and not self.work.is_running:
            self.go_on()
        self._unsent.type("")
        return True

    def ask(self, text: str, parent: int, limit: int | None = None, typed: bool = True) -> None:
        """A typed message that never reaches the session goes back to the field."""
        is_waiting = typed

        async def work() -> None:
            nonlocal is_waiting
            await self._add_question(text, parent)
            if is_waiting:
                is_waiting = False
                self._unsent.finish_sending(text, arrived=True)
            await self.write(limit)

        def give_back(task: object) -> None:
            if is_waiting:
                self._unsent.finish_sending(text, arrived=False)

        self._seed = secrets.randbelow(100_000)
        if typed:
            self._unsent.start_sending(text)
        self.begin(work)
        assert self.work.task is not None
        self.work.task.add_done_callback(give_back)

    def begin(self, work: Work) -> None:
        self.aside.cancel()
        self.cursor = self.peek = self.changed_from = None
        self.paused = self.is_searching = self._is_drawing = False
        self.work.start(work)

    def go_on(self, limit: int | None = None) -> None:
        if self.session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        self.begin(partial(self.write, limit))

    def pause(self) -> None:
        if self.work.is_running and self._is_drawing:
            self.go_on(0)
        elif not self.work.is_running:
            self.go_on()

    def step(self) -> None:
        self.go_on(1)

    def stop(self) -> None:
        super().stop()
        self.aside.cancel()
        self.paused = self.is_searching = False
        self.cursor = self.peek = None

    def run(self) -> None:
        branch = Branch(self.session, self.session.head)
        if branch.answer is None:
            raise LmtuiError("There is no answer to write again. Send a message first.")
        self.next_seed()
        question = branch.question
        if question.chat and question.thinking_switch != self.asking.thinking:
            self.ask(question.text, question.parent, typed=False)  # the switch is in the prompt
            return
        self.session.move_to(branch.answer.turn.id)
        self.go_on()

    def next_seed(self) -> None:
        self._seed += 1
        if self.chosen.seed is not None:
            self.chosen = self.chosen.replace(seed=(self.chosen.seed + 1) % 2**63)

    def speed(self) -> None:
        names = list(SPEEDS)
        self.speed_name = names[(names.index(self.speed_name) + 1) % len(names)]
        self.shared.say(f"Writing at {self.speed_name}.")
        self.reissue()

    def reissue(self) -> bool:
        """Have a change apply from the next token, if tokens are being drawn."""
        if is_drawing := self.work.is_running and self._is_drawing:
            self.work.start(partial(self.write, self._limit))
        return is_drawing

    def fold(self) -> None:
        self._transcript = Transcript(self.session, not self._transcript.folded)

    def demonstrate(self, text: str, settings: Settings, limit: int | None = None) -> None:
        self.chosen, self.asking = settings, Question(text="", chat=False)
        self.ask(text, self.session.head, limit, typed=False)

    def save(self) -> None:
        self.journal.flush()

    def save_copy(self, folder: Path) -> bool:
        if self.session.nodes:
            self.journal.copy_to(folder / paths.sessions_dir().name)
        return bool(self.session.nodes)

    def request_at(self, node: int) -> Request:
        return Branch(self.session, node).request(self.effective, TOP)

    async def own_model(self) -> ModelInfo:
        """The loaded model, for questions about ids that must be its own."""
        session = self.session
        info = await self.engine.ready()
        if session is not self.session or session.head == ROOT:
            raise asyncio.CancelledError  # the text went away while the model loaded
        author = Branch(session, session.head).model
        if not author.shares_ids_with(info):
            key_of = self.front.key_of
            raise LmtuiError(
                f"{author.short_name} wrote this. Load it with {key_of('choose_model')}, "
                f"or press {key_of('send')} to go on with this model."
            )
        return info

    async def write(self, limit: int | None = None) -> None:
        """Go on from the head. A switch of model in the middle only makes it wait."""
        self._limit, self._is_drawing = limit, limit != 0
        while True:
            try:
                info = await self.adopt()
                if self.session.finish_at(self.session.head) == "end":
                    self.shared.say(self._past_the_end(), "dim")
                elif limit == 0 or not await self.generate(info, limit):
                    self.paused, self._is_drawing = True, False
                    await self.predict(self.session.head)
                return
            except Unloaded:
                if self.engine.state != "loading":
                    self.paused = True
                    return
            finally:
                self.is_searching = False

    async def teacher_force(
        self, tokens: Sequence[int] = (), text: str = "", origin: Origin = "chosen"
    ) -> bool:
        """Add given tokens or text to the head. Returns whether that ends the answer."""
        info, settings, ended = await self.engine.ready(), self.effective, False
        self.check_open(self.session.head)
        job = jobs.TeacherForce(self.request_at(self.session.head), origin, list(tokens), text)
        async for token in self.engine.run(job):
            self.session.add_token(token, info, settings)
            ended = token.finish is not None
        return ended

    def check_open(self, node: int) -> None:
        """Nothing is written after an end token: the model would go on to the user's turn."""
        if self.session.finish_at(node) == "end":
            raise LmtuiError(self._past_the_end())

    def _past_the_end(self) -> str:
        key = self.front.key_of("explore")
        return f"The model ended its answer. To go on, press {key} and take another token for ∎."

    async def add_branches(
        self, info: ModelInfo, events: AsyncIterator[object], settings: Sequence[Settings]
    ) -> None:
        """Grow a branch from the head for each sample. The last of them stays on the screen."""
        session = self.session
        tips = [session.head for _ in settings]
        async for event in events:
            if isinstance(event, Token):
                session.add_token(event, info, settings[event.sample], tips[event.sample])
                tips[event.sample] = session.head
                session.move_to(tips[-1])
                self.front.changed()

    async def predict(self, node: int, also: int | None = None) -> None:
        job = jobs.Predict(self.request_at(node), also)
        self.peek = (node, await self.engine.ask(job))
        self.front.changed()

    async def adopt(self) -> ModelInfo:
        """Another model has other ids, so it is asked afresh and given the answer so far."""
        info, branch = await self.engine.ready(), Branch(self.session, self.session.head)
        if not branch.model.shares_ids_with(info) or (
            branch.answer is None and branch.question.chat
        ):
            await self._add_question(branch.question.text, branch.question.parent)
            if branch.answer and branch.answer.text:
                await self.teacher_force(text=branch.answer.text)
        elif branch.answer is None:
            self.session.add_answer(self.session.head, info, False, len(branch.ids()), [])
        return info

    async def question(self, text: str, parent: int) -> Question:
        is_chat = (await self.engine.ready()).has_chat_template and self.asking.chat is not False
        history = Branch(self.session, parent).history() if is_chat else ()
        return structs.replace(self.asking, text=text, history=history)

    async def _add_question(self, text: str, parent: int) -> None:
        question = await self.question(text, parent)
        info, branch = await self.engine.ready(), Branch(self.session, parent)
        prompt = await self.engine.ask(jobs.Render(question))
        if len(prompt.ids) > info.context:
            raise LmtuiError(
                f"The prompt has {len(prompt.ids):,} tokens, but the context holds "
                f"{info.context:,}. Shorten it, or start a new session."
            )
        dropped = await self.engine.ask(jobs.FindLeftOut(question)) if question.history else []
        conversation = branch.conversation()
        left_out = tuple(conversation[at].turn.id for at in dropped)
        self.session.add_question(parent, branch.ids(), question, prompt, info, left_out)
        self.shared.say(" ".join(prompt.notes), "warn")

    async def generate(self, info: ModelInfo, limit: int | None) -> bool:
        """Returns whether the answer ended."""
        settings, start = self.effective, self.session.head
        settings = settings.replace(beams=1) if limit else settings
        job = jobs.Generate(
            [Branch(self.session, start).request(settings, TOP)], limit, SPEEDS[self.speed_name]
        )
        waited = True
        async for event in self.engine.run(job):
            self.is_searching = isinstance(event, BeamStep)
            if isinstance(event, BeamStep):
                self.beams, self.beam_root = event.beams, start
            elif isinstance(event, Token):
                self.session.add_token(event, info, settings)
                if event.finish:
                    self._is_drawing = False  # or else a change just now would write on
                if not waited:  # the first token's time includes the prefill
                    self._recent.append(event)
                waited = False
            else:
                key = self.front.key_of("explore")
                told = f"{ENDINGS[event.reason]}. {key} explores."
                if event.reason == "context_full":
                    self.shared.say(told, "warn")
                elif not self.shared.message[0]:  # a note on the prompt matters more
                    self.shared.say(told, "dim")
                return True
            self.front.changed()
        return False
