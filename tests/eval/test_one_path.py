"""`eval`, `optimize` and `harness` take the same options, from the commands and from Python."""

import csv
import json
from pathlib import Path

import pytest
from experiments import model_info, reviews
from fake_model import HEAD_PUSH, fake_vector, pushed_odds
from msgspec import structs

import lmtui
from lmtui import Design, LmtuiError, Task
from lmtui.cli import experiments, harness, optimizing
from lmtui.eval.harness.plan import HarnessPlan
from lmtui.eval.leaks import leak_warning
from lmtui.eval.probe import Probe
from lmtui.eval.search import Search
from lmtui.eval.titles import model_titles

TASK = """example = "{text} the {label}"
answer = "label"
instruction = "Go on."
test = "rows.csv"
[labels]
bed = "bed"
mat = "mat"
"""
CHANGES = [("--ablate", "2.2"), ("--steer", "bed.gguf")]


@pytest.fixture
def task():
    """Its answer is always "bed", which the fake model gives only under `CHANGES`."""
    Path("rows.csv").write_text("text,label\n" + "".join(f"Cat {n} on,bed\n" for n in range(40)))
    Path("task.toml").write_text(TASK)
    fake_vector("bed.gguf")
    return "task.toml"


@pytest.fixture
def printed(cli, fake_raw):
    return lambda *words: json.loads(cli(*words, "-m", fake_raw, "-b", "llama", "--json").out)


@pytest.mark.parametrize(("flag", "value"), CHANGES)
def test_a_search_is_run_under_an_intervention(task, printed, loaded, fake_raw, flag, value):
    model, small = loaded(fake_raw, "llama"), {"shots": 1, "budget": 32, "vary": "shots"}
    assert model.optimize(task, **small).score == 0
    found = model.optimize(task, **small, **{flag[2:]: value})
    assert found.score == 1 and found.provenance.models[0].applied
    flags = [f"--{name}={each}" for name, each in small.items()]
    assert printed("optimize", task, *flags, flag, value)["score"] == 1


@pytest.mark.parametrize(("flag", "value"), CHANGES)
def test_an_experiment_is_run_under_an_intervention(task, printed, flag, value):
    (run,) = printed("eval", task, "--first=2", flag, value)["runs"]
    assert run["accuracy"] == 1 and run["model"]["applied"]


@pytest.mark.slow
def test_the_harness_is_run_under_an_intervention(task, printed, loaded, fake_raw, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").absolute())
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    own = {
        "task": "own",
        "dataset_path": "csv",
        "dataset_kwargs": {"data_files": {"test": str(Path("rows.csv").absolute())}},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "{{text}} the",
        "doc_to_target": " bed",
        "metric_list": [{"metric": "perplexity"}],
    }
    Path("own.yaml").write_text(json.dumps(own))
    expected = pytest.approx(1 / pushed_odds(" the", HEAD_PUSH)[" bed"], rel=0.02)
    results = lmtui.harness("own.yaml", loaded(fake_raw, "llama"), limit=1, steer="bed.gguf")
    assert results.scores[0].value == expected and "bed" in results.provenance.summary
    scores = printed("harness", "own.yaml", "--limit=1", "--ablate=2.2")["scores"]
    assert scores[0]["value"] == expected


@pytest.mark.parametrize("chat", [True, False])
def test_a_system_prompt_stands_where_generate_puts_it(loaded, fake, chat):
    model, task = loaded(fake, "llama"), reviews(instruction="Judge.", separator="\n#\n")
    (run,) = model.evaluate(task, system="Be brief.", chat=chat, first=1).runs
    text = task.text_of(run.items[0].row)
    prompt = model.prompt(text, template=run.task_for(run.items[0]), chat=chat)
    shots = task.with_examples(run.task_for(run.items[0]).examples)
    assert prompt.ids == model.prompt(text, template=shots, system="Be brief.", chat=chat).ids
    assert "Be brief." in run.prompt
    with pytest.raises(LmtuiError, match="system must be text"):
        model.evaluate(task, system=3)


def test_the_commands_take_a_system_prompt(task, printed):
    (run,) = printed("eval", task, "--first=1", "--system=Be brief.")["runs"]
    assert "Be brief.\n\nGo on." in run["prompt"]
    found = printed(
        "optimize", task, "--shots=1", "--budget=32", "--vary=shots", "--system=Be brief."
    )
    assert found["task"]["instruction"] == "Be brief.\n\nGo on."


@pytest.mark.parametrize(
    ("command", "struct"),
    [(experiments.evaluate, Design), (optimizing.optimize, Search), (harness.harness, HarnessPlan)],
)
def test_a_flag_has_the_default_of_its_keyword(command, struct):
    flags = command.make_context("lmtui", ["task"]).params
    for field in structs.fields(struct):
        if not field.required and field.name in flags:
            default = field.default
            if isinstance(default, tuple) and isinstance(flags[field.name], str):
                default = ",".join(default)
            assert flags[field.name] == default, field.name


def test_a_user_turn_has_no_line_end_before_the_answer(loaded, fake):
    rows = [{"prompt": f"Say {n}", "completion": "cat"} for n in range(2)]
    task = Task(example="{prompt}\n{completion}", answer="completion", test=rows, examples=rows[1:])
    model = loaded(fake, "llama")
    (run,) = model.evaluate(task, first=1, max_tokens=1).runs
    history = [lmtui.Message("user", "Say 1"), lmtui.Message("assistant", "cat")]
    ids = model.prompt("Say 0", history=history).ids
    assert run.prompt == model.tokenizer.decode(ids)
    assert model.prompt("Say 0", template=task).ids == ids
    assert model.prompt("Say 0", template=task, chat=False).text.endswith("Say 0\n")


BOOLEAN = [
    ("True and True is", "True"),
    ("not not False is", "False"),
    ("not ( True ) and ( True ) is", "False"),
    ("True or False is", "True"),
    ("False and True is", "False"),
    ("not False is", "True"),
    ("not True or False is", "False"),
    ("True and not False is", "True"),
]


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("labels", [[], ["True", "False"]])
def test_a_truth_value_in_its_query_is_no_leak(rows, labels):
    task = Task(example="Q: {input}\nA: {target}", answer="target", labels=labels)
    plain = [{"input": text, "target": value} for text, value in BOOLEAN]
    assert leak_warning(task, plain[:rows]) is None
    told = [{"input": f"It is {value}.", "target": value} for _, value in BOOLEAN]
    assert "In 8 of 8" in leak_warning(task, told)


def test_options_that_every_query_lists_are_no_leak(loaded, fake_raw):
    task = Task(example="Q: {input}\nA: {target}", answer="target")
    rows = [{"input": "Valid or invalid?", "target": each} for each in ["valid", "invalid"] * 4]
    assert leak_warning(task, rows) is None
    row = {"input": "True and True is", "target": "True"}
    assert loaded(fake_raw, "llama").result(Probe(task, row, None)).warnings == []


def test_two_vectors_of_one_name_are_told_apart():
    models = [model_info(applied="v.gguf", steering_sha256=(each * 64,)) for each in "ab"]
    assert [title[-7:] for title in model_titles(models).values()] == ["aaaaaaa", "bbbbbbb"]


def test_a_csv_line_begins_with_its_condition_and_score(loaded, fake_raw):
    results = loaded(fake_raw, "llama").evaluate(reviews(), first=1)
    with results.save("items.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    names = list(row)
    assert names.index("shots") < names.index("score") < names.index("prompt")
    assert float(row["score"]) == results.runs[0].accuracy and row["backend"] == "llama"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda: lmtui.evaluate(reviews(), "model", metric=len), "metric= must take"),
        (lambda: lmtui.evaluate(reviews(), "model", retrieve=len), "retrieve= must take"),
        (lambda: lmtui.evaluate(reviews(), [object()]), "Each model must be"),
        (lambda: lmtui.optimize(reviews(), object()), "model must be"),
        (lambda: lmtui.harness("piqa", "model", system=3), "system must be"),
        (lambda: lmtui.open_results(3), "source must be"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(call, told):
    with pytest.raises(LmtuiError, match=told):
        call()


def test_evaluate_takes_a_loaded_model(loaded, fake_raw):
    model = loaded(fake_raw, "llama")
    assert lmtui.evaluate(reviews(), model, first=1).runs[0].model == model.info
