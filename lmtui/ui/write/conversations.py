"""Opens a conversation from a file, and picks one of its messages to edit."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from lmtui.render.lines import fit
from lmtui.sessions.branch import message_of
from lmtui.sessions.conversations import NewMessage
from lmtui.sessions.records import ROOT, Turn
from lmtui.tasks.building import Question
from lmtui.text.figures import count
from lmtui.text.prompt import Conversation, Message
from lmtui.ui.actions import Outcome
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.write import headings
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.document import NO_TEXT, WriteSetup, WriteState
from lmtui.ui.write.library import SessionLibrary
from lmtui.util.errors import LmtuiError, showing_warnings

_EXCERPT = 200


class Conversations:
    """The actions on a conversation's messages."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        composer: Composer,
        library: SessionLibrary,
    ) -> None:
        self._context, self._app = context, context.app
        self._document, self._setup = document, setup
        self._composer, self._library = composer, library
        self._overridden: dict[str, Any] = {}
        """The user's own values of the settings that the last request set."""

    @property
    def system_turn(self) -> Turn | None:
        """The system message that the conversation came with."""
        passages = self._document.branch.conversation()
        return passages[0].turn if passages and passages[0].turn.role == "system" else None

    async def open(self, name: str = "") -> None:
        """Opens a file's conversation as a new session."""
        if name:
            listed = await self._read(name)
        else:
            hint = "A request in OpenAI's or Anthropic's form, messages, ShareGPT, or JSON Lines."
            listed = await self._context.ask_until_valid(
                "Open a conversation", self._read, hint=hint
            )
        conversation = await self._pick(listed)
        self._setup.asking = structs.replace(
            self._setup.asking, system="", tools=(), template=None, chat=None
        )
        self._start(conversation)

    async def open_first(self, listed: Sequence[Conversation]) -> None:
        """Opens the conversation of --messages. --system takes the place of its system prompt."""
        conversation, asking = await self._pick(listed), self._setup.asking
        whole = Question(text="", system=asking.system, conversation=conversation).whole
        self._setup.asking = structs.replace(asking, system="", chat=None)
        self._start(whole)

    def edit_system(self) -> Outcome:
        """Edits the conversation's own system message, if it has one."""
        return self._composer.edit(turn) if (turn := self.system_turn) else None

    async def pick_to_edit(self) -> None:
        branch, choices = self._document.branch, []
        passages = [each for each in branch.passages if each.turn.chat or each.is_prompt]
        if not passages:
            raise LmtuiError(NO_TEXT)
        for number, passage in enumerate(passages, 1):
            message = message_of(branch.session, passage)
            who = f"{number:>3} {fit(message.role, 10)}"
            choices.append(Choice([(who, "dim"), (_excerpt(message), "")], passage.turn))
        start = next(at for at, each in enumerate(choices) if each.value is branch.question)
        turn, _ = await self._app.pick(Menu("Edit a message", choices, start))
        await self._composer.edit(turn)

    async def _read(self, name: str) -> list[Conversation]:
        from lmtui.data.conversations import read_conversations
        from lmtui.util.files import check_not_a_stream

        check_not_a_stream(name := name.strip())
        notes: list[str] = []
        with showing_warnings(notes.append):
            listed = await asyncio.to_thread(read_conversations, name)
        for note in notes[:3]:
            self._context.warn(note)
        return listed

    async def _pick(self, listed: Sequence[Conversation]) -> Conversation:
        if len(listed) == 1:
            return listed[0]
        choices = []
        for number, each in enumerate(listed, 1):
            asked = next((one for one in each.messages if one.role == "user"), each.messages[0])
            size = f"{number:>3} {count(len(each.messages), 'message'):<13}"
            choices.append(Choice([(size, "dim"), (_excerpt(asked), "")], each))
        picked: Conversation = (await self._app.pick(Menu("Open a conversation", choices)))[0]
        return picked

    def _start(self, conversation: Conversation) -> None:
        setup = self._setup
        own = setup.chosen.replace(**self._overridden)
        asked = {"tool_choice": conversation.tool_choice} | conversation.settings
        chosen = own.replace(**asked)
        self._library.new()
        self._overridden = {name: getattr(own, name) for name in asked}
        setup.chosen = chosen
        thinking = conversation.thinking if setup.asking.thinking is None else setup.asking.thinking
        tools = setup.asking.tools or conversation.tools
        setup.asking = structs.replace(setup.asking, tools=tools, thinking=thinking)
        self._composer.add(list(map(NewMessage.of, conversation.messages)), ROOT)


def _excerpt(message: Message) -> str:
    return fit(" ".join(headings.spelled(message)[:_EXCERPT].split()), 80).rstrip()
