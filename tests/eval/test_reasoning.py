"""Experiments on reasoning models. After <think>, the fake model writes " hmm</think>"."""

import math
from functools import cache

import fake_model
import pytest
from experiments import reviews
from reasoning_models import TEMPLATES, marker_tokenizer

from lmtui import Design
from lmtui.eval.encoding import Encoder
from lmtui.eval.export import as_document
from lmtui.eval.probe import probe
from lmtui.eval.summary import notes, warnings

ROWS = [{"text": "hi", "label": "0"}]
LABELS = {"0": "The", "1": "A"}
EMPTY = "assistant\n<think>\n\n</think>\n\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory, loaded):
    @cache
    def of_kind(kind):
        folder = fake_model.fake_model(tmp_path_factory.mktemp(kind), TEMPLATES[kind])
        return loaded(str(folder), "llama")

    return of_kind


@pytest.fixture
def opened(loaded, fake):
    """Its template ends in <think> when thinking is on, so the model writes its thoughts."""
    return loaded(str(fake), "llama")


@pytest.mark.parametrize(
    ("kind", "ending", "how"),
    [
        ("switch", EMPTY, "off"),
        ("always_open", EMPTY, "skipped"),
        ("other_name", "assistant\n</think>", "off"),
        ("harmony", "assistant<|channel|>final<|message|>", "skipped"),
        ("gemma", "<|channel>thought\n<channel|>", "off"),
        ("mistral", "[/INST][THINK][/THINK]", "skipped"),
    ],
)
def test_labels_are_scored_where_the_answer_goes(model, kind, ending, how):
    task = reviews(ROWS, labels=LABELS)
    results = model(kind).evaluate(task)
    (run,) = results.runs
    assert run.prompt.endswith(ending) and run.thinking == how
    assert math.exp(run.items[0].logprobs["The"]) == pytest.approx(0.9, abs=0.01)
    assert "where the answer goes" in as_document(Design(task=task), results)["notes"][0]


def test_a_model_that_thinks_unasked_is_found_out(tmp_path, loaded, monkeypatch):
    monkeypatch.setitem(fake_model.ODDS, "\n", {"<think>": 0.99})
    folder = fake_model.fake_model(tmp_path / "unasked", TEMPLATES["plain"])
    (run,) = loaded(str(folder), "llama").evaluate(reviews(ROWS, labels=LABELS)).runs
    assert run.prompt.endswith(EMPTY) and run.thinking == "skipped"


def test_with_thinking_labels_follow_the_models_own_thoughts(opened, monkeypatch):
    scored, logprobs = [], opened.runner.logprobs
    monkeypatch.setattr(
        opened.runner, "logprobs", lambda each: scored.extend(each) or logprobs(each)
    )
    (run,) = opened.evaluate(reviews(ROWS, labels=LABELS), thinking=True).runs
    assert (run.thinking, run.items[0].output, run.items[0].cut) == ("on", "hmm", False)
    assert opened.tokenizer.decode(scored[0][0]).endswith("assistant\n<think>hmm\n</think>\n\nThe")
    assert "after its thoughts" in notes([run])[0]


def test_thoughts_that_are_cut_short_are_closed_and_counted(opened):
    runs = opened.evaluate(reviews(ROWS, labels=LABELS), thinking=True, thinking_tokens=1).runs
    assert runs[0].accuracy == 1
    assert "1 of 1 item, the thoughts were cut short" in warnings(runs, "raw")[0]


def test_thoughts_that_fill_the_context_make_room_for_the_labels(tmp_path, loaded, monkeypatch):
    monkeypatch.setitem(fake_model.ODDS, " hmm", {" hmm": 0.99})
    endless = loaded(str(fake_model.fake_model(tmp_path / "endless", context=128)), "llama")
    (run,) = endless.evaluate(reviews(ROWS, labels=LABELS, examples=[]), thinking=True).runs
    assert run.items[0].cut and run.accuracy == 1


def test_a_generated_answer_is_graded_after_the_thoughts(opened):
    task = reviews([{"text": "hi", "label": fake_model.ANSWER}], labels={}, examples=[])
    (run,) = opened.evaluate(task, thinking=True, max_tokens=14).runs
    assert (run.items[0].output, run.accuracy) == (f" hmm</think>{fake_model.ANSWER}", 1)


@pytest.mark.parametrize(("kind", "how"), [("always_open", "on"), ("gemma", None), ("plain", None)])
def test_an_answer_is_generated_as_the_template_has_it(model, kind, how):
    (run,) = model(kind).evaluate(reviews(ROWS, labels={}), thinking_tokens=4).runs
    assert run.thinking == how


@pytest.mark.parametrize("options", [{"thinking": True}, {"thinking": False, "chat": False}])
def test_a_switch_that_does_not_exist_is_reported(model, options):
    runs = model("plain").evaluate(reviews(ROWS), **options).runs
    assert "has no thinking switch" in notes(runs)[0]


def test_the_workbench_scores_where_the_experiment_does(model):
    thinker, task = model("always_open"), reviews(ROWS, labels=LABELS)
    analysis = next(probe(thinker.runner, task, ROWS[0], None))
    (run,) = thinker.evaluate(task).runs
    assert b"".join(analysis.pieces).decode() == run.prompt
    assert analysis.logprobs == pytest.approx(list(run.items[0].logprobs.values()), abs=1e-3)
    assert "empty thinking block" in analysis.note


def test_the_workbench_shows_an_answer_without_its_thoughts(opened):
    task = reviews(ROWS, labels={}, examples=[])
    assert next(probe(opened.runner, task, {"text": "hi"}, None, True)).output == fake_model.ANSWER


def test_harmony_ends_a_label_as_the_model_ends_its_turn(tmp_path):
    tokenizer = marker_tokenizer(tmp_path / "harmony", TEMPLATES["harmony"])
    encoder = Encoder(tokenizer, reviews(labels={"0": "no", "1": "no idea"}), None)
    encoded = encoder.encode([], ROWS[0])
    assert tokenizer.decode(encoded.labels[0]) == "no<|im_end|>"
    assert encoded.ids[-1:] == tokenizer.encode("<|message|>", special=True)


def test_a_generated_answer_follows_thoughts_that_met_their_budget(opened):
    task = reviews([{"text": "hi", "label": fake_model.ANSWER}], labels={}, examples=[])
    (run,) = opened.evaluate(task, thinking=True, thinking_tokens=1).runs
    assert (run.items[0].output, run.items[0].cut) == (f" hmm\n</think>{fake_model.ANSWER}", True)
