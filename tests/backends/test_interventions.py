"""Steering and ablation in the backends: their numbers, and that nothing stale is served."""

import numpy as np
import pytest
from shapes import backend_for, plain_logits
from support import CAT, CAT_IDS, GPT2, plain_model, request_for, softmax, written
from test_capture import captured
from vectors import foreign_vector, random_directions, steered_logits

import lmtui
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.runner import LocalRunner
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow

CLEAN = "When John and Mary went to the shops, John gave the bag to"
MARY, JOHN = 5335, 1757


@pytest.fixture(params=["torch", "llama"])
def small(request, loaded, tiny):
    return loaded(str(tiny), request.param)


@pytest.fixture
def vector(tmp_path):
    return foreign_vector(tmp_path / "v.gguf", random_directions([1], 64))


def test_ablation_gives_the_known_logit_differences(gpt2):
    backend, ids = gpt2.local.backend, gpt2.tokenizer.encode(CLEAN)
    for heads, expected in (("10.10", 2.663), ("9.7", 2.021), ("11.8", 3.686), ((), 2.873)):
        row = backend.logits(ids, intervention=Intervention.of(ablate=heads))
        tolerance = 0.01 if gpt2.info.backend == "torch" else 0.05
        assert row[MARY] - row[JOHN] == pytest.approx(expected, abs=tolerance)


def test_mixed_vectors_give_the_probabilities_of_hooks_on_transformers(gpt2, tmp_path):
    first, second = random_directions([1, 5, 11], 768, 1), random_directions([5], 768, 1, seed=1)
    intervention = Intervention.of(
        {
            foreign_vector(tmp_path / "a.gguf", first, "gpt2"): 0.5,
            foreign_vector(tmp_path / "b.gguf", second, "gpt2"): -2,
        }
    )
    total = {number: 0.5 * each - 2 * second.get(number, 0) for number, each in first.items()}
    model = plain_model(GPT2)
    expected = softmax(steered_logits(model, model.transformer.h, CAT_IDS, total))
    backend = gpt2.local.backend
    assert np.abs(softmax(backend.logits(CAT_IDS)) - expected).max() > 0.02
    backend.logits(CAT_IDS[:-1], intervention=intervention)
    np.testing.assert_allclose(
        softmax(backend.logits(CAT_IDS, intervention=intervention)), expected, atol=2e-3
    )


def test_no_cache_outlives_a_change(small, tiny, vector):
    from lmtui.backends.pytorch.backend import TorchBackend

    backend, ids = small.local.backend, list(range(20, 30))
    changes = [
        UNCHANGED,
        Intervention.of({vector: 1}),
        Intervention.of({vector: -1}),
        Intervention.of({vector: -1}, "1.3"),
        Intervention.of(ablate="1.3"),
        Intervention.of(ablate=["1.4", "2.1"]),
    ]
    firsts = [
        TorchBackend(plain_model(tiny)).logits(ids, intervention=intervention)
        for intervention in changes
    ]
    assert len({row.round(1).tobytes() for row in firsts}) == len(changes)
    for at in (0, 1, 2, 1, 3, 4, 5, 3, 0, 5, 2, 0):
        row = backend.logits(ids, intervention=changes[at])
        np.testing.assert_allclose(row, firsts[at], atol=0.03)
        rows = backend.logits_after(ids[:-2], [ids[-2:], [7]], intervention=changes[at])
        np.testing.assert_allclose(rows[0], firsts[at], atol=0.03)


def test_speculation_writes_what_plain_decoding_writes_under_each_strength(
    small, vector, monkeypatch
):
    plain = LocalRunner(small.local._replace(speculates=False), ignore)
    unsteered = small.local.backend.forked(adapter=True)
    monkeypatch.setattr(unsteered, "weight_bytes", 0)  # or drafting would not be worth its cost
    drafting = LocalRunner(small.local._replace(speculates=True, drafter=unsteered), ignore)
    settings, texts = lmtui.Settings(temperature=0.0, max_tokens=12), set()
    drafts = 0
    for strength in (0, 3, -3):
        intervention = Intervention.of({vector: strength})
        request = request_for([5, 6, 7] * 4, settings, intervention=intervention)
        _, done = written(drafting.generate([request]))
        assert done.text == written(plain.generate([request]))[1].text
        texts.add(done.text)
        drafts += done.guessed
    assert len(texts) == 3
    assert drafts


def test_a_captured_step_follows_strengths_and_heads_without_new_recordings(tmp_path):
    backend, ids = captured("llama"), [10, 11, 12, 13]
    model, directions = backend.model, random_directions([1], backend.target.width)
    path = foreign_vector(tmp_path / "v.gguf", directions)
    counts = []
    for strength in (0, 1, -2, 0, 0.5):
        intervention = Intervention.of({path: strength})
        expected = steered_logits(model, model.model.layers, ids, directions, strength)
        np.testing.assert_allclose(
            backend.logits(ids, intervention=intervention), expected, atol=1e-3
        )
        counts.append(backend.captured.recordings)
    assert counts[0] < counts[1] == counts[-1]

    eager, rows = backend_for("llama"), []
    for head in ("1.1", "1.2"):
        intervention = Intervention.of(ablate=head)
        rows.append(backend.logits(ids, intervention=intervention))
        np.testing.assert_allclose(
            rows[-1], eager.logits(ids, intervention=intervention), atol=1e-3
        )
    assert not np.allclose(*rows, atol=1e-2)
    assert backend.captured.recordings == counts[-1] + 1


def test_the_model_is_clean_between_passes():
    backend, ids = backend_for("llama"), [10, 11, 12]
    before = plain_logits(backend.model, ids)
    assert not np.allclose(
        backend.logits(ids, intervention=Intervention.of(ablate="1.1")), before[-1]
    )
    np.testing.assert_array_equal(plain_logits(backend.model, ids), before)


def test_a_recurrent_model_is_steered_but_has_no_heads(tmp_path):
    backend, ids = backend_for("mamba"), [10, 11, 12]
    directions = random_directions([1], backend.target.width)
    intervention = Intervention.of(foreign_vector(tmp_path / "v.gguf", directions, "mamba"))
    expected = steered_logits(backend.model, backend.model.backbone.layers, ids, directions)
    backend.logits(ids[:-1], intervention=intervention)
    np.testing.assert_allclose(backend.logits(ids, intervention=intervention), expected, atol=1e-3)
    with pytest.raises(LmtuiError, match="finds no separate heads"):
        backend.logits(ids, intervention=Intervention.of(ablate="1.1"))


@pytest.mark.parametrize(("head", "why"), [("3.1", "layers from 1 to 2"), ("2.9", "from 1 to 8")])
def test_a_refused_head_leaves_the_backend_as_it_was(small, vector, head, why):
    backend, ids, intervention = small.local.backend, [5, 6, 7], Intervention.of(vector)
    before = backend.logits(ids, intervention=intervention).copy()
    with pytest.raises(LmtuiError, match=f"Head {head} of .* {why}"):
        backend.logits(ids, intervention=Intervention.of({vector: 5}, head))
    np.testing.assert_allclose(backend.logits(ids, intervention=intervention), before, atol=1e-4)


@pytest.mark.parametrize("samples", [1, 3])
def test_candidates_have_their_unsteered_probability(small, tiny, vector, samples):
    prompt = small.prompt("Once upon a time", chat=False)
    texts = [list(prompt.ids) for _ in range(samples)]
    events = small.generate(
        prompt, steer=vector, ablate="1.1", unsteered=True, samples=samples, max_tokens=4, seed=0
    )
    for token in [event for event in events if isinstance(event, lmtui.Token)]:
        plain = softmax(plain_logits(plain_model(tiny), texts[token.sample])[-1])
        for each in token.candidates:
            assert each.p_unsteered == pytest.approx(plain[each.id], rel=0.03)
        texts[token.sample].append(token.id)
    assert [len(text) for text in texts] == [len(prompt.ids) + 4] * samples


def test_the_comparison_reads_each_token_once_more_and_no_oftener(small, vector):
    backend, prompt = small.local.backend, small.prompt("A text that is new", chat=False)
    fork = backend.forked(adapter=True)
    before = backend.tokens_read + fork.tokens_read
    list(small.generate(prompt, steer=vector, unsteered=True, max_tokens=6, seed=0))
    assert backend.tokens_read + fork.tokens_read - before <= 2 * (len(prompt.ids) + 6)


def test_a_vector_is_limited_to_some_layers(gpt2, tmp_path):
    directions = random_directions(range(1, 12), 768, 1)
    path = foreign_vector(tmp_path / "all.gguf", directions, "gpt2")
    model, chosen = plain_model(GPT2), {number: directions[number] for number in (4, 5, 6)}
    expected = softmax(steered_logits(model, model.transformer.h, CAT_IDS, chosen, 0.5))
    found = gpt2.next(CAT, steer=f"{path}@5-7:0.5")
    assert found.provenance.models[0].applied == "all@5-7 +0.5"
    for each in found.candidates:
        assert each.p == pytest.approx(expected[each.id], abs=2e-3)
    for layers, told in (("20-30", "reaches from layer 2 to 12"), ("7-5", "from first to last")):
        with pytest.raises(LmtuiError, match=told):
            gpt2.next(CAT, steer=f"{path}@{layers}")


def test_an_architecture_that_llama_cpp_does_not_steer_is_refused(tiny, vector, monkeypatch):
    """Such a one, as plamo2 is, takes the vector and never adds it."""
    model = lmtui.load(tiny, backend="llama", quant="F16")
    before = model.next(CAT).candidates
    monkeypatch.setattr("llama_cpp.llama_set_adapter_cvec", lambda *given: 0)
    with pytest.raises(LmtuiError, match="ignores control vectors in layer 2"):
        model.next(CAT, steer=vector)
    assert model.next(CAT).candidates == before
