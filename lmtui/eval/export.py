"""An experiment's results as files, with all that a rerun needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lmtui.eval import relocating
from lmtui.eval.comparisons import within
from lmtui.eval.design import Design
from lmtui.eval.results import (
    NORMALIZATION,
    Item,
    Method,
    Results,
    Run,
    methods_of,
    provenance_of,
)
from lmtui.eval.summary import counted, majority_baseline, notes, summarize, warnings
from lmtui.tasks.task import FILE_KEYS
from lmtui.util.files import user_path
from lmtui.util.overwriting import write_result

_HEADER = (
    *("model", "revision", "backend", "precision", "template", "variant", "chat"),
    *("shots", "real_shots", "seed", "order", "shot_rows", "shots_sha256", "test_sha256"),
    *("item", "gold", "predicted", "normalized_predicted", "calibrated_predicted", "output"),
)
_AFTER_PROMPT = (
    "model_title",
    "thinking",
    "cut",
    "adapter",
    "adapter_revision",
    *("score", "batch_predicted", "option_logprobs", "file_index", "format"),
    *("date", "warnings"),
)


def inputs(design: Design) -> list[str | None]:
    """The files that an experiment reads."""
    tasks = (design.task, *design.templates)
    return [getattr(task, key) for task in tasks for key in ("source", *FILE_KEYS)]


def as_document(design: Design, results: Results, method: Method = "raw") -> dict[str, Any]:
    results.tally()
    runs = results.runs
    methods = methods_of(design.task)
    return {
        "design": design,
        "normalization": NORMALIZATION if design.task.kind == "text" else None,
        "majority_baseline": next(map(majority_baseline, counted(runs)), None),
        "summary": {each: summarize(runs, each) for each in methods},
        "comparison_method": method,
        "comparisons": within(runs, method),
        "notes": notes(runs),
        "warnings": warnings(runs, method),
        "provenance": provenance_of(runs),
        "runs": runs,
    }


def save_results(design: Design, results: Results, path: Path) -> None:
    shared = relocating.shared_from(user_path(path).parent)
    design = relocating.design_with(design, shared)
    results = Results(relocating.runs_with(results.runs, shared))
    scores = [f"logprob {label}" for label in design.task.labels]
    header = [*_HEADER, *scores, "prompt", *_AFTER_PROMPT]
    write_result(path, "experiment", as_document(design, results), header, _rows(design, results))


def _rows(design: Design, results: Results) -> Iterator[list[object]]:
    warned = " ".join(warnings(results.runs, "raw"))
    for run in results.runs:
        model, hashes = run.model, run.data_sha256
        for item in run.items:
            places = run.shot_rows if item.shot_rows is None else item.shot_rows
            yield [
                *(model.name, model.revision, model.backend, model.precision),
                *(run.template_title, run.variant, run.chat, run.shots, item.shots),
                *(run.seed, run.order, str(places), hashes["shots"], hashes["test"]),
                *(item.index, item.gold, item.predicted, item.normalized_predicted),
                *(item.calibrated_predicted, item.output),
                *(item.logprobs[run.template.labels[label]] for label in design.task.labels),
                *(run.prompt_of(item), run.model_title, run.thinking, item.cut),
                *(model.adapter or "", model.adapter_revision or ""),
                *(item.value("raw"), item.batch_predicted, _option_logprobs(run, item)),
                *(item.file_index, run.format, run.date, warned),
            ]


def _option_logprobs(run: Run, item: Item) -> str:
    """Labels have a column each, but options differ from row to row."""
    return "" if run.template.labels or not item.logprobs else str([*item.logprobs.values()])
