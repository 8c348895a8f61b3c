"""The workbench's two panes and its field, drawn from its state."""

from lmtui.render.lines import Line, fit, paragraph
from lmtui.ui.fewshot.answer_lines import answer_lines
from lmtui.ui.fewshot.task_list import TaskList
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import Sheet


class BenchPanes:
    def __init__(self, bench: Workbench, field: Field) -> None:
        self._bench, self._field, self._key = bench, field, bench.app.key_of
        self.task, self.answer = TaskList("prompt"), Sheet("side")

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        self._follow_line()
        return self.task.chosen

    def draw(self) -> None:
        bench = self._bench
        self._follow_line()
        self._draw_query()
        self.task.entitle(f"Task: {bench.whole.name}", "edited" if bench.bench.is_edited else "")
        if_empty = f"No shots. Press tab, then {self._key('add_shot')}."
        self.task.show(bench.bench.now, bench.analysis, if_empty)
        switches = []
        if bench.benches.chat is False:
            switches.append("raw prompt")
        if bench.benches.thinking is not None:
            switches.append("thinking on" if bench.benches.thinking else "thinking off")
        if applied := bench.context.applied.intervention.summary:
            switches.append(applied)
        self.answer.entitle("Answer", ", ".join(switches))
        self.answer.show(self._answer_lines())

    def _follow_line(self) -> None:
        if self._bench.line is not None:
            self.task.choose(self._bench.line)
            self._bench.line = None

    def _draw_query(self) -> None:
        bench, title = self._bench, "Query"
        if bench.place is not None:
            gold = fit(bench.whole.word(bench.rows[bench.place]), 40).rstrip()
            title = f"Test row {bench.place + 1} of {len(bench.rows):,}, whose answer is: {gold}"
        self._field.hint(title, f"Type {' and '.join(bench.whole.inputs)}")

    def _answer_lines(self) -> list[Line]:
        bench, (width, height) = self._bench, self.answer.size
        lines = paragraph(f"! {bench.problem}", width, "warn") if bench.problem else []
        if bench.analysis:
            size = (width, height - len(lines))
            return lines + answer_lines(bench.whole, bench.analysis, self._key("fix"), size)
        if bench.probing.is_running:
            told = "Reading the prompt…"
        elif bench.query and bench.work.is_running:
            told = "The bars come back when this screen's job has ended."
        else:
            advice = f"Type a query, or press {self._key('step')} for a test row."
            told = f"The model's answer appears here. {advice}"
        return lines + paragraph(told, width)
