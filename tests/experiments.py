"""A small task, and made-up runs of it, for the tests of experiments."""

import json
from pathlib import Path

from lmtui import Task
from lmtui.eval.results import Item, Run
from lmtui.models.options import ModelInfo

ROWS = [
    {"text": text, "label": str(at % 2)}
    for at, text in enumerate(["dull", "=a joy", "awful", "superb", "weak", "fine"])
]
SHOTS = [{"text": "boring", "label": "0"}, {"text": "lovely", "label": "1"}]


def reviews(rows=ROWS, **changes):
    """Its data file is written to the test's own folder."""
    (path := Path("rows.json").resolve()).write_text(json.dumps(rows))
    fields = {
        "example": "Review: {text}\nIt is {label}",
        "answer": "label",
        "labels": {"0": "very bad", "1": "very good"},
        "examples": SHOTS,
        "test": str(path),
    }
    return Task(**fields | changes)


def model_info(name="owner/model", **changes):
    fields = {"revision": name, "backend": "llama", "device": "cpu", "precision": "Q8_0"}
    return ModelInfo(name=name, context=99, has_chat_template=False, **fields | changes)


def run_of(right, model=None, template=None, **changes):
    """A finished run whose items are right or wrong, as `right` says."""
    items = [
        Item(
            index=at,
            row=ROWS[0],
            gold="very bad",
            predicted="very bad" if is_right else "very good",
            logprobs={"very bad": -1.0, "very good": -1.0},
            shots=changes.get("shots", 0),
            prompt_tokens=1,
            prompt_keep=0,
            prompt_rest="",
        )
        for at, is_right in enumerate(right)
    ]
    fields = {"number": 0, "variant": "gold", "shots": 0, "seed": 0, "order": 0, "chat": False}
    return Run(
        model=model or model_info(),
        template=template or reviews(),
        shot_rows=[],
        examples={},
        prompt=repr(changes),
        data_sha256={"test": "", "shots": ""},
        total=len(items),
        items=items,
        **fields | changes,
    )
