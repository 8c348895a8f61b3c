import json

import pytest
from support import BERT, DISTIL, plain_model
from transformers import AutoTokenizer

import lmtui
from lmtui import LmtuiError, ModelOptions, Plan, api, load_task
from lmtui.analysis.results import sample_text
from lmtui.progress import ignore
from lmtui.tuning.plan import Step


def test_lora_gives_an_ordinary_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    plan = Plan(
        task=load_task("sentiment"), output=str(tmp_path / "tuned"), steps=4, batch=4, limit=4
    )
    tuned = lmtui.tune(DISTIL, plan)
    assert [row.method for row in tuned.table] == ["majority", "zero-shot", "4-shot", "fine-tuned"]
    assert tuned.steps[-1].loss < tuned.steps[0].loss
    assert lmtui.compare("Review: dull\nSentiment: negative", DISTIL, tuned.path).mean_kl > 0.01


def test_text_tuning_is_seeded_and_saves_what_it_trained(tiny, tmp_path):
    text = sample_text() * 2
    first, second = (
        lmtui.tune(
            tiny, Plan(text=text, output=str(tmp_path / n), steps=4, batch=2, learning_rate=0.01)
        )
        for n in "ab"
    )
    assert first.steps == second.steps and first.table[1].score < first.table[0].score
    before, after = (
        lmtui.load(name, backend="torch").score(text[:250]).perplexity
        for name in (tiny, first.path)
    )
    assert after < before


def test_stopping_keeps_the_last_checkpoint(tiny, tmp_path):
    plan = Plan(text=sample_text(), output=str(tmp_path / "kept"), steps=10, batch=1)
    for event in api.tuning_events(ModelOptions(model=str(tiny)), plan, ignore):
        if isinstance(event, Step) and event.step == 5:
            break
    assert json.loads((tmp_path / "kept" / "tuning.json").read_text())["step"] == 4
    assert lmtui.load(plan.output, backend="torch").next("hi").candidates
    with pytest.raises(LmtuiError, match="exists already"):
        lmtui.tune(tiny, plan)


def test_a_head_on_bert(tmp_path, cli):
    tuned = lmtui.tune(
        BERT,
        Plan(task=load_task("sentiment"), output=str(tmp_path / "head"), steps=1, batch=2, limit=2),
    )
    assert json.loads((tmp_path / "head" / "config.json").read_text())["id2label"] == {
        "0": "negative",
        "1": "positive",
    }
    assert lmtui.inspect(tuned.path).attention("good film").heads == 12

    tokenizer = AutoTokenizer.from_pretrained(tuned.path)
    plain = plain_model(tuned.path, "AutoModelForSequenceClassification")
    wanted = plain(**tokenizer("good film", return_tensors="pt")).logits[0].softmax(0).tolist()
    labels = cli("classify", "good film", "-m", tuned.path, "--json").json["labels"]
    assert {each["text"]: each["p"] for each in labels} == pytest.approx(
        dict(zip(("negative", "positive"), wanted, strict=True)), abs=1e-4
    )
    assert "no classification head" in cli("classify", "good film", "-m", BERT).err
