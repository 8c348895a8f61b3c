"""Each kind of cache on PyTorch gives the logits of an uncached pass, and shares what it can."""

import numpy as np
import pytest
from exercising import exercise
from shapes import PACKED, STATEFUL, assert_plain, backend_for, plain_logits

from lmtui.backends.rows import Rows

pytestmark = pytest.mark.slow
PREFIX = [10 + number % 7 for number in range(100)]


@pytest.mark.parametrize("kind", PACKED | STATEFUL)
def test_any_order_of_rewinds_and_tails(kind):
    backend = backend_for(kind)
    for ids, row in exercise(backend, rounds=4):
        assert_plain(backend.model, ids, row)


@pytest.mark.parametrize("kind", PACKED)
def test_attention_models_score_a_tree_in_one_pass(kind):
    backend = backend_for(kind)
    backend.logits_after(PREFIX, [[20 + item, 4, label] for item in range(8) for label in (5, 6)])
    assert (backend.passes, backend.tokens_read) == (2, 100 + 8 * 4)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "lfm2", "mamba", "bloom"])
def test_other_models_keep_the_state_of_what_is_shared(kind):
    backend = backend_for(kind)
    for item in range(8):
        backend.logits_after(PREFIX, [[20 + item, 4, label] for label in (5, 6)])
    assert backend.tokens_read == 100 + 8 * 4


def score_options(backend, prefix, questions, options):
    """Checks every token of each option after each question, and returns the passes it took."""
    texts = [(question + option, len(question)) for question in questions for option in options]
    picks = [(ids[:at], ids[at]) for ids, given in texts for at in range(given, len(ids))]
    found = [value for value, _ in backend.logprobs_after(prefix, picks)]
    wanted = []
    for ids, given in texts:
        rows = Rows(plain_logits(backend.model, prefix + ids)).log_softmax()[len(prefix) :]
        wanted += [rows[at - 1, ids[at]] for at in range(given, len(ids))]
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    return backend.passes


@pytest.mark.parametrize("kind", ["gemma4_text", "qwen3_5_text", "lfm2", "bloom", "gpt_neo"])
def test_an_option_takes_no_pass_for_each_of_its_tokens(kind):
    questions, options = [[20, 21], [22, 23, 24]], [list(range(30, 38)), list(range(40, 45))]
    passes = score_options(backend_for(kind), PREFIX[:12], questions, options)
    assert passes == (2 if kind in PACKED else 4)  # the prefix, each question, all options


@pytest.mark.parametrize("kind", ["mamba", "gpt_neo", "openai-gpt"])
def test_options_that_fill_the_context_are_not_padded_past_it(kind):
    backend, prefix = backend_for(kind), (PREFIX * 6)[:588]
    tails = [[20] * at for at in range(9, 13)] + [[21] * at for at in range(1, 9)]
    rows = backend.logits_after(prefix, tails)
    assert_plain(backend.model, prefix + tails[3], rows[3])
    assert_plain(backend.model, prefix + tails[-1], rows[-1])


def test_the_rows_of_a_tree_are_picked_where_the_last_states_are():
    """On several cards, accelerate moves every tensor among the arguments to the first."""
    backend, seen = backend_for("llama"), []

    def note(module, inputs, named):
        seen.append(named.get("logits_to_keep"))

    head, shapes = backend.model.get_output_embeddings(), []
    with (
        backend.model.register_forward_pre_hook(note, with_kwargs=True),
        head.register_forward_hook(lambda module, inputs, output: shapes.append(output.shape)),
    ):
        backend.logits_after(PREFIX, [[20, 21, 22], [23, 24]])
    assert all(isinstance(each, int | None) for each in seen) and shapes[-1] == (1, 2, 64)


@pytest.mark.parametrize("kind", ["gemma3_text", "qwen3_5_text", "mamba"])
def test_sequences_of_unequal_lengths_decode_in_one_pass(kind):
    backend, tails = backend_for(kind), [[20], [21, 22], [23, 24, 25]]
    backend.logits_after(PREFIX, tails)
    passes, tokens = backend.passes, backend.tokens_read
    backend.logits_after(PREFIX, [[*tail, 9] for tail in tails])
    assert (backend.passes - passes, backend.tokens_read - tokens) == (1, 3)


def test_a_hybrid_goes_back_to_a_checkpoint_when_a_turn_is_rewritten():
    backend = backend_for("qwen3_5_text")
    backend.logits(PREFIX)
    backend.logits([*PREFIX, 3])
    before, rewritten = backend.tokens_read, [*PREFIX[:-2], 30, 31]
    assert_plain(backend.model, rewritten, backend.logits(rewritten))
    assert backend.tokens_read - before == 8


def test_packing_that_gives_other_logits_is_given_up(monkeypatch):
    from lmtui.backends.pytorch.packed import PackedPasses

    branch = PackedPasses.branch
    monkeypatch.setattr(PackedPasses, "branch", lambda *given: branch(*given).flip(0))
    backend, tails = backend_for("llama"), [[20], [21, 22]]
    for tail, row in zip(tails, backend.logits_after(PREFIX, tails), strict=True):
        assert_plain(backend.model, PREFIX + tail, row)


def test_long_rope_on_both_sides_of_the_original_length():
    backend = backend_for("phi3")
    backend.chunk = 8  # so that the early chunks of a long text lie within the original length
    for length in (23, 24, 25, 26, 60, 20):
        assert_plain(backend.model, PREFIX[:length], backend.logits(PREFIX[:length]))
    rows = np.concatenate([block.numpy() for block in backend.rows(PREFIX[:40], 1)])
    np.testing.assert_allclose(rows, plain_logits(backend.model, PREFIX[:40]), atol=1e-3)
