import json
from functools import partial
from pathlib import Path

import pytest

from lmtui import LmtuiError
from lmtui.eval.grading import Grader
from lmtui.util import paths

DATA = "text,label\nfine,1\ndull,0\nfun,1\nslow,0\n"
TASK = 'example = "{text} is {label}"\nanswer = "label"\ntest = "../test.csv"\ntrain = "../%s"\n'


@pytest.fixture
def evaluate(cli, fake):
    for name in ("test.csv", "v1.csv", "v2.csv"):
        Path(name).write_text(DATA)
    for folder in ("v1", "v2"):
        Path(folder).mkdir()
        Path(folder, "task.toml").write_text(TASK % f"{folder}.csv" + "[labels]\n0 = 'a'\n1 = 'b'")
    return partial(cli, "eval", "-m", fake, "-b", "llama")


def checkpoints():
    return list(paths.experiments_dir().glob("*.jsonl"))


def test_a_guessed_task_is_shown(evaluate):
    assert "Input: text\nAnswer: label, one of the labels 0, 1" in evaluate("test.csv").err


def test_an_unclear_guess_asks_and_the_flags_answer(evaluate):
    Path("bare.csv").write_text("1,fine,x\n0,dull,y\n1,fun,z\n0,slow,w\n")
    assert "--columns" in evaluate("bare.csv").err
    assert "--answer" in evaluate("bare.csv", "--columns", "a,b,c").err
    result = evaluate("bare.csv", "--columns", "a,b,c", "--answer", "a", "--json")
    assert [item["gold"] for item in result.json["runs"][0]["items"]] == [*"1010"]


def test_it_runs_unquantized_unless_a_flag_asks(evaluate):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().write_text('quant = "Q8_0"')
    assert evaluate("test.csv").out.startswith("fake · llama.cpp F16\n")
    assert evaluate("test.csv", "--quant", "Q8_0").out.startswith("fake · llama.cpp Q8_0\n")


def test_task_files_of_one_name_get_a_row_each(evaluate):
    Path("v2/task.toml").write_text(Path("v2/task.toml").read_text().replace(" is ", " was "))
    lines = evaluate("v1/task.toml", "--vs-template", "v2/task.toml").out.splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["v1/task", "v2/task"]


def test_it_says_how_a_reasoning_model_was_scored(evaluate):
    assert "fake has thinking switched off" in evaluate("test.csv").err
    assert evaluate("test.csv", "--thinking", "--json").json["runs"][0]["thinking"] == "on"


@pytest.mark.parametrize("name", ["test.csv", "v1.csv", "v2.csv", "v1/task.toml", "v2/task.toml"])
def test_it_never_writes_over_what_it_reads(evaluate, name):
    before = Path(name).read_text()
    result = evaluate("v1/task.toml", "--vs-template", "v2/task.toml", "-o", name)
    assert result.status and "also an input" in result.err and Path(name).read_text() == before


def test_it_never_writes_into_its_model(evaluate, fake):
    before = (fake / "config.json").read_text()
    assert evaluate("test.csv", "-o", fake / "config.json").status
    assert (fake / "config.json").read_text() == before


def test_an_earlier_result_is_replaced(evaluate):
    for limit in (1, 2):
        assert not evaluate("test.csv", "--limit", limit, "-o", "out.json").status
    assert json.loads(Path("out.json").read_text())["runs"][0]["total"] == 2


def test_a_result_outlives_a_failed_save(evaluate, monkeypatch):
    def full_disk(path, text):
        raise LmtuiError(f"Could not write {path}: No space left on device.")

    with monkeypatch.context() as patch:
        patch.setattr("lmtui.util.storage.write_bytes", full_disk)
        failed = evaluate("test.csv", "-o", "out.json")
    assert failed.status and "50.0%" in failed.out and "The scores are kept" in failed.err
    monkeypatch.delattr(Grader, "grade")  # so that nothing can be scored again
    assert evaluate("test.csv", "-o", "other.json").out == failed.out
    assert Path("other.json").exists() and not checkpoints()
