import json
import re

import jsonschema
import pytest
import torch
from support import CAT, CAT_IDS, DISTIL, GPT2, plain_model, request_for, written

import lmtui
from lmtui import LmtuiError, Settings
from lmtui.decoding import generation
from lmtui.decoding.request import Request

pytestmark = pytest.mark.slow
REPEATS = "One red kite flew over the old grey harbour wall. " * 3 + "One red"


def test_beams_equal_transformers(gpt2):
    theirs = plain_model(GPT2).generate(
        torch.tensor([CAT_IDS]), num_beams=4, max_new_tokens=20, do_sample=False
    )
    tokens, done = written(gpt2.generate(CAT, beams=4, max_tokens=20))
    assert [token.id for token in tokens] == theirs[0, 5:].tolist()
    assert (
        done.text.startswith(" bed, her head resting on the side of the bed.")
        and len(done.beams) == 4
    )


def test_a_pause_changes_no_draw_even_with_state(exact):
    settings = Settings(
        seed=4, max_tokens=10, mirostat_tau=4.0, dry_multiplier=0.8, xtc_probability=0.5
    )
    whole, _ = written(exact.generate(CAT, settings))
    ids = [token.id for token in whole]
    rest, _ = written(
        exact.runner.generate(
            [
                Request(
                    ids=CAT_IDS + ids[:4],
                    answer_start=5,
                    spent=4,
                    mu=whole[3].mu,
                    settings=settings,
                )
            ]
        )
    )
    assert [token.id for token in rest] == ids[4:]


@pytest.mark.parametrize("draft", [None, DISTIL])
def test_speculation_changes_neither_text_nor_bars(exact, loaded, draft):
    settings = Settings(seed=2, temperature=0.5, max_tokens=24)
    request = request_for(exact.tokenizer.encode(REPEATS), settings)
    plain, _ = written(generation.generate(exact.local._replace(speculates=False), request))
    drafter = loaded(draft, "llama", "Q4_0").local.backend if draft else None
    fast, done = written(generation.generate(exact.local._replace(drafter=drafter), request))
    assert done.accepted > 8
    assert [token.id for token in fast] == [token.id for token in plain]
    assert [token.p for token in fast] == pytest.approx([token.p for token in plain], abs=1e-4)


def test_a_draft_model_is_loaded_beside_the_model():
    with lmtui.load(GPT2, backend="llama", draft=DISTIL) as model:
        assert model.local.drafter.parameters < model.info.parameters


def test_a_regex_with_multibyte_alternatives(gpt2):
    pattern = "(🦦|鬱|é){2}[0-9]"
    for seed in range(3):
        tokens, done = written(gpt2.generate(CAT, regex=pattern, temperature=3, seed=seed))
        assert re.fullmatch(pattern, done.text) and done.reason == "constraint"
    assert tokens[0].constraint_cut > 0.99 and tokens[0].candidates[0].cut_by == "constraint"


@pytest.mark.parametrize("backend", ["torch", "llama"])
def test_a_json_schema_over_50_seeds(loaded, tiny, backend):
    fields = {"ok": {"type": "boolean"}, "as": {"enum": ["é", "b"]}}
    schema = {
        "type": "object",
        "properties": fields,
        "required": [*fields],
        "additionalProperties": False,
    }
    for seed in range(50):
        events = loaded(tiny, backend).generate(
            "x", json_schema=json.dumps(schema), temperature=3, seed=seed
        )
        jsonschema.validate(json.loads(written(events)[1].text), schema)


def test_choices_and_a_schema_on_a_real_model(smol):
    assert written(smol.generate("Is ice cold?", choices=["yes", "no"]))[1].text in ("yes", "no")
    assert json.loads(
        written(smol.generate("A digit?", json_schema='{"enum": [1, 2]}'))[1].text
    ) in (1, 2)


@pytest.mark.parametrize(
    "bad",
    [
        {"regex": "(a"},
        {"json_schema": "{"},
        {"json_schema": '{"type": "no"}'},
        {"regex": "(a{1000}){1000}{"},
    ],
)
def test_a_bad_pattern_gets_a_message(smol, bad):
    with pytest.raises(LmtuiError, match="not valid"):
        list(smol.generate("hi", **bad))


def test_a_forbidden_token_cannot_be_taken(exact):
    with pytest.raises(LmtuiError, match="does not allow"):
        list(
            exact.runner.teacher_force(request_for(CAT_IDS, Settings(regex="a+")), [262], "chosen")
        )


def test_the_drawn_token_is_listed_whatever_its_rank(exact):
    (token,) = exact.runner.teacher_force(
        request_for(CAT_IDS, Settings()), exact.tokenizer.encode(" mat"), "chosen"
    )
    assert (token.candidates[-1].text, token.rank) == (" mat", 31)
