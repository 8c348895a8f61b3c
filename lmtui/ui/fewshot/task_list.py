"""The workbench's task as a list: its parts, and then its shots."""

from textual import events
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from lmtui.eval.prompt_analysis import PromptAnalysis
from lmtui.render.lines import Line, fit
from lmtui.tasks.choices import choice_fields
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import WholeTask
from lmtui.text.figures import count, percent
from lmtui.ui.widgets.pane import app_of, literal, text_of

_TITLE_WIDTH = 9
_CHANCE_WIDTH = 8
_NOTABLE = 0.01
"""A smaller change in the answer's chance gets no arrow, nor does one within rounding."""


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
        """Among the parts and the shots: the headings between them do not count."""
        if self._wanted is None and self.highlighted in self._places:
            return self._places.index(self.highlighted)
        return self._wanted or 0

    def choose(self, line: int) -> None:
        """It holds from now, though the list may not have that line until it is next drawn."""
        self._wanted = max(line, 0)
        app_of(self).changed()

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
        """Unlike Textual's own, these keys stop at the ends."""
        page, last = max(self.size.height - 2, 1), len(self._places) - 1
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -last, "end": last}
        if event.key in steps:
            event.stop()
            self.choose(min(self.chosen + steps[event.key], last))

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
    room = width - _TITLE_WIDTH
    return [
        [(name.ljust(_TITLE_WIDTH), "dim"), (fit(value or "none", room), "" if value else "dim")]
        for name, value in parts.items()
    ]


def _heading(whole: WholeTask, analysis: PromptAnalysis | None, width: int) -> list[Line]:
    """It has three lines with or without figures, so that the shots hold still."""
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
    """A shot without which the answer is likelier is the one to look at."""
    arrow, role, now = " ", "dim", analysis.p_target
    if abs(without - now) >= _NOTABLE and analysis.differ(without, now):
        arrow, role = ("↑", "warn") if without > now else ("↓", "")
    return f"{percent(without)}{arrow}".rjust(_CHANCE_WIDTH), role
