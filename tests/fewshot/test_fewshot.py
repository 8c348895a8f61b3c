import csv
import json

import numpy as np
import pytest
from msgspec import structs
from support import DISTIL, GPT2, plain_logprobs

import lmtui
from lmtui import Design, LmtuiError, Task
from lmtui.fewshot.encoding import Encoder
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.export import save_results
from lmtui.fewshot.probe import probe
from lmtui.fewshot.scoring import normalize
from lmtui.fewshot.summary import summarize, warnings

ROWS = [
    {"text": text, "label": str(at % 2)}
    for at, text in enumerate(["dull", "=a joy", "awful", "superb", "weak", "fine"])
]


@pytest.fixture
def task(tmp_path):
    (path := tmp_path / "rows.json").write_text(json.dumps(ROWS))
    shots = [{"text": "boring", "label": "0"}, {"text": "lovely", "label": "1"}]
    labels = {"0": "very bad", "1": "very good"}
    return Task(
        example="Review: {text}\nIt is {label}",
        answer="label",
        labels=labels,
        examples=shots,
        test=str(path),
    )


def plain_label(model, prompt, label):
    ids, given = model.tokenizer.encode(prompt + label), len(model.tokenizer.encode(prompt))
    rows = plain_logprobs(GPT2, ids)
    return sum(rows[at - 1, ids[at]] for at in range(given, len(ids)))


def test_whole_labels_equal_uncached_passes(gpt2, task):
    (run,) = gpt2.evaluate(task, limit=3).runs
    for item in run.items:
        true = {word: plain_label(gpt2, run.prompt_of(item), f" {word}") for word in item.logprobs}
        assert item.logprobs == pytest.approx(
            true, abs=1e-3 if gpt2.info.backend == "torch" else 0.06
        )
    assert run.prompt.endswith("lovely\nIt is very good\n\nReview: dull\nIt is")


def test_calibration_by_the_recipe(exact, task):
    reading = list(probe(exact.runner, task, ROWS[0], None))[-1]
    start = b"".join(reading.pieces).decode().removesuffix("dull\nIt is")
    empty = [
        [plain_label(exact, f"{start}{text}\nIt is", f" {w}") for w in task.labels.values()]
        for text in ("N/A", "", "[MASK]")
    ]
    expected = np.exp(reading.logprobs) / np.exp(empty).mean(0)
    assert reading.calibrated == pytest.approx(expected / expected.sum(), abs=1e-3)
    alone = list(probe(exact.runner, task.with_examples(task.examples[:1]), ROWS[0], None))[-1]
    assert (
        reading.without[1] == pytest.approx(alone.p_target, abs=1e-4) and len(reading.orders) == 2
    )


def test_a_token_across_the_boundary_and_a_label_that_begins_another(exact):
    merged = Task(example="{text} un{label}", answer="label", labels={"0": "able", "1": "kind"})
    encoded = Encoder(exact.tokenizer, merged, None).encode([], {"text": "It is"})
    assert encoded.merged and [exact.tokenizer.decode(each) for each in encoded.labels] == [
        " unable",
        " unkind",
    ]
    nested = Task(example="{text}: {label}", answer="label", labels={"0": "no", "1": "no idea"})
    encoded = Encoder(exact.tokenizer, nested, None).encode([], {"text": "Well"})
    assert [exact.tokenizer.decode(each) for each in encoded.labels] == [" no\n", " no idea\n"]


def test_in_chat_a_label_is_written_as_the_shots_write_it(smol, task):
    encoded = Encoder(smol.tokenizer, task, None).encode(task.examples, ROWS[0])
    assert smol.tokenizer.decode(encoded.labels[0]) == "very bad"
    assert smol.evaluate(task, limit=2).runs[0].chat


def test_each_flaw_is_found_and_its_fix_mends_it(exact, task):
    flawed = [
        task.with_gap("  "),
        structs.replace(task, labels={"0": "same", "1": "same"}),
        task.with_examples([ROWS[0], ROWS[1]]),
        structs.replace(task, example="{text} un{label}", labels={"0": "able", "1": "kind"}),
        task.with_examples([{"text": "long " * 1100, "label": "0"}, ROWS[1]]),
    ]
    for each in flawed:
        (flaw,) = next(probe(exact.runner, each, ROWS[0], None)).warnings
        assert not next(probe(exact.runner, flaw.fixed, ROWS[0], None)).warnings


def test_no_item_is_among_its_own_shots(loaded, tiny, task):
    task = task.with_examples([])
    for run in (
        loaded(tiny, "torch").evaluate(task, shots=[4], seeds=3, balanced=True, chat=False).runs
    ):
        for item in run.items:
            shots = run.task_for(item).examples
            assert item.row not in shots and sorted(row["label"] for row in shots) == [*"0011"]
    with pytest.raises(LmtuiError, match="Too few"):
        loaded(tiny, "torch").evaluate(task, shots=[6])


def test_whole_shots_are_dropped_and_counted(loaded, tiny, task):
    long = structs.replace(
        task, instruction="Judge.", examples=[{"text": "so " * 60, "label": "0"}] * 8
    )
    (run,) = loaded(tiny, "torch").evaluate(long, chat=False).runs
    assert {item.shots for item in run.items} == {3} and run.prompt.startswith("Judge.")
    assert any("fewer shots" in each for each in warnings([run], "raw"))


def test_variants_summary_and_export(loaded, tiny, task, tmp_path):
    design = {"variants": ("gold", "flipped", "symbols", "random"), "orders": 2, "chat": False}
    results = loaded(tiny, "torch").evaluate(task, **design)
    assert (
        "boring\nIt is very good" in results.runs[2].prompt
        and "It is foo" in results.runs[4].prompt
    )
    point = summarize(results.runs, "raw")[0]
    assert (point.runs, point.items) == (2, 6)
    assert point.prompt_spread == pytest.approx(
        np.std([run.accuracy for run in results.runs[:2]], ddof=1)
    )
    save_results(Design(task=task, **design), results, path := tmp_path / "out.csv")
    rows = list(csv.DictReader(path.open(encoding="utf-8-sig")))
    assert (
        len(rows) == 48 and rows[0]["prompt"] == results.runs[0].prompt and rows[0]["test_sha256"]
    )


def test_an_interrupted_experiment_goes_on_where_it_stopped(exact, task):
    design = Design(task=task, shots=(0, 1))
    first = next(Experiment(design).run(exact.runner))
    parts, read = Experiment(design).run(exact.runner), exact.local.backend.tokens_read
    assert next(parts).items == first.items and exact.local.backend.tokens_read == read
    assert next(parts).shots == 1


def test_generated_answers(gpt2, tmp_path):
    (path := tmp_path / "next.csv").write_text("a,b\n4 5 6,7\n")
    shots = [{"a": "1 2 3", "b": "4"}, {"a": "2 3 4", "b": "5"}, {"a": "3 4 5", "b": "6"}]
    (run,) = gpt2.evaluate(
        Task(example="{a} {b}", answer="b", separator="\n", examples=shots, test=str(path))
    ).runs
    assert (run.items[0].output, run.accuracy) == (" 7", 1.0)
    assert normalize(" Lima. \n") == normalize("lima")


def test_several_models(task):
    runs = lmtui.evaluate(task, [DISTIL, GPT2], limit=2).runs
    assert runs[0].model.parameters < runs[1].model.parameters
