"""lm-eval's own tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.eval.harness.plan import (
    HarnessPlan,
    HarnessResults,
    ShortContextError,
    check_installed,
)
from lmtui.jobs import LoadedModel
from lmtui.util.errors import check_keys
from lmtui.util.progress import Report, ignore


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
    plan: HarnessPlan,
    model: LoadedModel | ModelName,
    report: Report,
    under: Intervention = UNCHANGED,
) -> HarnessResults:
    check_installed()
    from lmtui.eval.harness.running import Harness

    tasks = Harness(plan, report)
    options = model.options if isinstance(model, LoadedModel) else as_options(model).unquantized()

    def run(own: LoadedModel) -> HarnessResults:
        is_remote = own.info.capabilities.is_remote
        trained = 0 if is_remote else own.local.backend.trained_context
        return tasks.run(
            own.runner.with_intervention(under), report, trained, may_cut=bool(options.context)
        )

    if isinstance(model, LoadedModel):
        return run(model)
    context = options.context
    while True:  # only lm-eval's requests tell how long a context they need
        with Model(structs.replace(options, context=context), report) as own:
            try:
                return run(own)
            except ShortContextError as error:
                if error.needed == context:
                    raise
                context = error.needed
