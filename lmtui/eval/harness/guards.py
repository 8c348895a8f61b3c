"""What a task may do while lm-eval loads and runs it.

lm-eval treats a task file as a program. Its own tasks are a part of it, and any other is a
stranger's. It has no switches for this, so these take the place of its functions for a while.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import datasets
import lm_eval.tasks
import regex
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment
from lm_eval import utils
from lm_eval.api import metrics, registry, task
from lm_eval.filters import extraction
from lm_eval.tasks import _factory, _yaml_loader

from lmtui.eval.harness.plan import HarnessPlan
from lmtui.eval.metrics import PATTERN_SECONDS
from lmtui.util.errors import LmtuiError, shortened

_OWN_TASKS = Path(lm_eval.tasks.__file__).resolve().parent
_import_function, _load_dataset = _yaml_loader._import_func_in_yml, datasets.load_dataset


@contextmanager
def guarded(plan: HarnessPlan) -> Iterator[None]:
    """Lets tasks run only the code that the plan allows, and no pattern run for ever."""
    is_foreign = bool(plan.files or plan.include_path)
    replaced: list[tuple[object, str, object]] = []
    if not plan.run_generated_code:
        replaced.append((_factory, "load_yaml", _load_safe_task))
    if is_foreign:
        replaced += [(module, "re", _Timed(regex)) for module in (extraction, metrics, utils)]
    if is_foreign and not plan.run_task_code:
        replaced += [
            (_yaml_loader, "_import_func_in_yml", _import_own_function),
            (utils, "env", _sandbox()),
            (task, "get_metric", _own_metric),
            (datasets, "load_dataset", _load_plain_data),
        ]
    with ExitStack() as stack:
        for owner, name, replacement in replaced:
            stack.enter_context(patch.object(owner, name, replacement))
        if plan.run_generated_code:  # HumanEval's metric asks for it too
            stack.enter_context(patch.dict(os.environ, HF_ALLOW_CODE_EVAL="1"))
        try:
            yield
        except SecurityError:
            raise _refusal("has a template that reaches into Python") from None


def generated_code_refusal(name: str) -> LmtuiError:
    return LmtuiError(
        f"The task {name} runs the code that the model writes, on this machine. To allow that, "
        "add --run-generated-code."
    )


def _refusal(deed: str) -> LmtuiError:
    return LmtuiError(
        f"A task file {deed}, which can do anything on this machine. If you trust the file, run "
        "`lmtui harness` with --run-task-code."
    )


def _load_safe_task(path: Path, **options: Any) -> Any:
    """Loads a task file, unless it runs generated code.

    It looks before any function is imported, since HumanEval's run code as they load.
    """
    config = _yaml_loader.load_yaml(path, resolve_func=False)
    if config.get("unsafe_code"):
        raise generated_code_refusal(config.get("task") or path.name)
    return _yaml_loader.load_yaml(path, **options)


def _import_own_function(name: str, folder: Path) -> Any:
    if not folder.resolve().is_relative_to(_OWN_TASKS):
        raise _refusal(f"in {folder} calls the Python function {shortened(name)}")
    return _import_function(name, folder)


def _own_metric(name: str, hf_evaluate_metric: bool = False) -> Any:
    if hf_evaluate_metric or name not in registry.metric_registry:
        raise _refusal(f"takes the metric '{shortened(name)}' from a script outside lm-eval")
    return registry.get_metric(name)


def _load_plain_data(path: str, **options: Any) -> Any:
    if path == "pandas" or options.get("trust_remote_code"):
        raise _refusal("reads its data from a pickle or with a script")
    return _load_dataset(path, **options)


def _sandbox() -> SandboxedEnvironment:
    own = utils.env
    sandbox = SandboxedEnvironment(
        undefined=own.undefined, keep_trailing_newline=own.keep_trailing_newline
    )
    sandbox.filters.update(own.filters)
    return sandbox


class _Timed:
    """The `regex` module or one of its patterns, with a limit on the time of each search."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._source, name)
        if name == "compile":
            return lambda *arguments, **options: _Timed(found(*arguments, **options))
        return _in_time(found) if name in ("findall", "match", "search", "sub") else found


def _in_time(search: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any, **options: Any) -> Any:
        try:
            return search(*arguments, **options, timeout=PATTERN_SECONDS)
        except TimeoutError:
            raise LmtuiError(
                f"A pattern of the task took over {PATTERN_SECONDS:g} s on one text. It can match "
                "in too many ways, as a repeat inside a repeat does. Simplify it."
            ) from None

    return timed
