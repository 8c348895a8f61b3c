"""What one screen may say to another. Screens import these, and never each other."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.sessions.tree import Session
from lmtui.tasks.task import Task
from lmtui.text.attachments import AttachedFile
from lmtui.ui.actions import Tab

Reply = TypeVar("Reply")


class ScreenMessage:
    """`app.send` shows the screen `TO`, and hands this to its controller's `receive`."""

    TO: ClassVar[Tab]


class ScreenQuery(Generic[Reply]):
    """`app.reply_to` gets the answer from the controller of `TO`, whose screen stays hidden."""

    TO: ClassVar[Tab]


@dataclass(frozen=True)
class OpenItem(ScreenMessage):
    """Puts a task's prompt in Write. With a `text`, that query is paused before its answer."""

    TO = Tab.WRITE
    task: Task
    text: str
    chat: bool | None
    thinking: bool | None = None
    settings: Settings | None = None


@dataclass(frozen=True)
class Demonstrate(ScreenMessage):
    """Starts a new conversation for a step of the tour, and generates up to `limit` tokens."""

    TO = Tab.WRITE
    text: str
    settings: Settings
    limit: int | None = None
    files: tuple[AttachedFile, ...] = ()


@dataclass(frozen=True)
class OpenVersus(ScreenMessage):
    """Sets the loaded model's answer beside a rival's. With no `rival`, the user picks a change.

    A `text` starts a new conversation. Without one, the last answer gets the rival.
    """

    TO = Tab.WRITE
    rival: ModelOptions | None = None
    text: str = ""


@dataclass(frozen=True)
class InspectTokens(ScreenMessage):
    """Shows the attention among token ids, while the model has their `vocabulary`."""

    TO = Tab.INSPECT
    ids: list[int]
    vocabulary: str


class StartTuning(ScreenMessage):
    """Asks what to fine-tune on, and starts."""

    TO = Tab.TRAIN


class CurrentSession(ScreenQuery[Session]):
    """Asks for the session that is open in Write."""

    TO = Tab.WRITE


class CurrentSwitches(ScreenQuery[tuple[bool | None, bool | None]]):
    """Asks whether the workbench's prompts are a chat, and whether the model thinks in them."""

    TO = Tab.FEWSHOT


class CurrentTask(ScreenQuery[Task]):
    """Asks for the task that is on the workbench."""

    TO = Tab.FEWSHOT
