"""An experiment's runs and items: browsing them, and opening one in Write or on the workbench."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct, structs

from lmtui.decoding.settings import Settings
from lmtui.eval import comparisons
from lmtui.eval.design import Design
from lmtui.eval.results import Item, Method, Results, Run, methods_of
from lmtui.eval.store import options_of
from lmtui.eval.summary import flips, mistakes, run_titles, warnings_of_sides
from lmtui.render import experiments as views
from lmtui.render.lines import fit
from lmtui.tasks.task import FILE_KEYS, Task
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.messages import OpenItem
from lmtui.util.errors import LmtuiError

_THINKING = {"on": True, "off": False, "skipped": False}
"""The switch that gives Write the prompt that a run had."""
_MODEL_FACTS = ("revision", "short_name", "engine")


class OpenExperiment(Struct, frozen=True):
    """The experiment in the Results view."""

    design: Design
    results: Results
    id: str = ""


class WorkbenchPrompt(NamedTuple):
    """A prompt for the workbench to take."""

    task: Task
    chat: bool | None
    thinking: bool | None
    title: str


async def show_paired_tests(
    context: AppContext, names: tuple[str, str], first: list[Run], second: list[Run], method: Method
) -> None:
    """Tests two sets of runs against each other, and shows the verdicts in a dialog."""
    if any(method not in methods_of(runs[0].template) for runs in (first, second)):
        method = "raw"
    tests = await asyncio.to_thread(comparisons.between, names, first, second, method)
    warned = warnings_of_sides(names, first, second, method)
    page = partial(views.comparison_page, tests, [*first, *second], warned)
    context.app.show(f"Paired tests, {method}", page)


class RunBrowser:
    def __init__(self, context: AppContext, experiment: OpenExperiment, method: Method) -> None:
        self._context, self._method = context, method
        self._design, self._runs = experiment.design, experiment.results.runs

    async def mistakes(self) -> None:
        run = await self._pick_run("The mistakes of which run?")
        found = [(item, item.gold) for item in mistakes(run, self._method)]
        await self._open_item("Mistakes: gold, said", run, found)

    async def flips(self) -> None:
        first, second = await self._pick_two()
        method = self._method
        found = [(after, before.answer(method)) for before, after in flips(first, second, method)]
        await self._open_item("Flips: before, after", second, found)

    async def compare(self) -> None:
        first, second = await self._pick_two()
        runs = self._runs
        titles = dict(zip(map(id, runs), run_titles(runs), strict=True))
        names = (f"[{titles[id(first)]}]", f"[{titles[id(second)]}]")
        await show_paired_tests(self._context, names, [first], [second], self._method)

    async def pick_prompt(self) -> WorkbenchPrompt:
        design = self._design
        run = await self._pick_run("Open which run on the workbench?")
        if run.retrieve and run.items:
            task, what = run.task_for(run.items[0]), "That run's prompt for its first row"
        else:
            task = run.template.with_examples([run.examples[place] for place in run.shot_rows])
            what = "That run's prompt"
        wording = (design.task, *design.templates)[run.wording]
        owner = wording if wording.test else design.task
        data = {key: getattr(owner, key) for key in (*FILE_KEYS, "columns", "source")}
        return WorkbenchPrompt(structs.replace(task, **data), design.chat, design.thinking, what)

    async def _pick_two(self) -> tuple[Run, Run]:
        if len(self._runs) < 2:
            raise LmtuiError("This experiment has one run. The history compares it with another's.")
        first = await self._pick_run("From which run?")
        return first, await self._pick_run("To which run?", but=first)

    async def _pick_run(self, title: str, but: Run | None = None) -> Run:
        runs = self._runs
        choices = [
            Choice([(f"{run.score(self._method):6.1%}  ", "accent"), (name, "")], run)
            for run, name in zip(runs, run_titles(runs), strict=True)
            if run is not but
        ]
        if len(runs) == 1:
            return runs[0]
        picked: Run = (await self._context.app.pick(Menu(title, choices)))[0]
        return picked

    async def _open_item(self, title: str, run: Run, found: list[tuple[Item, str]]) -> None:
        """Lists items, each beside another answer, and opens the chosen one in Write."""
        if not found:
            raise LmtuiError("There are none.")
        choices = []
        for item, other in found:
            verdict = (
                fit(item.answer(self._method), 11),
                "good" if item.is_right(self._method) else "bad",
            )
            line = [(fit(other, 11), "dim"), verdict, (_query(run, item), "")]
            choices.append(Choice(line, item))
        item, _ = await self._context.app.pick(Menu(f"{title}. Enter opens it in Write", choices))
        run.template.check_direct("Write")
        await self._offer_model(run)
        room = run.max_tokens
        if run.thinking == "on":
            room += self._design.thinking_tokens
        chat = None if run.chat else False  # Write's model may have no chat template
        thinking, settings = (
            _THINKING.get(run.thinking or ""),
            Settings(temperature=0.0, max_tokens=room),
        )
        await self._context.app.send(OpenItem(*_for_write(run, item), chat, thinking, settings))

    async def _offer_model(self, run: Run) -> None:
        engine, wanted = self._context.engine, run.model
        loaded = await engine.ready()
        if all(getattr(loaded, each) == getattr(wanted, each) for each in _MODEL_FACTS):
            return
        ways = {f"Load {wanted.short_name} ({wanted.engine})": True, "Keep the loaded model": False}
        if await self._context.choose("That run was on another model", ways):
            await engine.switch(options_of(wanted))


def _query(run: Run, item: Item) -> str:
    return "\n".join(item.row[field] for field in run.template.inputs)


def _for_write(run: Run, item: Item) -> tuple[Task, str]:
    """Returns the template and the text that give Write the item's very prompt."""
    task, text = run.task_for(item), _query(run, item)
    with suppress(LmtuiError):
        if task.query(task.row_from(text)) == task.query(item.row):
            return task, text
    # Write takes a line for each field. Fields with line ends of their own become one.
    shots = []
    for row in task.examples:
        query = task.query(row)
        answer = task.response(row) if run.chat else task.shot(row)[len(query + task.gap) :]
        shots.append({"query": query, "answer": answer})
    whole = Task(
        name=task.name,
        instruction=task.instruction,
        example=f"{{query}}{task.gap}{{answer}}",
        answer="answer",
        separator=task.separator,
        examples=shots,
    )
    return whole, task.query(item.row)
