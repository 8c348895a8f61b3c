"""The Workbench view's panes: the task as a list, and what the model makes of the query."""

import math
from collections.abc import Sequence

from textual import events
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from lmtui.eval.probe import PromptAnalysis
from lmtui.eval.results import shares
from lmtui.render.lines import Cell, Line, fit, grid, paragraph
from lmtui.tasks.choices import choice_fields, letter
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import WholeTask
from lmtui.text.figures import bar, count, percent
from lmtui.text.visible import token_label
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.document import TaskChange, TaskDocument
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import Sheet, app_of, literal, text_of

_TITLE_WIDTH = 9
_CHANCE_WIDTH = 8
_NOTABLE = 0.01
"""A smaller change in the answer's chance gets no arrow, nor does one within rounding."""
_PICKS = {
    "acc": "likeliest",
    "acc_norm": "per character",
    "acc_pmi": "raised most",
}


class WorkbenchPanes:
    def __init__(self, context: AppContext, document: TaskDocument, workbench: Workbench) -> None:
        self._context, self._document, self._workbench = context, document, workbench
        self._key = context.app.key_of
        self.task, self.answer = TaskList("prompt"), Sheet("side")
        document.listen(self._on_change)

    def draw(self, field: Field) -> None:
        document, place, title = self._document, self._workbench.place, "Query"
        if place is not None:
            gold = fit(document.whole.word(document.rows[place]), 40).rstrip()
            title = f"Test row {place + 1} of {len(document.rows):,}, whose answer is: {gold}"
        field.hint(title, f"Type {' and '.join(document.whole.inputs)}")
        edited = "edited" if document.draft.is_edited else ""
        self.task.entitle(f"Task: {document.whole.name}", edited)
        if_empty = f"No shots. Press tab, then {self._key('add_shot')}."
        self.task.show(document.draft.now, self._workbench.analysis, if_empty)
        switches = ["raw prompt"] if self._workbench.is_raw else []
        if document.whole.channel:
            switches = ["channel"]
        if document.thinking is not None:
            switches.append("thinking on" if document.thinking else "thinking off")
        if applied := self._context.applied.intervention.summary:
            switches.append(applied)
        self.answer.entitle("Answer", ", ".join(switches))
        self.answer.show(self._answer_lines())

    def _on_change(self, change: TaskChange) -> None:
        if change is TaskChange.TASK:
            self.task.choose(0)

    def _answer_lines(self) -> list[Line]:
        document, workbench, (width, height) = self._document, self._workbench, self.answer.size
        lines = paragraph(f"! {document.problem}", width, "warn") if document.problem else []
        if analysis := workbench.analysis:
            size = (width, height - len(lines))
            return lines + _analysis_lines(document.whole, analysis, self._key("fix"), size)
        if workbench.work.is_running:
            told = "Reading the prompt…"
        elif workbench.is_waiting:
            told = "The bars come back when this screen's job has ended."
        else:
            advice = f"Type a query, or press {self._key('step')} for a test row."
            told = f"The model's answer appears here. {advice}"
        return lines + paragraph(told, width)


class TaskList(OptionList, inherit_bindings=False):
    DEFAULT_CSS = """
    TaskList {
        width: 1fr;
        height: 1fr;
        max-height: 100%;
        padding: 0 1;
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        background: $background;
        text-wrap: nowrap;
        text-overflow: clip;
        scrollbar-size-vertical: 1;
        & > .option-list--option-disabled { color: $foreground; }
        & > .option-list--option-highlighted {
            background: $background;
            color: $foreground;
            text-style: none;
        }
        &:focus {
            border: round $border;
            border-title-color: $border;
            background-tint: transparent;
            & > .option-list--option-highlighted { background: $primary 25%; text-style: bold; }
        }
        &:focus:ansi > .option-list--option-highlighted {
            background: $background;
            text-style: bold reverse;
        }
    }
    """

    def __init__(self, id: str) -> None:
        super().__init__(id=id, markup=False)
        self._shown: list[Line] = []
        self._places: list[int] = []
        self._wanted: int | None = 0
        self._drawn_for: object = None

    @property
    def chosen(self) -> int:
        """The chosen line among the parts and the shots. Headings do not count."""
        if self._wanted is None and self.highlighted in self._places:
            return self._places.index(self.highlighted)
        return self._wanted or 0

    def choose(self, line: int) -> None:
        """Chooses a line, which the list may not have until it is next drawn."""
        self._wanted = max(line, 0)

    def show(self, whole: WholeTask, analysis: PromptAnalysis | None, if_empty: str) -> None:
        theme, width = app_of(self).colours, self.scrollable_content_region.width
        parts, shots = _part_lines(whole.task, width), _shot_lines(whole, analysis, width)
        heading = _heading(whole, analysis, width) if shots else [[], [(if_empty, "dim")]]
        lines, chosen = [*parts, *heading, *shots], self.chosen
        places = [*range(len(parts)), *range(len(lines) - len(shots), len(lines))]
        if (places, len(lines), theme) != self._drawn_for:
            self._drawn_for, self._wanted = (places, len(lines), theme), chosen
            self.set_options(
                Option(text_of([line], theme), disabled=at not in places)
                for at, line in enumerate(lines)
            )
        else:
            for at, line in enumerate(lines):
                if line != self._shown[at]:
                    self.replace_option_prompt_at_index(at, text_of([line], theme))
        self._shown, self._places = lines, places
        if self._wanted is not None:
            self.highlighted, self._wanted = places[min(chosen, len(places) - 1)], None

    def entitle(self, title: str, subtitle: str) -> None:
        if (self.border_title, self.border_subtitle) != (title, subtitle):
            self.border_title, self.border_subtitle = literal(title), literal(subtitle)

    def on_key(self, event: events.Key) -> None:
        """Moves the cursor. Unlike Textual's own keys, these stop at the ends."""
        page, last = max(self.size.height - 2, 1), len(self._places) - 1
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -last, "end": last}
        if event.key in steps:
            event.stop()
            self.choose(min(self.chosen + steps[event.key], last))
            app_of(self).changed()

    def on_resize(self) -> None:
        app_of(self).changed()

    def on_focus(self) -> None:
        app_of(self).changed()


def _part_lines(task: Task, width: int) -> list[Line]:
    parts = {"intro": task.instruction, "pattern": task.example}
    if task.labels:
        parts["labels"] = ", ".join(task.labels.values())
    elif task.choices:
        by_letter = ", by letter" if task.letters else ""
        parts["options"] = ", ".join(choice_fields(task.choices)) + by_letter
    else:
        found_by = f", in {task.extract}" if task.extract else ""
        parts["metric"] = (task.metric or "exact") + found_by
    if task.fields:
        parts["fields"] = ", ".join(task.fields)
    room = width - _TITLE_WIDTH
    return [
        [(name.ljust(_TITLE_WIDTH), "dim"), (fit(value or "none", room), "" if value else "dim")]
        for name, value in parts.items()
    ]


def _heading(whole: WholeTask, analysis: PromptAnalysis | None, width: int) -> list[Line]:
    """Returns three lines, with or without figures, so that the shots hold still."""
    shots = count(len(whole.task.examples) - len(whole.off), "shot")
    if analysis is None or not analysis.target:
        return [[], [], [(shots, "dim")]]
    now = f": {percent(analysis.p_target)}"
    subject = fit(f"chance of {analysis.target_name}", width - len(now)).rstrip()
    column = "without the shot".rjust(width - len(shots))
    return [[], [((subject + now).rjust(width), "dim")], [(shots + column, "dim")]]


def _shot_lines(whole: WholeTask, analysis: PromptAnalysis | None, width: int) -> list[Line]:
    task, lines = whole.task, []
    size = min(max((len(task.word(row)) for row in task.examples), default=0), 9)
    on = (at for at in range(len(task.examples)) if at not in whole.off)
    without = dict(zip(on, analysis.without if analysis else (), strict=False))
    for at, row in enumerate(task.examples):
        text = " ".join(row[field] for field in task.inputs)
        text, word = fit(text, width - size - _CHANCE_WIDTH - 3) + " ", fit(task.word(row), size)
        if at in whole.off:
            line = [("○ ", "dim"), (text, "dim"), (word, "dim")]
        else:
            line = [("● ", "accent"), (text, ""), (word, "accent")]
        if analysis and (chance := without.get(at)) is not None:
            line.append(_chance(chance, analysis))
        lines.append(line)
    return lines


def _chance(without: float, analysis: PromptAnalysis) -> tuple[str, str]:
    """Shows the answer's chance without a shot, with a warning if it is higher."""
    arrow, role, now = " ", "dim", analysis.p_target
    if abs(without - now) >= _NOTABLE and analysis.differ(without, now):
        arrow, role = ("↑", "warn") if without > now else ("↓", "")
    return f"{percent(without)}{arrow}".rjust(_CHANCE_WIDTH), role


def _analysis_lines(
    task: Task, analysis: PromptAnalysis, fix_key: str, size: tuple[int, int]
) -> list[Line]:
    width, height = size
    names = [token_label(each.piece) for each in analysis.top.candidates]
    name = min(max(map(len, names + ([] if analysis.picks else analysis.labels)), default=0), 12)
    room = max(width - name - 10, 1)  # of every bar in the pane, so that they share a scale
    lines = []
    for each in analysis.warnings[:2]:
        lines += paragraph(f"! {each.message} {fix_key}: {each.remedy}.", width, "warn")
    if analysis.output is not None:
        lines += _written(task, analysis, width)
    elif task.kind == "likelihood":
        told = f"The whole text has a log-probability of {sum(analysis.logprobs):.2f}."
        lines += paragraph(told, width)
    if analysis.picks:
        lines += _option_bars(analysis, width, room)
    elif analysis.labels:
        lines += _label_bars(analysis, name, room)
        if not task.channel:
            mass = percent(sum(map(math.exp, analysis.logprobs)))
            lines += paragraph(f"Of all it could write, labels get {mass}.", width)
    if orders := analysis.orders:
        span = f"{percent(min(orders))} to {percent(max(orders))}"
        if not analysis.differ(min(orders), max(orders)):
            span += ", which is within rounding"
        told = f"In {count(len(orders), 'order')} of the shots, {analysis.target_name} gets {span}."
        lines += paragraph(told, width)
    if analysis.note:
        lines += paragraph(analysis.note, width)
    tops = [
        [("  " + fit(token_label(each.piece), name), ""), *_bar(each.p, room)]
        for each in analysis.top.candidates[: max(height - len(lines) - 2, 1)]
    ]
    return [*lines, [], [("next token", "dim")], *tops]


def _written(task: Task, analysis: PromptAnalysis, width: int) -> list[Line]:
    lines: list[Line] = [[("The model writes", "dim")]]
    for text in (analysis.output or "").strip().split("\n"):
        lines += paragraph(text or "(nothing)", width, "title") if text or len(lines) == 1 else [[]]
    if analysis.cut:
        lines += paragraph("! It was cut short. Raise max_tokens in the sweep.", width, "warn")
    if (score := analysis.score) is not None:
        metric = "exact" if task.metric in (None, "likelihood") else task.metric
        verdict = {0.0: ("✗ wrong", "bad"), 1.0: ("✓ right", "good")}
        lines.append([verdict.get(score, (f"{score:.2f} of 1", "")), (f" by {metric}", "dim")])
    if analysis.target and not analysis.labels:
        told = f"The chance of {analysis.target_name} is {percent(analysis.p_target)}."
        lines += paragraph(told, width)
    return lines


def _label_bars(analysis: PromptAnalysis, size: int, room: int) -> list[Line]:
    groups = {
        "Chance of each label": shares(analysis.logprobs),
        "calibrated for the prompt's bias": analysis.calibrated,
    }
    lines: list[Line] = []
    for title, values in groups.items():
        lines.append([(title, "dim")])
        for at, word in enumerate(analysis.labels):
            line = [_mark(values, at, analysis.gold), (fit(word, size), "")]
            if values:  # the calibrated ones come later
                line += _bar(values[at], room, word == analysis.target)
            lines.append(line)
    return lines


def _option_bars(analysis: PromptAnalysis, width: int, room: int) -> list[Line]:
    values = shares(analysis.logprobs)
    lines: list[Line] = [[("Chance of each option", "dim")]]
    for at, text in enumerate(analysis.labels):
        lines.append([_mark(values, at, analysis.gold), (fit(text, width - 2), "")])
        lines.append(
            [(" " * (width - room - 8), ""), *_bar(values[at], room, text == analysis.target)]
        )
    picks: list[list[Cell]] = []
    for metric, at in analysis.picks.items():
        verdict: Cell = ""
        if analysis.gold is not None:
            verdict = ("right", "good") if at == analysis.gold else ("wrong", "bad")
        picks.append([_PICKS[metric], (metric, "dim"), letter(at), verdict])
    return lines + grid(("", "", "", ""), picks, width)


def _mark(values: Sequence[float], place: int, gold: int | None) -> tuple[str, str]:
    """Marks the likeliest answer as right or wrong, if the right one is known."""
    if gold is None or not values or place != values.index(max(values)):
        return ("  ", "")
    return ("✓ ", "good") if place == gold else ("✗ ", "bad")


def _bar(share: float, room: int, is_target: bool = False) -> Line:
    return [(f" {percent(share):>6} ", ""), (bar(share, room), "accent" if is_target else "bar")]
