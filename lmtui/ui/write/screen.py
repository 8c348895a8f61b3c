"""Draws the text, its candidates and the decoding settings."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.containers import Vertical

from lmtui.decoding import notation
from lmtui.decoding.events import Candidate
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.prompts.building import Question
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import TokenNode
from lmtui.text.doubt import bits
from lmtui.text.figures import count, percent, sparkline
from lmtui.ui.actions import Action, Tab
from lmtui.ui.keymap import key_label
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.flow_pane import FlowPane
from lmtui.ui.widgets.pane import Sheet
from lmtui.ui.write.branches import Branches
from lmtui.ui.write.controls import ROWS, Controls
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.library import Library
from lmtui.ui.write.writer import Writer
from lmtui.views import bars
from lmtui.views.lines import Line, fit, grid, paragraph, wrap

_WELCOME = "Type below and press {}. Each token is shaded by how much it surprised the model."
_FIRST_STEPS = {
    "explore": "walk back; take another token",
    "settings": "change decoding as it writes",
    "template": "try a few-shot template",
    "switch_backend": "switch to the other backend",
    "tour": "take a short tour",
}
_SHADES = ("sure", "open", "odd", "rare", "wild")
_NO_BARS = "The likeliest next tokens appear here, with the model's own probabilities."


class WriteScreen(BaseScreen):
    NAME = Tab.WRITE
    writer: Writer
    explorer: Explorer
    controls: Controls
    branches: Branches
    library: Library

    def __init__(
        self,
        shared: Shared,
        actions: Sequence[Action[Any]],
        settings: Settings | None = None,
        asking: Question | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.writer = writer = Writer(
            shared, settings or Settings(), asking or Question(text=""), journal
        )
        self.explorer = explorer = Explorer(writer)
        self.controls = Controls(writer, explorer)
        self.branches, self.library = Branches(writer, explorer), Library(writer, explorer)
        super().__init__(shared, writer, actions)
        self._text = FlowPane("text", explorer.place, explorer.move_to)
        self._bars, self._decoding = Sheet("candidates"), Sheet("decoding", range(len(ROWS)))
        self._listed: list[Candidate] = []

    def compose_body(self) -> ComposeResult:
        yield self._text
        yield Vertical(self._bars, self._decoding, id="right")

    @property
    def candidate(self) -> Candidate | None:
        """The chosen one."""
        at = self._bars.chosen
        return self._listed[at] if at < len(self._listed) else None

    @property
    def setting(self) -> str:
        """The chosen one's name."""
        return ROWS[self._decoding.chosen]

    def figures(self) -> list[str]:
        writer, info, figures = self.writer, self.shared.engine.info, []
        if writer.tokens_per_s:
            figures.append(f"{writer.tokens_per_s:.1f} tok/s")
        if (rate := writer.acceptance_rate) is not None:
            figures.append(f"{rate:.0%} of drafts accepted")
        if info:
            figures.append(f"{writer.transcript.seen[-1]:,}/{info.context:,}")
        return figures

    def draw_body(self) -> None:
        self._draw_field()
        self._draw_text()
        self._draw_bars()
        self._draw_decoding()

    def _draw_field(self) -> None:
        asking, info = self.writer.asking, self.shared.engine.info
        if asking.chat is False or (info is not None and not info.has_chat_template):
            title, wanted = "Raw", "text for the model to continue"
        else:
            title, wanted = "Chat", "a message"
        if asking.thinking is not None:
            title += " · thinking on" if asking.thinking else " · thinking off"
        if asking.template:
            wanted = " and ".join(asking.template.inputs)
        self.field.hint(title, f"Type {wanted}")

    def _draw_text(self) -> None:
        writer, pane, transcript = self.writer, self._text, self.writer.transcript
        pane.entitle("Text")
        width, shading = pane.size.width, self.explorer.shading
        if not transcript.nodes:
            pane.paint(self._welcome(width))
            return
        cursor = self.explorer.place()
        end = len(transcript.nodes) if cursor is None else max(cursor + width // 2, width)
        recent = [
            (sparkline([bits(node.logprob)], 12), "accent" if node is writer.cursor else "bar")
            for node in transcript.nodes[max(min(end, len(transcript.nodes)) - width, 0) : end]
            if isinstance(node, TokenNode) and node.logprob is not None
        ]
        marked = transcript.places.get(writer.changed_from or 0)

        def role(place: int) -> str:
            return "mark" if place == marked else transcript.role(place, shading)

        pane.show(transcript.flow, role, [recent, transcript.legend(shading)])

    def _welcome(self, width: int) -> list[Line]:
        shades = [(f" {word} ", f"heat{level}") for level, word in enumerate(_SHADES)]
        keys = {action.name: key_label(action) for action in self.actions}
        steps = [((keys[name], "accent"), (deed, "dim")) for name, deed in _FIRST_STEPS.items()]
        return [
            [("Watch a model think.", "title")],
            [],
            *paragraph(_WELCOME.format(keys["send"]), width, ""),
            [],
            *wrap(shades, width),
            [],
            *grid(("", ""), steps, width),
        ]

    def _draw_bars(self) -> None:
        writer, pane, (width, height) = self.writer, self._bars, self._bars.size
        spot, self._listed = self.explorer.spot, []
        if writer.is_searching:
            pane.entitle("Beams")
            pane.show(bars.beams(writer.beams, width))
            return
        pane.entitle("Candidates" if spot.node or not spot.prediction else "Next token")
        if not (prediction := spot.prediction):
            is_first = (
                spot.node and not writer.aside.is_running and self.shared.engine.state == "ready"
            )
            told = (
                "Nothing comes before this token, so it has no probability."
                if is_first
                else _NO_BARS
            )
            pane.show([[(" ", ""), *line] for line in paragraph(told, width - 2)])
            return
        facts = []
        if prediction.entropy_bits is not None:
            facts.append(f"entropy {prediction.entropy_bits:.1f} bits")
        if prediction.constraint_cut is not None:
            facts.append(f"pattern cut {percent(prediction.constraint_cut)}")
        elif prediction.kept is not None:
            facts.append(f"{prediction.kept:,} kept")
        if (forks := len(writer.session.children(spot.parent))) > 1:
            facts.append(f"{forks} branches")
        chosen = spot.node.token if spot.node else None
        model = writer.session.models[
            writer.session.nodes[spot.node.id if spot.node else spot.parent].model
        ]
        self._listed = bars.listed(prediction, chosen, height - 3)
        lines = bars.candidates(
            prediction, self._listed, chosen, width - 1, model.raw_probabilities
        )
        lines += [[]] * (height - len(lines) - 1)
        lines.append([(" " + (" · ".join(facts) or model.note), "dim")])
        pane.show(lines, range(1, len(self._listed) + 1))

    def _draw_decoding(self) -> None:
        pane, controls, chosen = self._decoding, self.controls, self.writer.chosen
        task, (width, height) = self.writer.asking.template, self._decoding.size
        cost = "" if controls.cost is None else f", +{controls.cost} tokens"
        template = (
            f"{task.name}: {count(len(task.examples), 'shot')}{cost}" if task else "no template"
        )
        pane.entitle(f"Decoding: {controls.preset}", template)
        changed = chosen.changed()
        if height < 3:
            names = dict.fromkeys(["temperature", *changed, "top_p", "top_k"])
            spans = [
                (
                    f"{label(n)} {notation.show(n, getattr(chosen, n))}".replace(" ", "\xa0")
                    + "  ",
                    "" if n in changed else "dim",
                )
                for n in names
            ]
            lines = wrap(spans, width)
            if len(lines) > 2:
                more = f"and more, {len(changed)} in all: {self.shared.front.key_of('settings')}"
                lines = [lines[0], [(more, "warn")]]
            pane.paint(lines)
            return
        lines = [[(fit("preset", 20), ""), (controls.preset, "accent")]]
        for name in PARAMETERS:
            value = notation.show(name, getattr(chosen, name))
            if controls.is_off_limits(name) and name not in changed:
                value = "not on a server"
            lines.append(
                [(fit(label(name), 20), ""), (value, "accent" if name in changed else "dim")]
            )
        pane.show(lines, range(len(ROWS)))


SCREEN = WriteScreen
