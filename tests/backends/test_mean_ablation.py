"""Ablating a head to its mean, against hooks on plain transformers."""

import json

import numpy as np
import pytest
from head_hooks import heads_of, plain_logits, replacing, word_task

import lmtui
from lmtui.backends.intervention import Head, Intervention, MeanHead, heads_named
from lmtui.eval.design import Design
from lmtui.eval.experiment import Experiment
from lmtui.inspection import means
from lmtui.inspection.job import inspected
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import ignore


@pytest.fixture
def read(monkeypatch):
    """The prompts of each measurement of means."""
    seen, measure = [], means.measure_means

    def watched(network, prompts, report):
        seen.append(prompts.ids)
        return measure(network, prompts, report)

    monkeypatch.setattr(means, "measure_means", watched)
    return seen


def means_of(model, task, **design):
    prompts = Experiment(Design(task=task, **design)).first_prompts(model.runner)
    return prompts.head_means(inspected(model), ignore)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "llama"])
def test_each_run_scores_under_its_own_means(loaded, tiny, backend, read):
    model = loaded(tiny, backend)
    design = {"shots": 2, "seeds": 2, "first": 2, "ablate": ["1.2:mean", "2.1"]}
    runs = model.evaluate(word_task(), **design).runs
    assert runs[0].model == runs[1].model
    assert runs[0].model.applied == "head 1.2 at the mean, head 2.1 off"
    assert runs[0].means_over.sha256 != runs[1].means_over.sha256
    for run, prompts in zip(runs, read, strict=True):
        assert run.means_over.tokens == sum(map(len, prompts))
        mean = np.concatenate([heads_of(tiny, ids)[0] for ids in prompts]).mean(axis=0)
        cell = Design(task=word_task(), shots=2, seeds=[run.seed], first=2)
        ids, (label, _), *_ = Experiment(cell).first_prompts(model.runner).ask(0).encoded

        def logprob(changes, ids=ids, label=label):
            rows = plain_logits(tiny, ids + label, changes).log_softmax(-1)[len(ids) - 1 :]
            return sum(float(row[token]) for row, token in zip(rows, label, strict=False))

        zeroed = {2: replacing(1, 0)}
        wanted = logprob(zeroed | {1: replacing(2, mean[1])})
        error = abs(run.items[0].logprobs["yes"] - wanted)
        assert error < (1e-4 if backend == "torch" else 0.02)
        assert error < abs(logprob(zeroed | {1: replacing(2, 0)}) - wanted) / 3


def test_no_test_label_reaches_a_mean(fake_raw, loaded):
    model = loaded(fake_raw, "llama")
    one, other = (means_of(model, word_task(flip), shots=4) for flip in (False, True))
    assert one == other and one.over.hidden_labels >= 4
    assert means_of(model, word_task(), shots=4, limit=3) == one


def test_nor_does_a_test_rows_free_answer(fake_raw, loaded):
    model, words = loaded(fake_raw, "llama"), ("cat", "mat", "bed")
    tasks = [
        word_task(labels={}, test=[{"word": word, "kind": kind} for word in words])
        for kind in ("roof", "floor")
    ]
    assert means_of(model, tasks[0], shots=2) == means_of(model, tasks[1], shots=2)


def test_shots_from_a_train_file_keep_their_labels(fake_raw, loaded, read):
    model, train = loaded(fake_raw, "llama"), [{"word": "on the", "kind": "no"}]
    found = means_of(model, word_task(train=train), shots=1)
    assert found.over.hidden_labels == 0
    assert all("on the: no" in model.tokenizer.decode(ids) for ids in read[0])


def test_saved_means_serve_any_request_and_need_their_file_only_once(
    fake_raw, loaded, tmp_path, cli
):
    model = loaded(fake_raw, "llama")
    paths = [means_of(model, word_task(), shots=n).save(tmp_path / f"{n}.json") for n in (0, 1)]
    first, second = (Intervention.of(ablate=f"1.1:mean={path}") for path in paths)
    assert first != second and first.summary != second.summary
    assert first.summary.startswith("head 1.1 at the mean over words ")
    shown = cli("next", "sat on", "-m", fake_raw, "--ablate", str(first.ablated[0]), "--json")
    assert first.summary in shown.out
    paths[0].unlink()
    assert heads_named("2.1, 1.1:mean", first.ablated) == (*first.ablated, Head(2, 1))
    assert model.next("sat on", ablate=first.ablated)


@pytest.mark.slow
def test_means_of_another_model_or_of_nothing_are_refused(fake_raw, loaded, tiny, tmp_path):
    path = means_of(loaded(fake_raw, "llama"), word_task()).save(tmp_path / "means.json")
    for backend in ("torch", "llama"):
        model = loaded(tiny, backend)
        before = model.next("a").entropy_bits
        with pytest.raises(LmtuiError, match="measured on fake-raw, and does not fit"):
            model.next("a", ablate=f"1.1:mean={path}")
        with pytest.raises(LmtuiError, match="here there is no task"):
            model.next("a", ablate="1.1:mean")
        assert model.next("a").entropy_bits == pytest.approx(before)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("1.1:median", "There is no 'median'"),
        ("1.1:mean=none.json", "no file of means"),
        ("1.1:mean=other.json", "not a file of heads' means"),
    ],
)
def test_mistakes_in_the_spelling(tmp_path, text, why):
    (tmp_path / "other.json").write_text(json.dumps({"over": 1}))
    with pytest.raises(LmtuiError, match=why):
        lmtui.evaluate(word_task(), "unused", ablate=text)


def test_a_head_is_ablated_in_one_way():
    assert Intervention.of(ablate=["2.1", "1.1:zero", "2.1:mean"]).ablated == (
        Head(1, 1),
        MeanHead(2, 1),
    )
