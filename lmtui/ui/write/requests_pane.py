"""The list of served requests, and above it the text and the bars of the chosen one."""

from functools import partial
from itertools import islice, takewhile
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from lmtui.render import bars
from lmtui.render.lines import Line, fit, highlighted, paragraph
from lmtui.server.log import ServedRequest
from lmtui.sessions.branch import join
from lmtui.sessions.records import ROOT, Node, TokenNode
from lmtui.sessions.tree import Session
from lmtui.ui.actions import Action
from lmtui.ui.global_actions import EVERYWHERE
from lmtui.ui.screen import BaseScreen
from lmtui.ui.widgets.flow_pane import FlowPane
from lmtui.ui.widgets.pane import Pane
from lmtui.ui.write import request_lines
from lmtui.ui.write.served_actions import ON_A_REQUEST, SERVING, open_request
from lmtui.ui.write.transcript import Transcript
from lmtui.ui.write.watching import Watching, why_no_session

_POLL_SECONDS = 0.1
_READERS = ("exact", "attribute", "copy", "copy_code", "export")
_OTHER_ROWS = 4
"""The border, the header and the note."""


class RequestsView(Vertical):
    """While the list has the focus, the chosen request covers the user's own text."""

    DEFAULT_CSS = """
    RequestsView { height: auto; }
    RequestsView > #request { display: none; height: 1fr; }
    RequestsView.previewing { height: 1fr; }
    RequestsView.previewing > #request { display: block; }
    RequestsView Pane {
        padding: 0 1;
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
    }
    RequestsView Pane:focus { border: round $border; border-title-color: $border; }
    RequestsView #request > Pane { height: 1fr; }
    RequestsView #request-text { width: 1fr; }
    RequestsView #request-bars { width: 45%; min-width: 38; max-width: 72; padding: 0; }
    """

    def __init__(self, screen: BaseScreen, watching: Watching) -> None:
        super().__init__()
        self._screen, self._watching = screen, watching
        self._list = _List(screen, watching)
        self._text = FlowPane("request-text", lambda: self._place, lambda place: None)
        self._text.can_focus = False
        self._bars = Pane("request-bars")
        self._transcript = Transcript(Session())
        self._place: int | None = None

    def compose(self) -> ComposeResult:
        yield Horizontal(self._text, self._bars, id="request")
        yield self._list

    def on_mount(self) -> None:
        self.set_interval(_POLL_SECONDS, self._poll)

    @property
    def is_previewing(self) -> bool:
        return self._screen.focused is self._list and self._watching.chosen is not None

    def adapt(self, action: Action[Any]) -> Action[Any]:
        """An action that only reads works on the request shown. Others uncover the user's text."""
        others: list[Action[Any]] = [*EVERYWHERE, *ON_A_REQUEST, *SERVING]
        if not self.is_previewing or any(each.name == action.name for each in others):
            return action
        if action.name in _READERS:
            return action._replace(run=partial(open_request, then=action.name))
        return action._replace(then_type=True)

    def enter(self) -> None:
        """Shows the list, focuses it, and follows the newest request."""
        self._watching.open()
        self._watching.follow()
        self.display = True
        self._screen.set_focus(self._list)

    def close(self) -> None:
        self._watching.is_open = False
        self._screen.focus_field()

    def draw(self) -> bool:
        """Returns whether it covers the user's text."""
        watching, screen = self._watching, self._screen
        explanation = screen.query_one("#inquiry")  # there is no room for both
        if self.is_previewing:
            explanation.display = False
        self.display = watching.is_open and (self.has_focus_within or not explanation.display)
        self.set_class(self.is_previewing, "previewing")
        for covered in screen.query("#body, #strip, #what-if"):
            covered.display = not self.is_previewing
        if watching.is_open:
            self._list.draw()
        if self.is_previewing and watching.chosen:
            self._draw_request(watching.chosen)
        return self.is_previewing

    def _poll(self) -> None:
        with self._screen.context.showing_errors():
            self._watching.poll(self.is_previewing)

    def _draw_request(self, request: ServedRequest) -> None:
        preview, model = self._watching.preview, request.model.rpartition("/")[2]
        self._text.entitle(f"Request to {model}" if model else "Request")
        if preview is None or preview.id != request.id or preview.session.head == ROOT:
            told = "Waiting for its tokens…" if request.running else ""
            if not request.running and preview and preview.id == request.id:
                told = why_no_session(request)
            self._text.paint(paragraph(told, self._text.size.width))
            self._draw_bars(None, "Candidates")
            return
        if self._transcript.session is not preview.session:
            self._transcript = Transcript(preview.session)
        transcript = self._transcript
        transcript.follow()
        node = _shown_token(transcript, request.running)
        marked = transcript.places[node.id] if node and not request.running else None
        self._place = None if self._watching.is_following else marked

        def role(place: int) -> str:
            own = transcript.role(place, "surprise")
            return f"{own} accent title underline" if place == marked else own

        self._text.show(transcript.flow, role)
        self._draw_bars(node, "Candidates" if request.running else "Least certain token")

    def _draw_bars(self, node: TokenNode | None, title: str) -> None:
        session, (width, height) = self._transcript.session, self._bars.size
        if node is None or (prediction := node.prediction) is None:
            self._bars.entitle(title)
            self._bars.paint([])
            return
        applied, model = session.intervention_of(node), session.models[node.model]
        before = islice(takewhile(_is_token, session.lineage(node.parent)), width)
        lead = bars.lead_in(join(list(before)[::-1]), width - 1)
        listed = bars.listed(prediction, node.token, height - 3)
        columns = bars.columns(prediction, model.raw_probabilities, "sampler", applied)
        self._bars.entitle(title, applied.summary)
        self._bars.paint(
            [lead, *bars.candidates(prediction, listed, node.token, width - 1, columns)]
        )


def _is_token(node: Node) -> bool:
    return isinstance(node, TokenNode)


def _shown_token(transcript: Transcript, is_running: bool) -> TokenNode | None:
    """Returns the answer's newest token, or once it has ended, its least certain one."""
    tokens = []
    for node in reversed(transcript.nodes):
        if not isinstance(node, TokenNode) or node.origin == "prompt":
            break
        if is_running:
            return node
        tokens.append(node)
    return min(reversed(tokens), key=lambda each: each.logprob or 0.0, default=None)


class _List(Pane, can_focus=True):
    """Draws only the rows in sight. What is typed here goes to the field."""

    def __init__(self, screen: BaseScreen, watching: Watching) -> None:
        super().__init__("requests", self._click)
        self._screen, self._watching = screen, watching
        self._top, self._rows = 0, 1

    def draw(self) -> None:
        watching, width = self._watching, self._screen.size.width - 4
        requests, is_focused = watching.requests, self._screen.focused is self
        if not is_focused:
            watching.is_following = False
        state = "" if not is_focused else " · following" if watching.is_following else " · paused"
        self.entitle(f"Requests{state}", fit(self._servers(), width - 2).rstrip())
        if watching.chosen is None:
            lines = paragraph("" if watching.is_reading else self._what_to_do(), width, "")
            self.styles.height = len(lines) + 2
            self.paint(lines)
            return
        most = max(self._screen.size.height // 3 - _OTHER_ROWS, 2) if is_focused else 2
        self._rows = rows = min(len(requests), most)
        at = watching.at if is_focused else len(requests) - 1
        self._top = min(max(min(self._top, at), at - rows + 1), len(requests) - rows)
        lines = request_lines.table(requests[self._top : self._top + rows], width)
        if is_focused:
            lines[at - self._top + 1] = highlighted(lines[at - self._top + 1], 0, None)
        self.styles.height = rows + _OTHER_ROWS
        self.paint([*lines, self._note(requests[at], width)])

    def on_key(self, event: events.Key) -> None:
        watching, whole = self._watching, len(self._watching.requests)
        steps = {"up": -1, "down": 1, "pageup": -self._rows, "pagedown": self._rows}
        steps |= {"home": -whole, "end": whole}
        if event.key in steps:
            watching.move_to(watching.at + steps[event.key])
        elif event.is_printable and event.character:
            self._screen.focus_field()
            self._screen.field.replace_before_cursor(0, event.character)
        else:
            return
        event.stop()

    def on_mouse_scroll_up(self) -> None:
        self._watching.move_to(self._watching.at - 1)

    def on_mouse_scroll_down(self) -> None:
        self._watching.move_to(self._watching.at + 1)

    def _click(self, x: int, y: int) -> None:
        if 1 <= y <= self._rows:
            self._watching.move_to(self._top + y - 1)

    def _note(self, request: ServedRequest, width: int) -> Line:
        text, role = request_lines.note(request)
        for server in self._watching.servers:
            if server.problem:
                text, role = server.problem, "bad"
            elif not server.records:
                text, role = _unrecorded(server.url), "warn"
        return [(fit(text, width), role)]

    def _servers(self) -> str:
        told = [
            f"{each.url} applies {each.overrides.summary}" if each.overrides.summary else each.url
            for each in self._watching.servers
        ]
        return " · ".join(told) or "no server is running"

    def _what_to_do(self) -> str:
        if not (servers := self._watching.servers):
            return (
                "The requests of your programs appear here. /serve answers them with this model; "
                "or run lmtui serve in another terminal."
            )
        if not (server := servers[-1]).records:
            return _unrecorded(server.url)
        told = f"Point a client of OpenAI's API at {server.url}, and its requests appear here."
        serving = self._screen.context.serving
        if serving.is_own(server) and serving.listener and serving.listener.key:
            told += " /serve copies the key."
        return server.problem or told


def _unrecorded(url: str) -> str:
    return f"Recording is off at {url}, so its requests are not listed."
