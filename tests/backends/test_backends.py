"""One contract for both backends: whatever came before, logits equal a fresh run's."""

import random

import gguf
import numpy as np
import psutil
import pytest
import torch
from support import (
    CAT,
    CAT_IDS,
    GPT2,
    SMALL,
    SMOL,
    plain_logprobs,
    request_for,
    softmax,
    tiny_model,
    written,
)

import lmtui
from lmtui import LmtuiError
from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.native import GgufModel
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.kernels import use_onednn
from lmtui.errors import OutOfMemoryError


@pytest.fixture(params=["torch", "llama"])
def backend(request, loaded, tiny):
    backend = loaded(tiny, request.param).local.backend
    backend.reset()
    return backend


def assert_true(row, model, ids, tolerance=0.03):
    np.testing.assert_allclose(np.log(softmax(row)), plain_logprobs(model, ids)[-1], atol=tolerance)


def test_reference_values(exact):
    result = exact.next(CAT, top=31, top_p=0.9)
    assert result.prompt_ids == CAT_IDS
    assert [each.text for each in result.candidates[:3]] == [" floor", " bed", " couch"]
    assert [each.p for each in result.candidates[:3]] == pytest.approx(
        [0.0764, 0.0653, 0.0541], abs=1e-4
    )
    assert (result.candidates[30].text, result.kept) == (" mat", 728)
    assert result.entropy_bits == pytest.approx(7.813, abs=1e-3)


def test_greedy_text(gpt2):
    assert (
        written(gpt2.generate(CAT, temperature=0, max_tokens=9))[1].text
        == " floor, and the cat was still asleep."
    )


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_probabilities_equal_transformers(loaded, name):
    model = loaded(name, "torch")
    for text in ("Steps:\n\n1. Mix 90817", "🦦鬱 日本語 a[i] + [/b]"):
        result = model.next(model.prompt(text, chat=False))
        assert result.prompt_ids == model.tokenizer.core.encode(text).ids
        true = np.exp(plain_logprobs(name, result.prompt_ids)[-1])
        assert [c.p for c in result.candidates] == pytest.approx(
            [true[c.id] for c in result.candidates], abs=1e-4
        )


def test_any_order_of_rewinds_and_branches(backend, tiny):
    chance, ids = random.Random(0), [5]
    for _ in range(20):
        ids = ids[: chance.randint(1, len(ids))] + chance.choices(
            range(100, 110), k=chance.randint(0, 9)
        )
        assert_true(backend.logits(ids), tiny, ids)
        tails = [chance.choices(range(100, 103), k=chance.randint(0, 3)) for _ in range(4)]
        for tail, row in zip(tails, backend.logits_after(ids, tails), strict=True):
            assert_true(row, tiny, ids + tail)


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


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("mistral", SMALL | {"sliding_window": 6}),
        ("mamba", {"hidden_size": 32, "num_hidden_layers": 2}),
        ("openai-gpt", {"n_embd": 32, "n_layer": 2, "n_head": 2}),
    ],
)
def test_caches_that_cannot_simply_be_cut(tmp_path, kind, config):
    folder = tiny_model(tmp_path / kind, kind, **config)
    backend, ids = lmtui.load(folder, backend="torch").local.backend, list(range(100, 120))
    for text in (ids, [*ids, 3], [*ids[:18], 4], [*ids[:15], 5]):
        assert_true(backend.logits(text), folder, text, 1e-3)
    assert_true(backend.logits_after(ids, [[1], [2]])[1], folder, [*ids, 2], 1e-3)


def write_mamba(path):
    writer, random = gguf.GGUFWriter(path, "mamba"), np.random.default_rng(0)
    sizes = {"context_length": 64, "embedding_length": 32, "block_count": 1, "vocab_size": 50}
    sizes |= {"feed_forward_length": 0, "attention.head_count": 0, "ssm.conv_kernel": 4}
    sizes |= {"ssm.inner_size": 64, "ssm.state_size": 16, "ssm.time_step_rank": 2}
    for key, size in sizes.items():
        writer.add_uint32(f"mamba.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    block = {"attn_norm.weight": 32, "ssm_in.weight": (128, 32), "ssm_out.weight": (32, 64)}
    block |= {"ssm_conv1d.weight": (64, 4), "ssm_conv1d.bias": 64, "ssm_x.weight": (34, 64)}
    block |= {"ssm_dt.weight": (64, 2), "ssm_dt.bias": 64, "ssm_a": (64, 16), "ssm_d": 64}
    shapes = {"token_embd.weight": (50, 32), "output_norm.weight": 32}
    for name, shape in (shapes | {f"blk.0.{part}": each for part, each in block.items()}).items():
        values = random.normal(0, 0.5, shape).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_recurrent_gguf_replays_what_it_cannot_cut(tmp_path):
    model = GgufModel(write_mamba(tmp_path / "mamba.gguf"))
    backend, ids = LlamaBackend(model), list(range(20))
    assert not backend.can_rewind
    for text in (ids, [*ids, 3], [*ids[:18], 4], [*ids[:15], 5]):
        fresh = LlamaBackend(model).logits(text)
        np.testing.assert_allclose(backend.logits(text), fresh, atol=1e-3)
    assert abs(fresh - LlamaBackend(model).logits([5])).max() > 0.01  # the state does matter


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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_the_kernels_for_amd_give_the_plain_logits(name):
    with lmtui.load(name, backend="torch") as model:
        use_onednn((backend := model.local.backend).model)
        for ids in (CAT_IDS, [*CAT_IDS, 13]):
            assert_true(backend.logits(ids), name, ids, 1e-3)


def traced(step):
    """Like a CUDA graph, a trace repeats the kernels and runs none of the model's Python."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step)()


def test_the_captured_step_through_growth_rewinds_and_branches(tmp_path):
    folder = tiny_model(tmp_path / "long", "llama", **SMALL | {"max_position_embeddings": 600})
    backend = lmtui.load(folder, backend="torch").local.backend
    backend.capture(traced)
    assert backend.note == ""
    ids = list(range(100, 360))
    for text in [*(ids[:n] for n in range(253, 259)), [*ids[:254], 9], [*ids[:254], 9, 8]]:
        assert_true(backend.logits(text), folder, text, 1e-3)
    backend.logits_after(ids[:250], [[1, 2], [3]])
    assert_true(backend.logits([*ids[:250], 3]), folder, [*ids[:250], 3], 1e-3)
    assert backend._step.recordings == 3


@pytest.mark.parametrize(
    ("recorder", "why"),
    [(lambda step: step().clone, "other logits"), (lambda step: 1 / 0, "capture failed")],
)
def test_a_bad_capture_falls_back_to_eager(tiny, recorder, why):
    backend = lmtui.load(tiny, backend="torch").local.backend
    backend.capture(recorder)
    assert why in backend.note
    backend.logits([1, 2])
    assert_true(backend.logits([1, 2, 3]), tiny, [1, 2, 3], 1e-3)


def test_running_out_of_memory_does_not_spoil_the_next_request(loaded, tiny, monkeypatch):
    def full(*given):
        raise torch.OutOfMemoryError

    backend = loaded(tiny, "torch").local.backend
    with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError) as caught:
        patch.setattr(TorchBackend, "_run", full)
        backend.logits([9, 9, 9])
    assert caught.value.__context__ is None  # or its traceback would keep tensors alive
    assert_true(backend.logits([9, 9]), tiny, [9, 9], 1e-3)
