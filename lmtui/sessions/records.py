"""The lines of a session file. docs/formats.md describes them."""

import msgspec
from msgspec import Raw, Struct

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Origin, Prediction, Reason
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.text.attachments import AttachedFile, images_in
from lmtui.text.call_formats import CallFormat
from lmtui.text.images import ImageFile
from lmtui.text.prompt import Message, Role, Tool, ToolCall

FORMAT = 1
ROOT = 0
"""The parent of a first turn. Nodes are numbered from 1, in the order that they were made."""

_NO_BARS = Raw(b"null")
_read_bars = msgspec.json.Decoder(Prediction | None).decode


class BaseRecord(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class SessionHeader(BaseRecord, tag="session"):
    format: int
    created: str


class ModelUsed(BaseRecord, tag="model"):
    id: int
    model: ModelInfo


class SettingsUsed(BaseRecord, tag="settings"):
    id: int
    settings: Settings
    intervention: Intervention = UNCHANGED
    """What was applied to the model while these settings were in use."""


class ToolSetup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The tools that a chat's prompt offers, and how its template writes their calls."""

    tools: tuple[Tool, ...] = ()
    call_format: CallFormat = "hermes"


class SetupUsed(BaseRecord, tag="setup"):
    """Stored once for all the turns that share it. Setup 0 is the empty one, and has no line."""

    id: int
    setup: ToolSetup


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A file that was sent with a message."""

    name: str
    start: int
    end: int
    """Where it lies, in characters, in the joined text of the message's tokens."""
    text: str = ""
    image: ImageFile | None = None
    """It comes before the message's tokens, so its stretch is empty."""


class Turn(BaseRecord, kw_only=True, tag="turn"):
    """The start of a message or of its answer. Its tokens are its descendants."""

    id: int
    parent: int
    role: Role
    chat: bool
    model: int
    keep: int
    """How many of the ids before this turn the model still sees."""
    lead: list[int]
    """The ids that follow those and are not shown: a chat template's markers, and shots."""
    text: str = ""
    """A message as it was typed."""
    message: str = ""
    """The same message as it was sent, in the few-shot template's pattern."""
    system: str = ""
    template: str = ""
    shots: int = 0
    stop: tuple[str, ...] = ()
    thinking: bool = False
    """Whether the prompt has opened a thinking block."""
    thinking_switch: bool | None = None
    """For a message: whether thinking was switched on or off, if either."""
    left_out: tuple[int, ...] = ()
    """For a chat message: the turns that its prompt does not hold, which may include itself."""
    dropped: int = 0
    """For a chat message: how many of the oldest turns were dropped to make room in the context."""
    attachments: tuple[Attachment, ...] = ()
    date: str = ""
    """For a chat message: the day that the chat template was given, as YYYY-MM-DD."""
    setup: int = 0
    rendered: bool = False
    """For a raw prompt: whether the control tokens that it spells were read as tokens."""
    given: bool = False
    """For an earlier answer: whether it came with the conversation, as a part of the prompt."""
    given_ids: list[int] = []
    """For a last answer that came with the conversation: its tokens, with the end token."""
    thoughts: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    name: str = ""
    """These four are as in `Message`."""

    @property
    def as_message(self) -> Message:
        """The message as it was sent. `Branch.message_of` also knows the answers."""
        return Message(
            self.role,
            self.message,
            self.images,
            self.thoughts,
            self.tool_calls,
            self.tool_call_id,
            self.name,
        )

    @property
    def files(self) -> list[AttachedFile]:
        return [AttachedFile(each.name, each.text, each.image) for each in self.attachments]

    @property
    def images(self) -> tuple[ImageFile, ...]:
        return images_in(self.files)


class TokenNode(BaseRecord, kw_only=True, tag="token", gc=False):
    id: int
    parent: int
    token: int
    text: str
    hex: str = ""
    origin: Origin
    model: int
    settings: int | None = None
    turn: int | None = None
    """With its settings' seed, the key of the noise that drew it.

    A token that a server drew has none, and nor has one from a release without that noise.
    """
    logprob: float | None = None
    """Unknown for a token of the prompt, until someone looks at it."""
    rank: int = 0
    entropy_bits: float | None = None
    finish: Reason | None = None
    trim: int = 0
    mu: float | None = None
    bars: Raw = _NO_BARS
    """Left as JSON until it is shown, which keeps a long session small and quick to open."""

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()

    @property
    def prediction(self) -> Prediction | None:
        try:
            prediction: Prediction | None = _read_bars(self.bars)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        return prediction


class ScoreRecord(TokenNode, kw_only=True, tag="score", gc=False):
    """A token of the prompt again, now with its probability and bars."""


class Fault(Struct, frozen=True, omit_defaults=True):
    """Something wrong with an answer."""

    text: str
    node: int = ROOT
    """The token where it starts, if that is known."""


class ReplyRecord(BaseRecord, tag="reply"):
    """The answer that ends at a node, as a message. A plain text with no fault has no such line."""

    node: int
    message: Message
    faults: tuple[Fault, ...] = ()
    calls: tuple[tuple[int, int], ...] = ()
    """The first and last tokens of each call."""
    choice: int = ROOT
    """The token of a tool's name at which another tool came closest."""


class HeadRecord(BaseRecord, tag="head"):
    """The end of the branch on the screen, when it is not the newest node."""

    node: int


class NameRecord(BaseRecord, tag="name"):
    node: int
    name: str


class Deletion(BaseRecord, tag="delete"):
    """Hides a node and all below it, or brings them back."""

    node: int
    undo: bool = False


class TitleRecord(BaseRecord, tag="title"):
    title: str


Node = Turn | TokenNode
Record = (
    ModelUsed
    | SettingsUsed
    | SetupUsed
    | ReplyRecord
    | Turn
    | TokenNode
    | ScoreRecord
    | HeadRecord
    | NameRecord
    | Deletion
    | TitleRecord
)
