from itertools import islice

import pytest
from random_models import encoder_checkpoint, plain
from support import BERT

import lmtui
from lmtui import LmtuiError, ModelOptions, Plan, load_task
from lmtui.tasks.building import preamble
from lmtui.training.train import Tune

pytestmark = pytest.mark.slow


def short_plan(output, task="sentiment"):
    return Plan(task=load_task(task), output=str(output), steps=1, batch=2, limit=2, shots=1)


def test_before_it_has_a_head_bert_answers_by_filling_a_mask(bert):
    from lmtui.training.tuning import split

    task = load_task("sentiment")
    plan = Plan(task=task, output="head", limit=6)
    _, zero_shot = islice(Tune(ModelOptions(model=BERT), plan).events(), 2)
    right = 0
    for row, _ in split(task, plan.seed)[1][:6]:
        (mask,) = bert.fill(f"{preamble(task, [])}{task.query(row)} [MASK].", top=30_000).masks
        likeliest = next(each.text for each in mask.candidates if each.text in task.labels.values())
        right += likeliest == task.word(row)
    assert zero_shot.score == right / 6


def test_classify_gives_the_new_heads_probabilities(cli, tmp_path):
    import torch

    base = encoder_checkpoint(tmp_path / "base", max_position_embeddings=512)
    path = lmtui.tune(base, short_plan("head")).path
    ids = torch.tensor([lmtui.inspect(path).encode("good film").ids])
    wanted = plain(path, "AutoModelForSequenceClassification")(ids).logits[0].softmax(0)
    labels = cli("classify", "good film", "-m", path, "--json").json["labels"]
    assert {each["text"]: each["p"] for each in labels} == pytest.approx(
        {"negative": float(wanted[0]), "positive": float(wanted[1])}, abs=1e-4
    )


def test_an_encoder_that_cannot_fill_gaps_is_tuned_without_those_baselines(tmp_path):
    bare = encoder_checkpoint(tmp_path / "bare", head="", max_position_embeddings=512)
    tuned = lmtui.tune(bare, short_plan("head"))
    assert [row.method for row in tuned.table] == ["majority", "fine-tuned"]
    (entry,) = lmtui.list_results()
    assert (entry.kind, entry.task, entry.best) == ("tune", "sentiment", tuned.table[-1].score)
    assert lmtui.open_results(entry.id) == tuned


def test_a_classifier_can_be_tuned_again_for_other_labels(tmp_path):
    base = encoder_checkpoint(tmp_path / "base", max_position_embeddings=1024)
    first = lmtui.tune(base, short_plan("first")).path
    second = lmtui.tune(first, short_plan("second", "topic")).path
    labels = {each.text for each in lmtui.inspect(second).classify("good film").labels}
    assert labels == set(load_task("topic").labels.values())


def test_a_masked_model_is_not_tuned_on_a_text(tiny_bert):
    with pytest.raises(LmtuiError, match="writes no text"):
        lmtui.tune(tiny_bert, Plan(text="a good film", output="out"))
