"""Browsing an experiment's items, and opening one in Write."""

from lmtui.errors import LmtuiError
from lmtui.fewshot.results import Item, Run
from lmtui.fewshot.summary import flips, mistakes, run_titles
from lmtui.ui.actions import Tab
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.shared import Choice, Menu
from lmtui.views.lines import fit

_THINKING = {"on": True, "off": False, "skipped": False}
"""The switch that gives Write the prompt that a run had."""


class Items:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    async def mistakes(self) -> None:
        run = await self._pick_run("The mistakes of which run?")
        found = [(item, item.gold) for item in mistakes(run, self._lab.method)]
        await self._open_item("Mistakes: gold, said", run, found)

    async def flips(self) -> None:
        first = await self._pick_run("From which run?")
        second = await self._pick_run("To which run?")
        method = self._lab.method
        found = [(after, before.answer(method)) for before, after in flips(first, second, method)]
        await self._open_item("Flips: before, after", second, found)

    async def _pick_run(self, title: str) -> Run:
        if not (runs := self._lab.results.runs):
            raise LmtuiError(f"No experiment has run. Press {self._lab.front.key_of('run')}.")
        if len(runs) == 1:
            return runs[0]
        choices = [
            Choice([(f"{run.score(self._lab.method):6.1%}  ", "accent"), (name, "")], run)
            for run, name in zip(runs, run_titles(runs), strict=True)
        ]
        picked: Run = (await self._lab.front.pick(Menu(title, choices)))[0]
        return picked

    async def _open_item(self, title: str, run: Run, found: list[tuple[Item, str]]) -> None:
        """Each item comes with the answer to show beside its own."""
        if not found:
            raise LmtuiError("There are none.")
        lab, choices = self._lab, []
        for item, other in found:
            verdict = (
                fit(item.answer(lab.method), 11),
                "good" if item.is_right(lab.method) else "bad",
            )
            line = [(fit(other, 11), "dim"), verdict, (_query(run, item), "")]
            choices.append(Choice(line, item))
        item, _ = await lab.front.pick(Menu(f"{title}. Enter opens it in Write", choices))
        writer = await lab.front.go_to(Tab.WRITE)
        chat = None if run.chat else False  # Write's model may have no chat template
        writer.open_item(
            run.task_for(item), _query(run, item), chat, _THINKING.get(run.thinking or "")
        )


def _query(run: Run, item: Item) -> str:
    return "\n".join(item.row[field] for field in run.template.inputs)
