"""Running lm-eval's own tasks on the loaded model."""

from functools import partial
from typing import TYPE_CHECKING

from lmtui.eval.harness.plan import HarnessPlan, HarnessResults, check_installed
from lmtui.eval.jobs import RunHarness
from lmtui.render.harness import harness_table
from lmtui.render.lines import Line, paragraph

if TYPE_CHECKING:
    from lmtui.ui.fewshot.workbench import Workbench

_MOST_ROWS = 1_000_000


async def run_harness(bench: "Workbench", names: str = "") -> None:
    check_installed()
    hint = "Names such as piqa, or YAML files, between commas. Each has its own number of shots."
    names = names or await bench.app.ask("lm-eval's tasks", "", hint)
    tasks = HarnessPlan(tasks=(names,)).tasks
    limit = await bench.context.ask_number("The first how many rows of each?", 200, _MOST_ROWS)
    if bench.work.is_running:
        await bench.context.confirm("A job is running on this screen", "Stop it, and run the tasks")
    bench.start(partial(_run, bench, HarnessPlan(tasks=tasks, limit=limit)), bench.view)


async def _run(bench: "Workbench", plan: HarnessPlan) -> None:
    async for results in bench.engine.run(
        RunHarness(plan, intervention=bench.context.applied.intervention)
    ):
        bench.app.show(f"lm-eval on {results.model.short_name}", partial(_lines, results))


def _lines(results: HarnessResults, width: int) -> list[Line]:
    warnings = [paragraph(f"! {each}", width, "warn") for each in results.warnings]
    return [*harness_table(results, width), *(line for each in warnings for line in each)]
