"""A tuned folder can be shared, and still finds the very base that it came from."""

import json
import shutil
from pathlib import Path

import pytest

import lmtui
from lmtui import LmtuiError, Plan, Preference, load_task

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]


def task():
    Path("rows.csv").write_text("q,a\n" + "".join(f"{n},secret\n" for n in range(5)))
    Path("task.toml").write_text('example = "secret {q}={a}"\nanswer = "a"\ntrain = "rows.csv"\n')
    return load_task("task.toml")


SOURCES = {
    "text": lambda: {"text": "My secret. " * 20},
    "pairs": lambda: {"preferences": [Preference(f"secret {n}", "secret", "no") for n in range(3)]},
    "task": lambda: {"task": task(), "shots": 1},
}


def tune(tiny_causal, kind="text"):
    base = Path(shutil.copytree(tiny_causal, "private/base")).resolve()
    plan = Plan(output=str(Path("out").resolve()), steps=1, batch=1, **SOURCES[kind]())
    lmtui.tune(base, plan)
    return base


def gains():
    return lmtui.gains("a", "./out", max_tokens=1)


@pytest.mark.parametrize("kind", SOURCES)
def test_the_folder_holds_no_training_text_and_no_path(kind, tiny_causal, tmp_path):
    tune(tiny_causal, kind)
    files = b"".join(each.read_bytes() for each in Path("out").iterdir())
    assert [text for text in ("secret", "private", str(tmp_path)) if text.encode() in files] == []


def test_gains_follow_the_bases_contents(tiny_causal):
    base = tune(tiny_causal)
    weights = base / "model.safetensors"
    weights.touch()
    assert [each.short_name for each in gains().provenance.models] == ["base", "out"]
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\1")
    with pytest.raises(LmtuiError, match="has changed since"):
        gains()
    shutil.rmtree(base)
    with pytest.raises(LmtuiError, match="'base', which is not here"):
        gains()
    shutil.copytree(tiny_causal, "base")  # as someone else would lay the two out
    assert gains().base_model == "base"


def test_the_base_of_a_released_folder_is_checked_too(tiny_causal):
    base = tune(tiny_causal)
    record = json.loads(Path("out/tuning.json").read_text())
    released = {"model": "./base", "revision": record["revision"], "folder": str(base)}
    Path("out/tuning.json").write_text(json.dumps(released))
    assert gains().base_model == "base"
    (base / "model.safetensors").touch()
    with pytest.raises(LmtuiError, match="has changed since"):
        gains()
