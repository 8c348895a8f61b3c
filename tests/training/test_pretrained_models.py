import json
import math
from pathlib import Path

import pytest
from support import plain_logprobs

import lmtui

pytestmark = pytest.mark.slow
STRANGE = "The zebra  ate\t3 日本語 🦦 <|endoftext|> <0x41> café\n"


def test_the_validation_loss_is_what_transformers_gives_for_the_last_tenth(gpt, story):
    import transformers

    held_out = story[len(story) * 9 // 10 :]
    ids = transformers.AutoTokenizer.from_pretrained(gpt.path)(held_out).input_ids
    assert len(ids) == len(held_out) == gpt.setup.validation_tokens
    losses = []
    for at in range(0, len(ids) - 16, 16):
        rows = plain_logprobs(gpt.path, ids[at : at + 16])
        losses += [-rows[n, token] for n, token in enumerate(ids[at + 1 : at + 17])]
    assert gpt.validation_loss == pytest.approx(sum(losses) / len(losses), abs=1e-4)
    assert gpt.validation_loss < gpt.setup.baseline_loss / 2
    assert gpt.bits_per_character == pytest.approx(gpt.validation_loss / math.log(2))


def test_the_bars_go_from_flat_to_sharp(gpt):
    first, last = (lmtui.preview(each, "the ca") for each in (gpt.checkpoints[0].path, gpt.path))
    assert first.candidates[0].p < 0.1
    assert last.candidates[0].text == "t" and last.candidates[0].p > 0.7
    assert last.sample[0] == ("the ca", "given") and len(last.sample[1][0]) > 100


@pytest.mark.parametrize("vocabulary", [None, 300])
def test_both_backends_open_the_folder_and_spell_any_text(vocabulary, gpt, story, small):
    if vocabulary:
        gpt = lmtui.pretrain(story, "bpe", **small | {"steps": 2}, vocabulary=vocabulary)
        assert gpt.setup.training_tokens < len(story) / 2
    found = []
    for backend in ("torch", "llama"):
        with lmtui.load(gpt.path, backend=backend, quant="F16") as model:
            ids = model.tokenizer.encode(STRANGE)
            assert model.tokenizer.decode(ids) == STRANGE
            assert model.tokenizer.special_ids.isdisjoint(ids)
            assert bool(model.prompt("a dog ").notes) == bool(vocabulary)
            found.append(model.next("a dog").candidates[0].p)
    assert found[0] == pytest.approx(found[1], abs=0.01)


def test_the_masked_model_beats_the_commonest_character_and_fills_gaps(story, small):
    recipe = small | {"steps": 300, "batch": 32, "width": 64, "learning_rate": 0.003}
    bert = lmtui.pretrain(story, "bert", **recipe, objective="masked")
    assert bert.accuracy > bert.setup.baseline_accuracy + 0.2
    inspector = lmtui.inspect(bert.path)
    assert inspector.fill("sat. a [MASK]og ran").masks[0].candidates[0].text == "d"
    preview = lmtui.preview(bert.path, excerpt=bert.setup.excerpt)
    assert lmtui.preview(bert.path).sample
    assert {kind for _, kind in preview.sample} >= {"given", "right"}


@pytest.mark.parametrize("objective", ["causal", "masked"])
def test_an_end_of_text_mark_is_one_token_wherever_the_text_is_cut(objective, small):
    text = "ab<|endoftext|>" * 99  # nine tenths end inside a mark
    setup = lmtui.pretrain(text, "out", **small | {"steps": 1}, objective=objective).setup
    assert setup.training_tokens + setup.validation_tokens == 3 * 99


def test_the_result_says_what_it_was_measured_on(gpt):
    (model,) = gpt.provenance.models
    assert (model.engine, model.parameters) == ("PyTorch fp32", gpt.setup.parameters)
    assert gpt.provenance.seeds == (0,) and gpt.provenance.data_sha256["text"]


def test_the_folder_holds_no_text_and_no_path(gpt):
    files = b"".join(each.read_bytes() for each in Path(gpt.path).rglob("*.json"))
    assert json.dumps(gpt.setup.excerpt, ensure_ascii=False).encode() not in files
    assert str(Path(gpt.path).parent).encode() not in files


def test_the_command_reads_a_file_and_prints_json(cli, story):
    Path("story.txt").write_text(story)
    done = cli("pretrain", "story.txt", "-o", "out", "--steps", 1, "--width", 16, "--json")
    assert done.json["path"] == str(Path("out").resolve())
    assert done.json["validation_loss"] == pytest.approx(math.log(258), abs=0.6)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--context", 1000], "too short"),
        (["--heads", 3], "does not divide"),
        (["--dropout", "nan"], "dropout must be"),
        (["--width", 4096, "--layers", 48, "--batch", 1024], "smaller --batch"),
        (["--device", "cuda:9"], "not available"),
        (["-o", "story.txt"], "exists already"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(flags, told, cli, story):
    Path("story.txt").write_text(story)
    done = cli("pretrain", "story.txt", "-o", "out", *flags)
    assert done.status == 2 and told in done.err and not Path("out").exists()


@pytest.mark.parametrize("text", ["", "hi"])
@pytest.mark.parametrize("vocabulary", [None, 300])
def test_next_to_no_text_is_too_short(text, vocabulary):
    with pytest.raises(lmtui.LmtuiError, match="too short"):
        lmtui.pretrain(text, "out", vocabulary=vocabulary)
