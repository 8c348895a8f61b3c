"""What tuning makes of its data: which rows it tests, and which ids it trains on."""

import json
import math
import shutil
from pathlib import Path

import pytest
from random_models import causal_checkpoint
from reasoning_models import TEMPLATES
from support import plain_logprobs

import lmtui
from lmtui import Plan, load_task
from lmtui.comparison.windows import sample_text
from lmtui.training.plan import Recipe

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]
TASK = 'example = "{q}={a}"\nanswer = "a"\ntrain = "train.jsonl"\ntest = "test.jsonl"\n'
THOUGHTS = "<think>\nOne more.\n</think>\n\n2"


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def with_template(model, template):
    folder = Path(shutil.copytree(model, "chat"))
    (folder / "chat_template.jinja").write_text(template.replace("<|im_end|>", "</s>"))
    return "./chat"


@pytest.fixture
def trained_on(monkeypatch):
    """Each sequence that a loss is taken of, as its prompt and its answer."""
    from lmtui.training.lora import Lora

    seen = []

    def spy(self, pairs, losses=Lora._token_losses):
        decode = self.tokenizer.decode
        seen.extend((decode(ids[:given]), decode(ids[given:])) for ids, given in pairs)
        return losses(self, pairs)

    monkeypatch.setattr(Lora, "_token_losses", spy)
    return seen


def test_a_limit_is_evals_sample_and_first_is_the_first_rows(tiny_causal, cli):
    write_rows("train.jsonl", [{"q": "x", "a": "n"}])
    write_rows("test.jsonl", [{"q": str(n), "a": "ny"[n // 50]} for n in range(100)])
    Path("task.toml").write_text(TASK + '[labels]\nn = "n"\ny = "y"\n')
    tune = ("tune", "task.toml", "-m", tiny_causal, "--steps", 1, "--batch", 1, "--json")
    majority, zero_shot, *_ = cli(*tune, "-o", "a", "--limit", 20).json["table"]
    (run,) = (
        lmtui.load(tiny_causal, backend="torch").evaluate("task.toml", shots=[0], limit=20).runs
    )
    assert majority["score"] < 0.8 and zero_shot["score"] == run.accuracy
    assert cli(*tune, "-o", "b", "--first", 20).json["table"][0]["score"] == 1
    assert "not both" in cli(*tune, "-o", "c", "--first", 2, "--limit", 2).err


def test_an_end_of_text_mark_in_a_text_is_one_token(tiny_causal):
    text = "a dog</s>" * 40
    before = lmtui.tune(tiny_causal, Plan(text=text, output="out", steps=1, batch=1)).table[0]
    tokenizer = lmtui.load(tiny_causal, backend="torch").tokenizer
    ids = tokenizer.start_ids + tokenizer.encode(text, special=True)[3 * 63 :]
    rows = plain_logprobs(tiny_causal, ids)
    loss = -sum(rows[at, token] for at, token in enumerate(ids[1:])) / (len(ids) - 1)
    assert before.score == pytest.approx(math.exp(loss), rel=1e-4)


@pytest.mark.parametrize(
    ("template", "answer"),
    [
        ("switch", THOUGHTS),
        ("always_open", THOUGHTS),
        ("always_open", THOUGHTS.removeprefix("<think>\n")),
        ("plain", THOUGHTS),
    ],
)
def test_an_answers_own_thoughts_follow_the_prompt(template, answer, tiny_causal, trained_on):
    write_rows("train.jsonl", [{"q": "1+1", "a": answer}])
    write_rows("test.jsonl", [{"q": "0+2", "a": answer}])
    Path("task.toml").write_text(TASK.replace("{q}=", "{q}\\n"))
    plan = Plan(task=load_task("task.toml"), output="out", steps=1, batch=1, shots=1)
    lmtui.tune(with_template(tiny_causal, TEMPLATES[template]), plan)
    ((prompt, learned),) = trained_on
    assert (prompt + learned).endswith(f"1+1</s>\n<|im_start|>assistant\n{THOUGHTS}</s>")
    assert learned.startswith("One" if template == "always_open" else "<think>")


def test_a_pairs_system_prompt_tools_and_thoughts_reach_the_model(tmp_path, trained_on, cli):
    model = causal_checkpoint(tmp_path / "model", "plain", max_position_embeddings=256)
    model = with_template(model, "{{ tools[0].name if tools }}" + TEMPLATES["switch"])
    chosen = {"role": "assistant", "content": "2", "reasoning_content": "One more."}
    row = {"chosen": [chosen], "rejected": [{"role": "assistant", "content": "3"}]}
    row |= {"system": "Add.", "tools": '[{"name": "adder"}]'}
    write_rows("pairs.jsonl", [row | {"prompt": prompt} for prompt in "ab"])
    done = cli(
        "tune", "pairs.jsonl", "--preferences", "-m", model, "-o", "out", "--steps", 1, "--json"
    )
    assert all(prompt.startswith("adder<|im_start|>system\nAdd.") for prompt, _ in trained_on)
    answers = {answer for _, answer in trained_on}
    assert answers == {f"{THOUGHTS}</s>", "<think>\n\n</think>\n\n3</s>"}
    assert done.json["warnings"] == ["With only 1 held out, accuracy says little. Add more pairs."]


def test_a_base_model_gets_the_system_prompt_as_text(tiny_causal, trained_on):
    row = {"system": "Add.", "tools": [{"name": "adder"}]}
    write_rows(
        "pairs.jsonl", [row | {"chosen": f"{n} is so", "rejected": f"{n} is sad"} for n in "12"]
    )
    plan = Plan(preferences=lmtui.read_preferences("pairs.jsonl"), output="out", steps=1, batch=1)
    assert "tools, which are left out" in lmtui.tune(tiny_causal, plan).warnings[-1]
    assert {("Add.\n\n1 is", " so</s>"), ("Add.\n\n2 is", " sad</s>")} <= set(trained_on)


def test_the_default_steps_suit_the_size_of_the_text():
    assert Recipe().steps_for(sample_text()) == 58
    assert Recipe().steps_for("x" * 1_115_394) == 2000  # Tiny Shakespeare keeps nanoGPT's recipe
    assert Recipe(steps=500).steps_for(sample_text()) == 500


def test_the_default_run_on_a_short_text_ends_with_its_best_model(tmp_path):
    done = lmtui.pretrain(sample_text(), tmp_path / "gpt")
    losses = [each.validation_loss for each in done.checkpoints]
    assert not done.warnings and losses[-1] == min(losses) < done.setup.baseline_loss - 0.3
