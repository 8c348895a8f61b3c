"""What the views Results, Search, History and Task vector show."""

from collections.abc import Sequence

from lmtui.eval.results import Method, Run
from lmtui.eval.significance import Difference
from lmtui.eval.summary import grouped, notes, run_titles, score_name, warnings
from lmtui.render import experiments as views
from lmtui.render.display import Contents, Display, Table
from lmtui.render.lines import Line, paragraph
from lmtui.render.task_vectors import task_vector
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.fewshot.searcher import Searching
from lmtui.ui.views import FewShotView

Size = tuple[int, int]


def _results(lab: Lab) -> Contents:
    def build(width: int, height: int) -> Display:
        if not lab.results.runs:
            told = (
                f"Press {lab.app.key_of('run')} to run this task on its test rows, with the "
                f"shots that it has now. {lab.app.key_of('settings')} sets a sweep of other "
                "shots, orders, formats or models."
            )
            return Display(paragraph(told, width))
        tests = lab.comparisons or []
        lines = _result_lines(lab.results.runs, tests, lab.method, (width, height))
        if lab.sweep and not lab.progress:
            told = f"! Unfinished: these figures cover {lab.sweep.progress.amount}."
            lines = paragraph(told, width, "warn") + lines
        return Display(lines)

    title, subtitle = lab.whole.name, ""
    if shown := lab.shown:
        task = shown.design.task
        shots = ", with its own shots" if shown.design.shots is None and task.examples else ""
        title, subtitle = f"{task.name}{shots}: {score_name(task, lab.method)}", shown.id
    done = lab.sweep.done if lab.sweep else None
    key = (done, lab.method, lab.work.is_running, lab.comparisons)
    return Contents(title, subtitle, (id(shown), subtitle), key, build)


def _search(lab: Lab) -> Contents:
    searcher, last = lab.searcher, lab.searcher.last

    def build(width: int, height: int) -> Display:
        if searcher.is_starting:
            return Display(paragraph("Scoring the first prompt…", width))
        if last:
            return Display(_search_lines(last, searcher.is_running, (width, height)))
        told = (
            f"Press {lab.app.key_of('optimize')} to search for better shots, order, label words "
            "and format. The winner is then tested on rows that the search never saw. "
            f"{lab.app.key_of('settings')} sets the budget."
        )
        return Display(paragraph(told, width))

    title = f"A better prompt for {(last.search.task if last else lab.whole).name}"
    key = (len(last.trials) if last else 0, searcher.is_running, searcher.is_starting)
    return Contents(title, "", id(last), key, build)


def _history(lab: Lab) -> Contents:
    entries = lab.history.entries

    def build(width: int, height: int) -> Display:
        if not entries:
            told = (
                f"Every experiment that finishes is kept here. {lab.app.key_of('run')} runs one, "
                f"and {lab.app.key_of('open')} opens results that were exported as JSON."
            )
            return Display(paragraph(told, width))
        return Display(table=Table(views.ENTRY_COLUMNS, views.entry_rows(entries, width)))

    # With another list, a cursor that stayed on its row would be on another experiment.
    return Contents("Every experiment", "", [entry.id for entry in entries], None, build)


def _task_vector(lab: Lab) -> Contents:
    last = lab.task_vectors.last

    def build(width: int, height: int) -> Display:
        if last:
            return Display(task_vector(last, width, height))
        told = (
            f"Press {lab.app.key_of('run')} to take the effect of this task's shots as "
            "one hidden state, and put it into a prompt with no shots. The plot shows in which "
            "layers that does the shots' work."
        )
        return Display(paragraph(told, width))

    if last is None:
        return Contents(lab.whole.name, "", None, None, build)
    facts = [last.model.short_name, "chat prompts" if last.chat else "raw prompts"]
    if lab.context.applied.intervention.summary:
        facts.append("without steering or ablation")
    return Contents(f"{last.task}: accuracy by layer", " · ".join(facts), last.task, last, build)


VIEWS = {
    FewShotView.RESULTS: _results,
    FewShotView.SEARCH: _search,
    FewShotView.HISTORY: _history,
    FewShotView.TASK_VECTOR: _task_vector,
}


def _result_lines(
    runs: Sequence[Run], tests: Sequence[Difference], method: Method, size: Size
) -> list[Line]:
    width, height = size
    table, verdicts = views.accuracy_table(runs, method, width), views.verdicts(tests, width)
    found = warnings(runs, method)
    warned = [line for each in found for line in paragraph(f"! {each}", width, "warn")]
    plot_size = (width, min(max(height - len(table + verdicts + warned) - 6, 5), 15))
    blocks = [table, warned, verdicts]
    if len(grouped(runs)) > 1:
        blocks.insert(0, views.accuracy_plot(runs, method, plot_size))
    blocks += [paragraph(each, width) for each in notes(runs)]
    blocks.append(views.metrics_table(runs, width))
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, plot_size, by_size=True))
    if matrix := views.confusion_table(runs[-1], method, width):
        title = paragraph(f"The last run: {run_titles(runs)[-1]}", width, "title")
        blocks.append(title + matrix if len(runs) > 1 else matrix)
    return _spaced([*blocks, views.provenance_lines(runs, width)])


def _search_lines(searching: Searching, is_running: bool, size: Size) -> list[Line]:
    width, height = size
    if found := searching.found:
        text = views.search_outcome(found, width)
        for each in found.warnings:
            text += paragraph(f"! {each}", width, "warn")
    elif is_running:
        last = searching.trials[-1]
        told = f"Round {last.round}: each prompt that is left is scored on {last.rows} rows."
        text = paragraph(told, width, "")
    else:
        text = paragraph("! The search was stopped before it had a winner.", width, "warn")
    plot_size = (width, min(max(height - len(text) - 3, 5), 15))
    return _spaced([text, views.search_plot(searching.trials, plot_size)])


def _spaced(blocks: Sequence[list[Line]]) -> list[Line]:
    return [line for block in blocks if block for line in [*block, []]][:-1]
