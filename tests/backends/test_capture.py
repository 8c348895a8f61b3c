"""The captured step, with a trace in place of a CUDA graph."""

import pytest
from exercising import exercise
from shapes import assert_plain, backend_for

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
