"""Browsing an experiment's items, and opening one in Write."""

from lmtui.errors import LmtuiError
from lmtui.fewshot.results import Item, Run
from lmtui.fewshot.summary import flips, mistakes
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.shared import Choice, Menu
from lmtui.views.lines import fit


class Items:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    async def mistakes(self) -> None:
        run = await self._pick_run("The mistakes of which run?")
        await self._open_item(
            "Mistakes: gold, said", [(run, i, i.gold) for i in mistakes(run, self._lab.method)]
        )

    async def flips(self) -> None:
        first, second = (
            await self._pick_run("From which run?"),
            await self._pick_run("To which run?"),
        )
        pairs = flips(first, second, self._lab.method)
        await self._open_item(
            "Flips: before, after", [(second, b, a.answer(self._lab.method)) for a, b in pairs]
        )

    async def _pick_run(self, title: str) -> Run:
        if not (runs := self._lab.results.runs):
            raise LmtuiError("No experiment has run. Press ^r.")
        names = {
            f"{n}. {r.score(self._lab.method):6.1%}  {r.shots}-shot, seed {r.seed}, "
            f"order {r.order}, {r.variant}, {r.template.name}, {r.model.short_name}": r
            for n, r in enumerate(runs, 1)
        }
        run: Run = runs[0] if len(runs) == 1 else await self._lab.shared.choose(title, names)
        return run

    async def _open_item(self, title: str, found: list[tuple[Run, Item, str]]) -> None:
        if not found:
            raise LmtuiError("There are none.")
        method, choices = self._lab.method, []
        for run, item, other in found:
            said = item.answer(method)
            verdict = (fit(said, 11), "good" if said == item.gold else "bad")
            line = [(fit(other, 11), "dim"), verdict, (_query(run, item), "")]
            choices.append(Choice(line, (run, item)))
        (run, item), _ = await self._lab.front.pick(
            Menu(f"{title}. Enter opens it in Write", choices)
        )
        writer = await self._lab.front.go_to("write")
        writer.open_item(run.task_for(item), _query(run, item), run.chat and None)


def _query(run: Run, item: Item) -> str:
    return "\n".join(item.row[field] for field in run.template.inputs)
