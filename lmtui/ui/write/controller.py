"""The Write screen's controller, which builds the screen's parts and connects them."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from lmtui.decoding.settings import Settings
from lmtui.render.lines import fit
from lmtui.sessions import store
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import ROOT
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question
from lmtui.text.attachments import AttachedFile
from lmtui.text.prompt import Conversation
from lmtui.ui.actions import BaseView
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.messages import (
    CurrentSession,
    Demonstrate,
    OpenItem,
    OpenVersus,
    ScreenMessage,
    ScreenQuery,
)
from lmtui.ui.unfinished import unfinished_experiment
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.branches import Branches
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.controls import DecodingControls, SettingRow
from lmtui.ui.write.conversations import Conversations
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.explain import ExplainController
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.lens import LensController
from lmtui.ui.write.library import SessionLibrary
from lmtui.ui.write.prompt_options import PromptOptions
from lmtui.ui.write.rivals import Rivals
from lmtui.ui.write.steering import SteeringControls
from lmtui.ui.write.tools import ToolControls
from lmtui.ui.write.tray import Tray
from lmtui.ui.write.variations import Variations
from lmtui.ui.write.versus import Versus
from lmtui.ui.write.what_if import WhatIf
from lmtui.ui.write.writer import Writer
from lmtui.util import paths
from lmtui.util.progress import Progress

if TYPE_CHECKING:
    from lmtui.ui.write.watching import Watching


class WriteController(Controller[BaseView]):
    """Holds Write's state, and one part for each group of actions.

    Each part is given only the state and the earlier parts that it uses. A new feature is a new
    part here, with its rows in `actions.py`.
    """

    def __init__(
        self,
        context: AppContext,
        settings: Settings | None = None,
        asking: Question | None = None,
        journal: Journal | None = None,
        files: Sequence[AttachedFile] = (),
        tiled: bool = True,
        conversations: Sequence[Conversation] = (),
    ) -> None:
        super().__init__(context)
        self.document = document = WriteState(journal or Journal(Session()))
        self.setup = setup = WriteSetup(settings or Settings(), asking or Question(text=""))
        setup.take_seed_from(document.session)
        if not setup.asking.tools:
            setup.asking = structs.replace(setup.asking, tools=document.branch.setup.tools)
        self.writer = writer = Writer(context, context.engine, document, setup, self.work)
        self.tray = tray = Tray(context, writer, tiled)
        self.composer = composer = Composer(context, document, setup, writer, tray)
        self.explorer = explorer = Explorer(context, document, writer, composer)
        self.controls = DecodingControls(context, document, setup, writer, explorer)
        self.lens = LensController(context, document, writer, explorer)
        self.steering = SteeringControls(context, writer, self.controls)
        self.prompt_options = PromptOptions(context, setup, writer)
        self.branches = Branches(context, document, setup, writer)
        self.library = SessionLibrary(context, document, setup, writer, tray)
        self.conversations = Conversations(context, document, setup, composer, self.library)
        self.tools = ToolControls(context, document, setup, composer)
        self.variations = variations = Variations(context, document, setup, self.steering)
        self._rivals = rivals = Rivals(context, document, setup)
        self.versus = Versus(context, document, setup, writer, composer, variations, rivals)
        self.what_if = WhatIf(context, document, setup, writer, explorer, variations, rivals)
        self.controls.on_change = self.what_if.follow_sliders
        self.explain = ExplainController(context, document, setup, writer)
        self._files, self._conversations, self._is_new = files, conversations, True

    @cached_property
    def watching(self) -> "Watching":
        from lmtui.ui.write.watching import Watching

        return Watching(self.context, self.document, self.setup, self.library)

    @property
    def session(self) -> Session:
        return self.document.session

    @property
    def state(self) -> str:
        key_of = self.app.key_of
        if self.writer.is_running:
            return f"Writing… {key_of('stop')} stops"
        if self.document.pair:
            return f"Press {key_of('keep')} to keep the outlined answer. The other stays a branch."
        if self.writer.paused:
            return f"Paused: {key_of('step')} writes one token, {key_of('pause')} resumes"
        return ""

    @property
    def progress(self) -> Progress | None:
        return self._rivals.progress

    def setting_rows(self) -> list[SettingRow]:
        """Returns the rows of the settings pane. Steering comes first once it is in use."""
        if self.steering.is_in_use:
            return [*self.steering.rows(), *self.controls.rows()]
        return [*self.controls.rows(), *self.steering.rows()]

    def labels(self, room: int) -> list[str]:
        """Returns what shapes the next answer, for the field's title."""
        if applied := self.context.applied.intervention.summary:
            applied = fit(applied, room // 2).rstrip()
            return [*self.prompt_options.labels(room - len(applied) - 3), applied]
        return self.prompt_options.labels(room)

    def wake(self) -> None:
        """Refreshes what depends on the model.

        The first call sends --prompt or loads the model. A reopened session needs neither.
        """
        was_new, self._is_new = self._is_new, False
        if was_new:
            self._open()
        if was_new or self.engine.state == "ready":
            self.prompt_options.count_tokens()
            self.tray.count_tokens()
        if self.engine.state == "ready" or self.session.head == ROOT:
            self.steering.wake()

    def submit(self, text: str) -> bool:
        self.composer.send(text)
        return True

    def take_offer(self, typed: str) -> str | None:
        return self.composer.take_returned(typed)

    def edited(self, text: str) -> None:
        self.composer.edited(text)

    def stop(self) -> None:
        """Stops all writing. Two answers that are stopped stay side by side."""
        stays = self.document.pair is not None and self.work.is_running
        super().stop()
        self.steering.stop()
        if not stays:
            self.writer.stop()

    def receive(self, message: ScreenMessage) -> None:
        match message:
            case OpenItem(task, text, chat, thinking, settings):
                self.setup.asking = Question(text="", template=task, chat=chat, thinking=thinking)
                self.setup.chosen, self._is_new = settings or self.setup.chosen, False
                if text:
                    self.composer.ask(text, ROOT, limit=0, typed=False)
                self.prompt_options.count_tokens()
            case Demonstrate(text, settings, limit, files):
                self.setup.chosen, self.setup.asking = settings, Question(text="")
                self.composer.ask(text, ROOT, limit, files=files, typed=False)
            case OpenVersus(rival, text):
                self._is_new = False
                self.app.act(partial(self.versus.open, rival, text))

    def reply(self, query: ScreenQuery[Any]) -> Session:
        assert isinstance(query, CurrentSession)
        return self.session

    def save(self) -> None:
        self.document.journal.flush()

    def save_copy(self, folder: Path) -> bool:
        if self.session.nodes:
            self.document.journal.copy_to(folder / paths.sessions_dir().name)
        return bool(self.session.nodes)

    def resume_command(self) -> str:
        return self.library.resume_command()

    def _open(self) -> None:
        if self._files:
            self.tray.hold(self._files)
        if self._conversations:
            self.app.act(partial(self.conversations.open_first, self._conversations))
        elif text := self.setup.asking.text:
            self.composer.warn_of_unknown_paths(text, self._files)
            self.composer.ask(text, self.session.head, files=self._files)
        elif self.session.head == ROOT and not self.work.is_running:
            WorkerGroup(self.context).start(self.engine.ready)
            if last := next(store.saved_sessions(served=False), None):
                key = self.app.key_of("open")
                self.context.say(f"{key}, then enter, resumes '{last.title[:32]}'.", "dim")
            self._mention_experiment()
        elif self.session.head != ROOT:
            self.context.say(self._where_it_stopped(), "dim")
            self._mention_experiment()

    def _where_it_stopped(self) -> str:
        """Returns what to do next in a session that has been reopened."""
        key, answer = self.app.key_of("send"), self.document.branch.answer
        finish = self.session.finish_at(self.session.head)
        if answer and not answer.is_prompt and finish in (None, "max_tokens"):
            return f"This answer was cut short. {key} loads the model, and goes on."
        return "The model loads with your next message."

    def _mention_experiment(self) -> None:
        if unfinished_experiment(self.context.store).value:
            key, before = self.app.key_of("fewshot"), self.context.message[0]
            told = f"An experiment was interrupted. {key} offers to go on with it."
            self.context.say(f"{before} {told}" if self.session.head != ROOT else told, "warn")
