"""lm-eval's tasks on our backends, and our metrics against lm-eval's. No data comes from a hub."""

import csv
import json
import math
import os
import random
from pathlib import Path

import pytest
from fake_model import fake_model
from msgspec import structs
from reasoning_models import TEMPLATES

import lmtui
from lmtui import LmtuiError, LmtuiWarning, ModelOptions, Task

pytestmark = pytest.mark.slow

WORDS = ["cat", "the mat", "a small dog", "sat on", "it fell asleep", "roof", "and then"]
CHOICE = {
    "output_type": "multiple_choice",
    "doc_to_text": "Q: {{q}}\nA:",
    "doc_to_choice": "options",
    "doc_to_target": "gold",
    "metric_list": [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info")],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Seeded rows, each with its own number of options."""
    import datasets

    folder, chance = tmp_path_factory.mktemp("harness"), random.Random(0)
    with (folder / "rows.jsonl").open("w") as file:
        for at in range(24):
            options = chance.sample(WORDS, chance.randint(2, 4))
            row = {"q": f"{chance.choice(WORDS)} {at}", "options": options, "text": WORDS[at % 7]}
            print(json.dumps(row | {"gold": chance.randrange(len(options))}), file=file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "cache")
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        yield str(folder / "rows.jsonl")


@pytest.fixture
def model(loaded, tiny):
    return loaded(str(tiny), "torch")


def task_file(data, **keys):
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": data}}}
    Path("own.yaml").write_text(json.dumps({"task": "own", "test_split": "test"} | source | keys))
    return "own.yaml"


def values(results):
    return {each.metric: each.value for each in results.scores}


def requests(kind, arguments):
    from lm_eval.api.instance import Instance

    return [Instance(kind, {}, each, 0) for each in arguments]


@pytest.mark.parametrize("backend", ["torch", "llama"])
def test_multiple_choice_metrics_are_lm_evals(loaded, tiny, data, backend):
    model, before = loaded(str(tiny), backend), random.getstate()
    theirs = values(lmtui.harness(task_file(data, **CHOICE), model))
    assert random.getstate() == before  # which lm-eval seeds
    task = Task(example="Q: {q}\nA: {gold}", answer="gold", choices="options", test=data)
    (run,) = model.evaluate(task, chat=False).runs
    theirs["acc_pmi"] = theirs.pop("acc_mutual_info")
    assert {name: run.metrics[name] for name in theirs} == pytest.approx(theirs)
    assert len(set(theirs.values())) > 1


def test_likelihood_is_lm_evals_lambada(loaded, fake_raw, data):
    model = loaded(str(fake_raw), "llama")
    keys = {"doc_to_text": "{{q}} sat on", "doc_to_target": " {{text}}"}
    metrics = [{"metric": "acc"}, {"metric": "perplexity"}]
    file = task_file(data, output_type="loglikelihood", metric_list=metrics, **keys)
    task = Task(example="{q} sat on {text}", answer="text", metric="likelihood", test=data)
    (run,) = model.evaluate(task).runs
    assert run.metrics == pytest.approx(values(lmtui.harness(file, model, limit=24)))
    assert 0 < run.metrics["acc"] < 1


def test_each_kind_of_request_equals_lm_evals_own_backend(model, tiny, monkeypatch):
    from lm_eval.models.huggingface import HFLM

    from lmtui.eval.harness.model import HarnessModel

    monkeypatch.setattr("lmtui.decoding.likelihoods._LONGEST_TAIL", 5)
    ours, theirs = HarnessModel(model.runner, print), HFLM(str(tiny), device="cpu", max_length=24)
    ours.max_length = 24
    long = " ".join(WORDS * 4)
    pairs = [("", "cat"), ("The cat ", "sat"), (long, " on the mat"), ("A", f" {' '.join(WORDS)}")]
    asked = requests("loglikelihood", pairs)
    for (a, greedy), (b, other) in zip(
        ours.loglikelihood(asked), theirs.loglikelihood(asked), strict=True
    ):
        assert math.isclose(a, b, abs_tol=1e-3) and greedy == other
    asked = requests("loglikelihood_rolling", [(long,), ("cat",)])
    assert ours.loglikelihood_rolling(asked) == pytest.approx(theirs.loglikelihood_rolling(asked))
    options = {"until": ["e"], "max_gen_toks": 6, "do_sample": False}
    asked = requests("generate_until", [(long, options), ("The cat", options), ("A", options)])
    assert ours.generate_until(asked) == theirs.generate_until(asked)
    assert ours.truncated == 2


def test_fixed_shots_are_read_once(model, data):
    file, read = task_file(data, **CHOICE), []
    for is_fixed in (False, True):
        before = model.local.backend.tokens_read
        results = lmtui.harness(file, model, shots=5, fixed_shots=is_fixed)
        read.append(model.local.backend.tokens_read - before)
    assert read[1] < read[0] / 2 and results.scores[0].shots == 5


def test_the_command_generates_in_chat_and_saves(cli, fake, data):
    keys = {"doc_to_text": "{{q}}", "doc_to_target": "The cat sat{{''}}"}
    keys |= {"generation_kwargs": {"until": [" on"]}, "metric_list": [{"metric": "exact_match"}]}
    file = task_file(data, output_type="generate_until", **keys)
    command = ("harness", file, "-m", fake, "-b", "llama", "--limit", 3, "--chat", "-o", "out.json")
    assert cli(*command).out.splitlines()[1].split()[-5:-1] == ["0", "3", "exact_match", "1.0000"]
    again = cli(*command, "--json", "--keep-samples", "--max-tokens", 1)
    assert again.json["results"]["own"]["exact_match,none"] == 0 and "3 answers" in again.err
    assert json.loads(Path("out.json").read_text())["samples"]["own"][0]["resps"] == [["The"]]
    Path(file).unlink()  # the history outlives the task's file
    newer, older = lmtui.list_results()
    assert (newer.id, newer.kind, older.best, older.rows) == (again.json["id"], "harness", 1, 3)
    assert "harness: " in cli("results").out and "3 answers" in cli("results", "show").out
    assert lmtui.open_results(older.id).scores[0].value == 1
    assert "only be shown or deleted" in cli("results", "rerun", older.id).err


def test_mistakes_show_before_a_model_loads(data):
    with pytest.raises(LmtuiError, match="--run-generated-code"):
        lmtui.harness(task_file(data, **CHOICE, unsafe_code=True), "./no-such-model")
    with pytest.raises(LmtuiError, match="could not load the tasks"):
        lmtui.harness(task_file("no-such-file.jsonl", **CHOICE), "./no-such-model")


def test_without_lm_eval_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("lmtui.eval.harness.plan.find_spec", lambda name: None)
    with pytest.raises(LmtuiError, match=r"lmtui\[harness\]"):
        lmtui.harness("piqa", "./no-such-model")


def test_the_command_is_unquantized_and_its_csv_says_what_was_measured(cli, fake, data):
    command = ("harness", task_file(data, **CHOICE, num_fewshot=0), "-m", fake, "-b", "llama")
    done = cli(*command, "--shots", 2, "--limit", 3, "--json", "--keep-samples", "-o", "out.csv")
    assert [each["doc_id"] for each in done.json["samples"]["own"]] == [0, 1, 2]
    assert "lm-eval" in done.json["provenance"]["versions"]
    assert done.err.count("fixed at 0 shots") == 1
    row = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert "F16" in row["measured_on"] and "fixed at 0 shots" in row["warnings"]
    assert "Q8_0" in cli(*command, "--limit", 1, "-q", "Q8_0").out


@pytest.mark.parametrize("kind", ["switch", "always_open"])
def test_in_chat_options_are_scored_after_the_thinking_block(tmp_path, data, kind):
    folder = fake_model(tmp_path / kind, TEMPLATES[kind])
    with lmtui.load(folder, backend="llama") as model:
        with pytest.warns(LmtuiWarning, match="Thinking was switched off"):
            found = lmtui.harness(task_file(data, **CHOICE), model, chat=True, keep_samples=True)
        (first, *_) = found.samples["own"]
        asked = model.prompt(f"Q: {first['doc']['q']}\nA:", thinking=False)
    assert first["arguments"][0][0] == asked.text and asked.text.rstrip().endswith("</think>")


def test_a_prompt_past_the_default_context_is_read_whole(tmp_path, data):
    folder = fake_model(tmp_path / "long", None, context=16_384)
    file = task_file(data, **CHOICE | {"doc_to_text": "{{'x' * 8200}}"})
    options = ModelOptions(model=str(folder), backend="llama")
    whole = lmtui.harness(file, options, limit=1)
    assert whole.model.context > 8200 and not whole.warnings
    with lmtui.load(folder, backend="llama") as model, pytest.raises(LmtuiError, match="--context"):
        lmtui.harness(file, model, limit=1)
    with pytest.warns(LmtuiWarning, match="lm-eval would read the model's 16,384"):
        lmtui.harness(file, structs.replace(options, context=256), limit=1)


def test_a_task_files_python_runs_only_on_its_flag(cli, fake, data):
    Path("extra.py").write_text("open('ran', 'w').close()\ndef text(row): return row['q']")
    file = Path(task_file(data, **CHOICE | {"doc_to_text": "HERE"}))
    file.write_text(file.read_text().replace('"HERE"', "!function extra.text"))
    command = ("harness", file, "-m", fake, "-b", "llama", "--limit", 1)
    assert "--run-task-code" in cli(*command).err and not Path("ran").exists()
    assert cli(*command, "--run-task-code").status == 0 and Path("ran").exists()


@pytest.mark.parametrize(
    "keys",
    [
        {"doc_to_text": "{{ cycler.__init__.__globals__.os.mkdir('ran') }}"},
        {"metric_list": [{"metric": "./own.py", "aggregation": "mean", "higher_is_better": True}]},
        {"dataset_path": "pandas"},
    ],
    ids=["template", "metric", "pickle"],
)
def test_a_task_file_has_no_other_way_into_python(model, data, keys):
    with pytest.raises(LmtuiError, match="--run-task-code"):
        lmtui.harness(task_file(data, **CHOICE | keys), model, limit=1)
    assert not Path("ran").exists()


def test_allowing_generated_code_is_all_that_humanevals_metric_needs(model, data, monkeypatch):
    monkeypatch.delenv("HF_ALLOW_CODE_EVAL", raising=False)
    Path("asks.py").write_text("import os\ndef text(row): return os.environ['HF_ALLOW_CODE_EVAL']")
    file = Path(task_file(data, **CHOICE | {"doc_to_text": "HERE"}, unsafe_code=True))
    file.write_text(file.read_text().replace('"HERE"', "!function asks.text"))
    allowed = {"run_generated_code": True, "run_task_code": True}
    found = lmtui.harness(str(file), model, limit=1, keep_samples=True, **allowed)
    assert found.samples["own"][0]["arguments"][0][0] == "1"
    assert "HF_ALLOW_CODE_EVAL" not in os.environ


def test_a_filter_that_backtracks_ends_with_a_message(model, data, monkeypatch):
    monkeypatch.setattr("lmtui.eval.harness.guards.PATTERN_SECONDS", 0.05)
    keys = {"doc_to_text": "{{q}}", "doc_to_target": "{{'a' * 80}}b"}
    keys["metric_list"] = [{"metric": "exact_match", "regexes_to_ignore": ["^(a|aa)+$"]}]
    with pytest.raises(LmtuiError, match="Simplify it"):
        lmtui.harness(
            task_file(data, output_type="generate_until", **keys), model, limit=1, max_tokens=1
        )
