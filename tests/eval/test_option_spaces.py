import json
from pathlib import Path

import pytest

import lmtui

ROW = {"goal": "A bucket ", "a": "can hold acid ", "b": "can hold paint", "label": 0}


@pytest.mark.parametrize(
    ("name", "content", "choices", "first"),
    [
        ("d.jsonl", json.dumps(ROW), ["{a}", "{b}"], "can hold acid "),
        ("d.jsonl", json.dumps(ROW | {"all": [ROW["a"], ROW["b"]]}), "all", "can hold acid "),
        (
            "d.csv",
            "goal,a,b,label\nA bucket , can hold acid , paint, 0",
            ["{a}", "{b}"],
            "can hold acid",
        ),
    ],
    ids=["fields", "list", "typed"],
)
def test_a_published_option_keeps_its_spaces_as_in_lm_eval(
    loaded, fake_raw, name, content, choices, first
):
    Path(name).write_text(f"{content}\n{content}\n")
    task = lmtui.Task(example="{goal}: {label}", answer="label", choices=choices, test=name)
    (run,) = loaded(fake_raw, "llama").evaluate(task, shots=0).runs
    assert next(iter(run.items[0].logprobs)) == first and run.prompt == "A bucket:"
