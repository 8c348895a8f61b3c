"""An experiment's results as files, with all that a rerun needs."""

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
from lmtui.eval.summary import counted, majority_baseline, notes, score_title, summarize, warnings
from lmtui.tasks.task import FILE_KEYS
from lmtui.util.files import user_path
from lmtui.util.overwriting import write_result


def inputs(design: Design) -> list[str | None]:
    """Returns the files that an experiment reads."""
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
    document = as_document(design, results)
    warned = " ".join(document["warnings"])
    items = [(run, item) for run in results.runs for item in run.items]
    header = list(_columns(*items[0], design, warned)) if items else []
    rows = (list(_columns(run, item, design, warned).values()) for run, item in items)
    write_result(path, "experiment", document, header, rows)


def _columns(run: Run, item: Item, design: Design, warned: str) -> dict[str, object]:
    """Returns an item's line of the CSV: its condition, its outcome, its texts, and the record."""
    model, words = run.model, run.template.labels
    return {
        "model_title": run.model_title,
        "template": run.template_title,
        "variant": run.variant,
        "shots": run.shots,
        "seed": run.seed,
        "order": run.order,
        "format": run.format,
        "item": item.index,
        "file_index": item.file_index,
        "score": item.value("raw"),
        "gold": item.gold,
        "predicted": item.predicted,
        "normalized_predicted": item.normalized_predicted,
        "calibrated_predicted": item.calibrated_predicted,
        "batch_predicted": item.batch_predicted,
        **{f"logprob {label}": item.logprobs[words[label]] for label in design.task.labels},
        "option_logprobs": _option_logprobs(run, item),
        "output": item.output,
        "cut": item.cut,
        "prompt": run.prompt_of(item),
        "real_shots": item.shots,
        "shot_rows": str(run.shot_rows if item.shot_rows is None else item.shot_rows),
        "chat": run.chat,
        "thinking": run.thinking,
        "model": model.name,
        "revision": model.revision,
        "adapter": model.adapter or "",
        "adapter_revision": model.adapter_revision or "",
        "backend": model.backend,
        "precision": model.precision,
        "shots_sha256": run.data_sha256["shots"],
        "test_sha256": run.data_sha256["test"],
        "date": run.date,
        "warnings": warned,
        "selection": run.selection,
        "retrieve": run.retrieve,
        "metric": score_title(run, "raw"),
    }


def _option_logprobs(run: Run, item: Item) -> str:
    """Spells an item's log-probabilities for one cell.

    Labels have a column each, but options differ from row to row.
    """
    return "" if run.template.labels or not item.logprobs else str([*item.logprobs.values()])
