"""Log-likelihoods, hidden states and a script's logits processors, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from support import CAT, CAT_IDS, GPT2, plain_logprobs, plain_model, written

from lmtui import LmtuiError

pytestmark = pytest.mark.slow
FLOOR, END = 4314, 50256


def total(given, rest):
    rows = plain_logprobs(GPT2, given + rest)
    return sum(rows[len(given) + at - 1, token] for at, token in enumerate(rest))


def test_loglikelihoods_equal_transformers(gpt2):
    encode = gpt2.tokenizer.encode
    cases = {
        (CAT, " floor"): (CAT_IDS, [FLOOR]),
        (CAT + " ", "mat, asleep"): (CAT_IDS, encode(" mat, asleep")),
        ("", CAT): ([END], CAT_IDS),
        ("The ca", "t sat"): (encode("The ca"), encode("t sat")),  # " cat" would span the two
        (CAT, ""): (CAT_IDS, []),
    }
    found = gpt2.loglikelihood([*cases, (gpt2.prompt(CAT), " floor")])
    wanted = [total(*each) for each in (*cases.values(), cases[CAT, " floor"])]
    tolerance = 1e-3 if gpt2.info.backend == "torch" else 0.05
    assert [each.logprob for each in found] == pytest.approx(wanted, abs=tolerance)
    assert [each.is_greedy for each in found] == [True, False, False, False, True, True]
    assert gpt2.loglikelihood([]) == []


def test_an_ablation_applies_to_both(exact):
    (found,) = exact.loglikelihood([(CAT, " floor")], ablate="1.1")
    (floor,) = (each for each in exact.next(CAT, ablate="1.1").candidates if each.id == FLOOR)
    assert np.exp(found.logprob) == pytest.approx(floor.p, rel=1e-3) != pytest.approx(0.0764, 1e-3)
    ablated, plain = (
        exact.hidden_states(CAT, [0, 1], ablate="1.1"),
        exact.hidden_states(CAT, [0, 1]),
    )
    assert np.array_equal(ablated[0], plain[0]) and not np.allclose(ablated[1], plain[1])


def test_hidden_states_equal_transformers(gpt2):
    with torch.inference_mode():
        output = plain_model(GPT2)(torch.tensor([CAT_IDS]), output_hidden_states=True)
    wanted, found = torch.cat(output.hidden_states).numpy(), gpt2.hidden_states(CAT)
    assert found.shape == wanted.shape == (13, 5, 768)
    errors = np.linalg.norm(found - wanted, axis=2) / np.linalg.norm(wanted, axis=2)
    assert errors.max() < (1e-4 if gpt2.info.backend == "torch" else 0.01)
    np.testing.assert_allclose(gpt2.hidden_states(CAT, layers=[-1, 3]), found[[12, 3]], atol=1e-3)
    before_norm = torch.from_numpy(gpt2.hidden_states(CAT, 12, final_norm=False))
    normed = plain_model(GPT2).transformer.ln_f(before_norm).detach()
    np.testing.assert_allclose(normed, found[12], atol=1e-3)


@pytest.mark.parametrize("beams", [1, 2])
def test_transformers_own_processors_write_what_they_write_there(exact, beams):
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.5),
            transformers.SuppressTokensLogitsProcessor([FLOOR]),
            transformers.NoRepeatNGramLogitsProcessor(1),
        ]
    )
    wanted = plain_model(GPT2).generate(
        torch.tensor([CAT_IDS]), logits_processor=processors, max_new_tokens=5, num_beams=beams
    )
    events = exact.generate(
        CAT, temperature=0, max_tokens=5, beams=beams, logits_processor=processors
    )
    assert [each.id for each in written(events)[0]] == wanted[0, 5:].tolist()


def test_a_function_changes_the_draw_and_not_the_models_probabilities(gpt2):
    seen = []

    def no_floor(input_ids, scores):
        seen.append(input_ids[0].tolist())
        scores[:, FLOOR] = -torch.inf
        return scores

    floor = gpt2.next(CAT, logits_processor=no_floor).candidates[0]
    assert (floor.cut_by, floor.p_sampled) == ("processor", 0)
    assert floor.p == pytest.approx(0.0764, abs=2e-3) and seen == [CAT_IDS]
    assert gpt2.next(CAT).candidates[0].cut_by is None
    events = gpt2.generate(CAT, samples=2, max_tokens=2, top_k=1, logits_processor=no_floor)
    assert [each.text for each in events if hasattr(each, "id")][:2] == [" bed"] * 2
    assert [len(ids) for ids in seen] == [5, 5, 5, 6, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.loglikelihood((CAT, " mat")), "list of .context, continuation. pairs"),
        (lambda m: m.loglikelihood([(CAT, [1])]), "Pair 1 must be"),
        (lambda m: m.loglikelihood([(CAT, "a"), (" a" * 1025, " a")]), "Pair 2 has 1,026 tokens"),
        (lambda m: m.hidden_states([CAT]), "prompt must be"),
        (lambda m: m.hidden_states(CAT, [13]), "layers from 0 to 12, not 13"),
        (lambda m: m.hidden_states(CAT, "all"), "Each layer must be"),
        (lambda m: m.hidden_states(CAT, layer=1), "unknown argument 'layer'"),
        (lambda m: m.next(CAT, logits_processor=[1]), "must be a function"),
        (lambda m: m.next(CAT, logits_processor=lambda scores: scores), "must take"),
        (lambda m: m.next(CAT, logits_processor=lambda ids, scores: None), "returned NoneType"),
        (lambda m: m.next(CAT, logits_processor=lambda ids, scores: scores[0]), "of the shape"),
        (lambda m: m.next(CAT, logits_processor=lambda ids, scores: scores * np.nan), "NaN"),
        (lambda m: m.next(CAT, logits_processor=lambda ids, scores: scores - np.inf), "No token"),
    ],
)
def test_mistakes_get_a_clear_error(exact, call, message):
    with pytest.raises(LmtuiError, match=message):
        call(exact)
