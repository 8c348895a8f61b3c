"""The base of the Inspect views' controllers, and the inputs that they share."""

from collections.abc import Awaitable, Callable
from typing import ClassVar, Generic, TypeVar

from lmtui.models.options import ModelInfo
from lmtui.render.display import Display
from lmtui.result import Result
from lmtui.ui.context import AppContext
from lmtui.ui.views import InspectView
from lmtui.util.errors import LmtuiError

Found = TypeVar("Found")
LAST = 10**6
"""A token or a layer past any other, which is shown as the last."""
_ON_A_SERVER = "This view looks inside the model, which a server does not allow."
_OTHER_TOKENS = "The session's tokens are another model's, so Inspect is back on its own text."


class Inputs:
    """What the views are asked about."""

    def __init__(self, context: AppContext) -> None:
        self.typed = context.store.persist("inspect", dict[str, str], dict[str, str]())
        """The text of each view in which the user has typed."""
        self.offered: str | None = None
        """Text for the field to take."""
        self.prompt = ""
        """The end of the user's last prompt in Write."""
        self.edited: set[InspectView] = set()
        """The views in which the user has typed since that prompt."""
        self.masked: str | None = None
        """The masked model that stands beside the causal one, once the user has asked for it."""
        self.ids: list[int] | None = None
        """A session's tokens, which Attention and Lens show in place of their text."""
        self.vocabulary = ""
        """That of `ids`."""
        self.is_task = False
        """Whether Lens and Circuits average over the workbench's task, in place of their text."""


class Panel(Generic[Found]):
    """One view's controller: it asks the model about its text, and displays what was found."""

    VIEW: ClassVar[InspectView]
    SAMPLE: ClassVar[str] = ""
    TAKES_PROMPT: ClassVar[bool] = False
    """Whether it opens on the user's prompt, if there is one."""
    STORED_AS: ClassVar[str] = ""
    """The key of its typed text, if that is not its title."""
    FIELD: ClassVar[str] = "Text"
    """The field's title. With none, the field is hidden."""
    KEYS: ClassVar[tuple[str, ...]] = ()
    """What its keys move through, for the hint."""
    TYPING_PAUSE: ClassVar[float] = 0.25

    def __init__(
        self, context: AppContext, inputs: Inputs, refresh: Callable[[float], None]
    ) -> None:
        """`refresh` has it measure again, after so many seconds."""
        self._context, self._inputs, self._refresh = context, inputs, refresh
        self.found: list[Found] = []
        """The result for the causal model, then any for the masked one."""
        self.problem = ""
        self.detail = False

    @property
    def text(self) -> str:
        if self.shows_prompt:
            return self._inputs.prompt
        return self._inputs.typed.value.get(self.STORED_AS or self.VIEW, self.SAMPLE)

    @property
    def shows_prompt(self) -> bool:
        inputs = self._inputs
        return self.TAKES_PROMPT and bool(inputs.prompt) and self.VIEW not in inputs.edited

    @property
    def invitation(self) -> str:
        """What the view offers to run, while it waits to be asked."""
        return ""

    @property
    def subject(self) -> object:
        """What it measures, if a measurement of the same that is under way should go on."""
        return None

    @property
    def results(self) -> list[Result]:
        """Those of `found` that a model measured."""
        return [each for each in self.found if isinstance(each, Result)]

    @property
    def display_key(self) -> object:
        """All that the display depends on. It is made again when this changes."""
        return (list(self.found), self.problem, self.detail, self.invitation)

    async def measure(self) -> None:
        """Asks the model, and sets `found`."""
        raise NotImplementedError

    def title(self) -> str:
        """Returns the board's title, once something is found."""
        raise NotImplementedError

    def display(self, width: int, height: int) -> Display:
        """Returns the board's contents, once something is found."""
        raise NotImplementedError

    def open(self) -> None:
        self.problem, self.detail, self._inputs.offered = "", False, self.text

    def set_text(self, text: str) -> None:
        self._inputs.typed.set(self._inputs.typed.value | {self.STORED_AS or self.VIEW: text})
        self._inputs.edited.add(self.VIEW)

    def accept(self) -> None:
        """Runs what the invitation offers."""

    def run(self) -> None:
        self._refresh(0)

    def next_detail(self) -> None:
        self.detail = not self.detail

    def next_token(self, step: int) -> None:
        """Moves the cursor, in a view that has one."""

    def next_layer(self, step: int) -> None:
        """Shows another layer, in a view that shows one."""

    def next_head(self, step: int) -> None:
        """Shows another head, in a view that shows one."""

    async def _local_model(self) -> ModelInfo:
        """Waits for the model, and raises if it is behind a server."""
        info = await self._context.engine.ready()
        if not info.capabilities.inspects:
            raise LmtuiError(_ON_A_SERVER)
        return info

    async def _show_beside(self, causal: Found, masked: Awaitable[Found]) -> None:
        """Shows `causal` at once. The masked model's last result stays until its next has come."""
        self.found = [causal, *(each for each in self.found[1:] if type(each) is type(causal))]
        try:
            self.found = [causal, await masked]
        except LmtuiError as error:
            self.found, self.problem = [causal], str(error)


class TokenPanel(Panel[Found]):
    """A view with a cursor on a token, which can also show a session's tokens."""

    TAKES_PROMPT = True
    cursor = LAST

    @property
    def display_key(self) -> object:
        return (super().display_key, self.cursor)

    def open(self) -> None:
        super().open()
        self.cursor = LAST
        if ids := self._inputs.ids:
            self._inputs.offered = ""
            self.cursor = max(len(ids) - 2, 0)  # the place from which the last was chosen

    def set_text(self, text: str) -> None:
        super().set_text(text)
        self.cursor = LAST

    async def _subject(self) -> tuple[str | list[int], str]:
        """Returns the session's tokens and their vocabulary, if they fit, or else the text."""
        info, inputs = await self._local_model(), self._inputs
        if inputs.ids and not info.reads(inputs.vocabulary):
            inputs.ids, inputs.offered, self.cursor = None, self.text, LAST
            self._context.warn(_OTHER_TOKENS)
        return (inputs.ids, inputs.vocabulary) if inputs.ids else (self.text, "")


def moved(place: int, step: int, last: int) -> int:
    return max(0, min(min(place, last) + step, last))
