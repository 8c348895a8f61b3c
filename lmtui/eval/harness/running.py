"""Loading lm-eval's tasks, and running them."""

import difflib
import io
import json
import logging
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from time import perf_counter
from typing import Any

import lm_eval
import numpy as np
from lm_eval.api.samplers import FirstNSampler
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager
from lm_eval.utils import handle_non_serializable
from msgspec import structs

from lmtui.decoding.runner import Runner
from lmtui.eval.harness.guards import generated_code_refusal, guarded
from lmtui.eval.harness.model import HarnessModel
from lmtui.eval.harness.plan import HarnessPlan, HarnessResults, HarnessScore
from lmtui.result import Provenance, measure, sha256
from lmtui.tasks.building import use_chat
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError, showing_warnings, warn
from lmtui.util.files import read_text
from lmtui.util.progress import Progress, Report


class Harness:
    """Holds lm-eval's loaded tasks and their data, and runs them on a model."""

    def __init__(self, plan: HarnessPlan, report: Report) -> None:
        self._plan = plan
        self._warnings: list[str] = []
        report(Progress("Loading lm-eval's tasks"))
        # The index of lm-eval's own tasks takes seconds to build, and a task file needs none.
        texts = [read_text(file, megabytes=5) for file in plan.files]
        has_group = any(re.search("^group:", text, re.MULTILINE) for text in texts)
        with _quietly("load the tasks"), guarded(plan):
            manager = TaskManager(
                include_path=plan.include_path,
                include_defaults=has_group or len(texts) < len(plan.tasks),
            )
            self._check_names(manager.all_tasks)
            self._loaded = manager.load(list(plan.tasks))
            for name, task in self._loaded["tasks"].items():
                self._configure(name, task)

    def run(self, runner: Runner, report: Report, trained: int, may_cut: bool) -> HarnessResults:
        """Runs the tasks. `trained` is the model's own context, or 0 if that is not known.

        Unless it `may_cut` them, prompts that only the runner's context is too short for raise
        `ShortContextError`.
        """
        data = {name: sha256(list(task.eval_docs)) for name, task in self._loaded["tasks"].items()}
        provenance = Provenance.of(runner.info, data=data, seeds=[self._plan.seed])
        versions = provenance.versions | {"lm-eval": lm_eval.__version__}
        return measure(
            partial(self._run, runner, report, trained, may_cut),
            structs.replace(provenance, versions=versions),
        )

    def _run(self, runner: Runner, report: Report, trained: int, may_cut: bool) -> HarnessResults:
        plan, started = self._plan, perf_counter()
        for task in self._loaded["tasks"].values():
            task.set_fewshot_seed(plan.seed)
        chat = use_chat(runner.tokenizer, plan.chat)
        random.seed(0)  # as lm-eval's own command does, for the tasks that shuffle their options
        np.random.seed(1234)
        with _quietly("run the tasks", report) as unmuted, guarded(plan):
            model = HarnessModel(runner, unmuted, chat, plan.seed, 0 if may_cut else trained)
            found = evaluate(
                model,
                self._loaded,
                limit=plan.limit,
                log_samples=plan.keep_samples,
                system_instruction=plan.system or None,
                apply_chat_template=chat,
                fewshot_as_multiturn=chat,
                confirm_run_unsafe_code=plan.run_generated_code,
            )
        plain = {key: found.get(key, {}) for key in ("results", "samples")}
        plain = json.loads(json.dumps(plain, default=handle_non_serializable))
        return HarnessResults(
            plan=plan,
            model=runner.info,
            lm_eval_version=lm_eval.__version__,
            scores=list(_scores(found)),
            warnings=[*self._warnings, *_warnings(model, trained)],
            seconds=perf_counter() - started,
            **plain,
        )

    def _check_names(self, known: list[str]) -> None:
        for name in self._plan.tasks:
            if name not in known and name not in map(str, self._plan.files):
                nearest = ", ".join(difflib.get_close_matches(name[:100], known))
                advice = f"The nearest: {nearest}." if nearest else "`lm-eval ls tasks` lists them."
                raise LmtuiError(f"lm-eval has no task '{name}'. {advice}")

    def _configure(self, name: str, task: Any) -> None:
        plan, own = self._plan, task.get_config("num_fewshot")
        if getattr(task, "UNSAFE_CODE", False) and not plan.run_generated_code:
            raise generated_code_refusal(name)
        if own == 0 and plan.shots:
            self._warnings.append(f"The task {name} is fixed at 0 shots, and was run with none.")
        shots = own if own == 0 or plan.shots is None else plan.shots
        task.set_config("num_fewshot", shots or 0)
        if plan.fixed_shots and shots:
            task.sampler = FirstNSampler(task.sampler.fewshot_docs())
        if plan.max_tokens and task.get_config("output_type") == "generate_until":
            task.set_config("generation_kwargs", {"max_gen_toks": plan.max_tokens}, update=True)


def _scores(found: dict[str, Any]) -> Iterator[HarnessScore]:
    """Yields each score.

    lm-eval names a figure "metric,filter", and its standard error "metric_stderr,filter".
    """
    for task, figures in found["results"].items():
        for key, value in figures.items():
            metric, comma, used = key.partition(",")
            if comma and not metric.endswith("_stderr") and isinstance(value, int | float):
                error = figures.get(f"{metric}_stderr,{used}")
                yield HarnessScore(
                    task=task,
                    metric=metric,
                    filter=used,
                    value=float(value),
                    stderr=float(error) if isinstance(error, float) else None,
                    shots=found["n-shot"].get(task),
                    rows=found["n-samples"].get(task, {}).get("effective"),
                )


def _warnings(model: HarnessModel, trained: int) -> Iterator[str]:
    if model.skipped_thinking:
        yield (
            "Thinking was switched off, so that each answer is scored where it goes. lm-eval "
            "leaves it as the chat template has it."
        )
    if model.truncated:
        told = (
            f"{count(model.truncated, 'prompt')} did not fit in the context of "
            f"{model.max_length:,} tokens, and lost the start"
        )
        if trained > model.max_length:
            yield f"{told}. lm-eval would read the model's {trained:,}: raise --context."
        else:
            yield f"{told}, as in lm-eval." if trained else f"{told}."
    if model.cut:
        yield f"{count(model.cut, 'answer')} reached the limit on tokens. Raise --max-tokens."


@contextmanager
def _quietly(work: str, report: Report | None = None) -> Iterator[Report]:
    """Mutes lm-eval, and words its errors.

    lm-eval prints, logs and draws bars of its own. It yields a `report` that is still seen.
    """
    streams, logger = (sys.stdout, sys.stderr), logging.getLogger("lm_eval")
    level = logger.level
    held: list[str] = []  # our own warnings, which would be muted with the rest

    def unmuted(progress: Progress) -> None:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            if report:
                report(progress)

    logger.setLevel(logging.ERROR)
    try:
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            showing_warnings(held.append),
        ):
            yield unmuted
    except LmtuiError:
        raise
    except Exception as error:  # a task is a template, data and code, and may fail in any way
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise LmtuiError(f"lm-eval could not {work}: {type(error).__name__}: {cause}.") from error
    finally:
        logger.setLevel(level)
    for message in held:
        warn(message)
