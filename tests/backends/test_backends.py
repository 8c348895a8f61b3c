"""One contract for both backends: whatever came before, logits equal a fresh run's."""

import numpy as np
import psutil
import pytest
import torch
from exercising import exercise
from support import (
    SMALL,
    plain_logprobs,
    request_for,
    softmax,
    tiny_model,
    written,
)

import lmtui
from lmtui import LmtuiError
from lmtui.backends.intervention import Intervention
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.util.errors import OutOfMemoryError

pytestmark = pytest.mark.slow


@pytest.fixture(params=["torch", "llama"])
def backend(request, loaded, tiny):
    backend = loaded(tiny, request.param).local.backend
    backend.reset()
    return backend


def assert_true(row, model, ids, tolerance=0.03):
    np.testing.assert_allclose(np.log(softmax(row)), plain_logprobs(model, ids)[-1], atol=tolerance)


def test_any_order_of_rewinds_and_tails(backend, tiny):
    for ids, row in exercise(backend, rounds=6):
        assert_true(row, tiny, ids)


def test_more_tails_than_one_pass_holds(backend, tiny):
    tails = [[100 + number, 7] for number in range(70)]
    rows = backend.logits_after([5, 6], tails)
    for number in (0, 34, 69):
        assert_true(rows[number], tiny, [5, 6, *tails[number]])


def test_nothing_cached_outlives_a_change_of_intervention(loaded, tiny):
    model = loaded(tiny, "torch").local.backend.model
    backend, head = TorchBackend(model), model.get_output_embeddings()
    scale = {"now": 1.0}
    with head.register_forward_hook(lambda module, inputs, logits: logits * scale["now"]):
        backend.attach_adapter(lambda is_on: scale.update(now=2.0 if is_on else 1.0))
        adapted = backend.logits([5, 6])
        bare = backend.logits([5, 6], intervention=Intervention(adapter=False))
        np.testing.assert_allclose(adapted, 2 * bare, atol=1e-5)
        np.testing.assert_allclose(backend.logits([5, 6]), adapted)


def test_cancel_in_the_second_chunk(backend, tiny, monkeypatch):
    def cancel(progress):
        if progress.done:
            raise KeyboardInterrupt

    monkeypatch.setattr(backend, "chunk", 16)
    first = list(range(100, 150))
    backend.logits(first)
    with pytest.raises(KeyboardInterrupt):
        backend.logits(list(range(200, 250)), cancel)
    assert_true(backend.logits([*first, 7]), tiny, [*first, 7])


def test_a_pass_that_fails_halfway(backend, tiny, monkeypatch):
    forward = backend._forward
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            backend, "_forward", lambda *given, **named: (forward(*given, **named), 1 / 0)
        )
        backend.logits([1, 2, 3])
    assert_true(backend.logits([1, 2, 4]), tiny, [1, 2, 4])


def test_ids_are_checked_before_the_engine_sees_them(backend):
    for ids, cause in (
        ([], "empty"),
        ([10**6], "vocabulary"),
        ([-1], "vocabulary"),
        ([1] * 257, "context"),
    ):
        with pytest.raises(LmtuiError, match=cause):
            backend.logits(ids)


@pytest.mark.parametrize("name", ["torch", "llama"])
@pytest.mark.parametrize(("length", "new"), [(252, 4), (255, 1), (256, 0)])
def test_a_full_context_stops_and_says_so(loaded, tiny, name, length, new):
    tokens, done = written(
        loaded(tiny, name).runner.generate([request_for([7] * length, lmtui.Settings(seed=1))])
    )
    assert (len(tokens), done.reason) == (new, "context_full")


def test_a_long_context_holds_no_table_of_logits(tmp_path):
    folder = tiny_model(tmp_path / "long", "llama", **SMALL | {"max_position_embeddings": 32768})
    lmtui.convert(folder)
    before = psutil.Process().memory_info().vms
    with lmtui.load(folder, backend="llama", context=32768) as model:
        assert model.next("hi").candidates and model.info.context == 32768
        assert psutil.Process().memory_info().vms - before < 1e9  # such a table takes 6.4 GB


def test_padding_rows_are_never_drawn(tmp_path):
    folder = tiny_model(tmp_path / "padded", "qwen2", vocab_size=2 * 49152, **SMALL)
    tokens, _ = written(
        lmtui.load(folder, backend="torch").generate("hi", temperature=5, max_tokens=20)
    )
    assert max(token.id for token in tokens) < 49152


def test_running_out_of_memory_does_not_spoil_the_next_request(loaded, tiny, monkeypatch):
    def full(*given, **named):
        raise torch.OutOfMemoryError

    backend = loaded(tiny, "torch").local.backend
    with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError) as caught:
        patch.setattr(backend.model, "forward", full)
        backend.logits([9, 9, 9])
    assert caught.value.__context__ is None  # or its traceback would keep tensors alive
    assert_true(backend.logits([9, 9]), tiny, [9, 9], 1e-3)


def test_a_sliding_window_on_llama_cpp_survives_rewinds_and_tails(tmp_path):
    windows = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
    folder = tiny_model(
        tmp_path / "gemma", "gemma2", head_dim=32, query_pre_attn_scalar=32, **SMALL | windows
    )
    with lmtui.load(folder, backend="llama", quant="F16") as model:
        for ids, row in exercise(model.local.backend, rounds=6):
            assert_true(row, folder, ids, 0.06)
