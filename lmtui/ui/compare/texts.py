"""The text that the Compare screen measures, with its results, and where it comes from."""

from msgspec import Struct

from lmtui.comparison.comparison import Comparison
from lmtui.comparison.contrast import Continuation
from lmtui.comparison.drift import Drift
from lmtui.comparison.perplexity import Score
from lmtui.comparison.turns import Chats
from lmtui.comparison.windows import MAX_TEXT_MEGABYTES, Measured, sample_text
from lmtui.data.conversations import read_conversations
from lmtui.data.sniffing import holds_conversations
from lmtui.sessions.branch import Branch, join
from lmtui.sessions.tree import Session
from lmtui.ui.context import AppContext
from lmtui.ui.messages import CurrentSession
from lmtui.util.errors import LmtuiError, showing_warnings
from lmtui.util.files import check_not_a_stream, read_text, user_path

SAMPLE, TYPED = "model-written sample", "typed"


class MeasuredText(Struct, frozen=True, kw_only=True):
    """A text and its results. Each names its models, since the loaded one may be another by now."""

    text: str
    chats: Chats | None = None
    """If set, the assistant's turns in these are measured, and `text` is only their preview."""
    source: str = SAMPLE
    """Its title on the screen."""
    path: str | None = None
    ids: list[int] | None = None
    """A session's own tokens, which tokenizing its text again might not give."""
    ids_model: str = ""
    vocabulary: str = ""
    """The name and the vocabulary of the model that made those ids."""
    notes: list[str] = []
    """Warnings from reading it."""
    score: Score | None = None
    continuations: list[Continuation] = []
    continued_by: str = ""
    comparison: Comparison | None = None
    """The last of A against B."""
    earlier: list[Comparison] = []
    """Those of other sides before it, the newest last."""
    drift: Drift | None = None
    rungs: list[Comparison] = []

    @property
    def subject(self) -> Measured:
        return self.chats or self.text

    @property
    def rows(self) -> list[Comparison]:
        """Every comparison, in the order of the table."""
        return [*self.rungs, *self.earlier, *filter(None, [self.comparison])]


async def choose_text(context: AppContext) -> MeasuredText:
    """Asks for a text: a file, the session in Write, or the sample."""
    ways = {
        "A file…": "file",
        "The session in Write": "session",
        "The model-written sample": SAMPLE,
    }
    way = await context.choose("Take the text from", ways)
    if way == "file":
        return await context.ask_until_valid(
            "Open", _from_file, hint="A text, or conversations in JSON or JSON Lines."
        )
    if way == "session":
        return _from_session(context.app.reply_to(CurrentSession()))
    return MeasuredText(text=sample_text())


def _from_file(name: str) -> MeasuredText:
    check_not_a_stream(name := name.strip())
    notes: list[str] = []
    with showing_warnings(notes.append):
        chats = Chats(tuple(read_conversations(name))) if holds_conversations(name) else None
        text = _preview(chats) if chats else read_text(name, MAX_TEXT_MEGABYTES)
    if not text.strip():
        raise LmtuiError(f"{name} is empty.")
    path = user_path(name)
    return MeasuredText(
        text=text, chats=chats, source=path.name, path=str(path.resolve()), notes=notes
    )


def _from_session(session: Session) -> MeasuredText:
    if not session.head:
        raise LmtuiError("The session is empty. Write something first.")
    branch = Branch(session, session.head)
    if branch.question.chat:
        conversation = branch.as_conversation()
        chats = Chats((conversation,))
        return MeasuredText(text=_preview(chats), chats=chats, source="the session")
    text = "".join(join(each.tokens) for each in branch.passages)
    return MeasuredText(
        text=text,
        source="the session",
        ids=branch.ids(),
        ids_model=branch.model.name,
        vocabulary=branch.model.vocabulary_key,
    )


def _preview(chats: Chats) -> str:
    return "\n".join(f"{each.role}: {each.content}" for each in chats.conversations[0].messages)
