"""lm-eval's own tasks."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.errors import check_keys
from lmtui.fewshot.harness.plan import HarnessPlan, HarnessResults, check_installed
from lmtui.progress import Report, ignore


def harness(
    tasks: Sequence[str | Path] | str | Path,
    model: Model | ModelName,
    *,
    report: Report = ignore,
    **options: Any,
) -> HarnessResults:
    """Run tasks of lm-evaluation-harness. The keywords are the fields of `HarnessPlan`."""
    check_keys("The harness", options, HarnessPlan.__struct_fields__[1:], "argument")
    fields: dict[str, Any] = {"tasks": tasks, **options}
    return run_harness(HarnessPlan(**fields), model, report)


def run_harness(
    plan: HarnessPlan, model: Model | ModelName, report: Report, under: Intervention = UNCHANGED
) -> HarnessResults:
    check_installed()
    from lmtui.fewshot.harness.running import Harness

    tasks = Harness(plan, report)
    with (
        nullcontext(model) if isinstance(model, Model) else Model(as_options(model), report) as own
    ):
        return tasks.run(own.runner.under(under), report)
