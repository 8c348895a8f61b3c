"""The captured step, with a trace in place of a CUDA graph."""

import numpy as np
import pytest
from exercising import exercise
from shapes import assert_plain, backend_for
from vectors import foreign_vector, random_directions, steered_logits

from lmtui.backends.intervention import Intervention

pytestmark = pytest.mark.slow


def traced(step):
    """Like a CUDA graph, a trace repeats the kernels and runs none of the model's Python."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step)()


def captured(kind):
    backend = backend_for(kind)
    backend.capture(traced)
    assert backend.note == ""
    return backend


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_rewinds_and_batches(kind):
    backend = captured(kind)
    for ids, row in exercise(backend, rounds=3):
        assert_plain(backend.model, ids, row)


def test_a_cache_that_grows_is_captured_once_for_each_size():
    backend, ids = captured("llama"), [10 + number % 7 for number in range(260)]
    before = backend.captured.recordings
    for text in [*(ids[:n] for n in range(253, 259)), [*ids[:254], 9], [*ids[:254], 9, 8]]:
        assert_plain(backend.model, text, backend.logits(text))
    assert backend.captured.recordings - before == 2


def test_padding_may_lie_past_the_last_position():
    backend, ids = captured("gpt2"), [10 + number % 7 for number in range(600)]
    backend.logits(ids[:597])
    assert_plain(backend.model, ids, backend.logits(ids))


@pytest.mark.parametrize(
    ("recorder", "why"),
    [(lambda step: step().clone, "gave other logits"), (lambda step: 1 / 0, "failed")],
)
def test_a_bad_capture_falls_back_to_eager(recorder, why):
    backend = backend_for("llama")
    backend.capture(recorder)
    assert why in backend.note
    backend.logits([1, 2])
    assert_plain(backend.model, [1, 2, 3], backend.logits([1, 2, 3]))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_replays_write_transformers_own_text_and_run_no_model_code(kind):
    import torch

    backend, ids, calls = captured(kind), [10, 11, 12], []
    model = backend.model
    wanted = model.generate(
        torch.tensor([ids]),
        max_new_tokens=12,
        min_new_tokens=12,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    text = wanted.sequences[0].tolist()
    backend.logits(ids[:1])
    backend.logits(ids[:2])  # by now a step of one token is recorded
    with model.get_input_embeddings().register_forward_hook(lambda *_: calls.append(1)):
        rows = [backend.logits(text[:length]).copy() for length in range(3, 15)]
    np.testing.assert_allclose(rows, torch.cat(wanted.logits), atol=1e-4)
    assert not calls


def test_a_steered_batch_and_its_baseline_match_hooks_on_transformers(tmp_path):
    backend, prefix, tails = captured("llama"), [10, 11, 12], [[7], [8, 9], [7, 5, 6]]
    model, directions = backend.model, random_directions([1], backend.target.width)
    path = foreign_vector(tmp_path / "v.gguf", directions)
    fork = backend.forked(adapter=True)
    assert fork.captured
    for strength in (1, -2):
        intervention = Intervention.of({path: strength})
        steered = backend.logits_after(prefix, tails, intervention=intervention)
        baseline = fork.logits_after(prefix, tails)
        for tail, row, plain in zip(tails, steered, baseline, strict=True):
            wanted = steered_logits(model, model.model.layers, prefix + tail, directions, strength)
            np.testing.assert_allclose(row, wanted, atol=1e-3)
            assert_plain(model, prefix + tail, plain)
        assert not np.allclose(steered, baseline, atol=0.01)
