"""The captured step, with a trace in place of a CUDA graph."""

import copy
import gc
import weakref
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
from exercising import exercise
from shapes import assert_plain, backend_for, random_model
from vectors import foreign_vector, random_directions, steered_logits

from lmtui.backends.intervention import Intervention
from lmtui.util.errors import LmtuiWarning

pytestmark = pytest.mark.slow


def traced(step):
    """Like a CUDA graph, a trace repeats the kernels and runs none of the model's Python."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step)()


def rerun(step):
    """Quicker than a trace, for tests of what happens around a step."""
    return step


def backend_of(model):
    from lmtui.backends.pytorch.backend import TorchBackend

    return TorchBackend(model)


def captured(kind, recorder=traced):
    backend = backend_for(kind)
    backend.capture(recorder)
    assert backend.note == ""
    return backend


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_rewinds_and_batches(kind):
    backend = captured(kind)
    for ids, row in exercise(backend, rounds=3):
        assert_plain(backend.model, ids, row)


@pytest.mark.parametrize("kind", ["gemma4_text", "gpt_neo"])
def test_models_with_caches_or_masks_of_their_own_are_captured(kind):
    backend, ids = captured(kind), [10 + number % 7 for number in range(40)]
    for length in (38, 39, 40):
        assert_plain(backend.model, ids[:length], backend.logits(ids[:length]))


@pytest.mark.parametrize("kind", ["gemma2", "gpt_oss", "llama4_text", "gemma4_text", "gpt_neo"])
def test_soft_caps_sinks_and_windows_are_split(kind, monkeypatch):
    from lmtui.backends.pytorch import attention

    backend = captured(kind, rerun)
    monkeypatch.setattr(attention, "split_attention", spy := Mock(wraps=attention.split_attention))
    for ids, row in exercise(backend, rounds=1):
        assert_plain(backend.model, ids, row)
    assert spy.call_count == backend.passes * backend.model.config.num_hidden_layers


def test_a_wrong_merge_of_the_splits_is_noticed_and_the_step_is_still_captured(monkeypatch):
    from lmtui.backends.pytorch import split_attention

    def equal_totals(*arguments):
        outputs, totals = by_products(*arguments)
        return outputs, totals.new_zeros(totals.shape)

    by_products = split_attention._by_products
    monkeypatch.setattr(split_attention, "_by_products", equal_totals)
    backend = backend_for("llama")
    backend.capture(rerun)
    assert backend.note == "slow on long texts: split attention gave other logits"
    assert not backend.captured.is_split
    for ids, row in exercise(backend, rounds=1):
        assert_plain(backend.model, ids, row)


def test_a_batch_of_32_is_recorded_three_times_in_129_steps():
    backend, tails = captured("llama", rerun), [[20 + number] for number in range(32)]
    before = backend.captured.recordings
    for step in range(129):
        tails = [[*tail, 10 + step % 7] for tail in tails]
        rows = backend.logits_after(list(range(3, 43)), tails)
    assert backend.captured.recordings - before == 3
    assert_plain(backend.model, [*range(3, 43), *tails[-1]], rows[-1])


def test_padding_does_not_switch_long_rope_on():
    backend, ids = captured("phi3", rerun), [10 + number % 7 for number in range(24)]
    backend.logits(ids[:21])
    assert_plain(backend.model, ids, backend.logits(ids))


@pytest.mark.parametrize(("kind", "recorder"), [("llama", None), ("llama", rerun), ("bloom", None)])
def test_a_nan_spoils_no_later_text(kind, recorder):
    model, bad, start = (
        copy.deepcopy(random_model(kind, tie_word_embeddings=False)),
        50,
        [10, 11, 12, 13],
    )
    model.get_input_embeddings().weight.data[bad] = float("nan")
    backend = backend_of(model)
    if recorder:
        backend.capture(recorder)
    for text in ([20, 21], [*start, 14]):  # one shares nothing with it, and one its start
        backend.reset()
        assert np.isnan(backend.logits([*start, 7, 8, 9, 7, 8, 9, bad])).all()
        assert_plain(model, text, backend.logits(text))
    if kind == "bloom":  # its tails have no slots in common
        return
    backend.logits_after(start, [[5, 6], [7, 8, 9, 9, bad]])
    for tail, row in zip([5, 7], backend.logits_after(start, [[5, 4], [7, 4]]), strict=True):
        assert_plain(model, [*start, tail, 4], row)


def test_a_recording_that_fails_after_loading_leaves_that_shape_eager():
    backend, ids = captured("llama", rerun), [10 + number % 7 for number in range(300)]
    backend.captured.recorder = failing = Mock(side_effect=RuntimeError("capture was invalidated"))
    backend.logits(ids[:297])
    with pytest.warns(LmtuiWarning, match="capture was invalidated.*eagerly"):
        for length in (298, 299, 300):
            assert_plain(backend.model, ids[:length], backend.logits(ids[:length]))
    assert failing.call_count == 1
    assert_plain(backend.model, [*ids, 8, 9], backend.logits_after(ids, [[7], [8, 9]])[1])


def test_nothing_is_collected_while_a_step_is_recorded():
    collecting = []
    captured("llama", lambda step: collecting.append(gc.isenabled()) or step)
    assert set(collecting) == {False} and gc.isenabled()


def test_a_cuda_capture_that_fails_is_ended_and_gives_up_its_pool(monkeypatch):
    import torch

    from lmtui.backends.pytorch.capture import CudaGraphs

    graph = Mock()
    cuda = Mock(CUDAGraph=lambda: graph, graph_pool_handle=iter("abc").__next__, stream=nullcontext)
    monkeypatch.setattr(torch, "cuda", cuda)
    record = CudaGraphs("cuda:0")
    with pytest.raises(RuntimeError):
        record(Mock(side_effect=["warm", RuntimeError()]))
    assert record(lambda: "logits")() == "logits"
    assert [call.args for call in graph.capture_begin.call_args_list] == [("a",), ("b",)]
    assert (graph.capture_end.call_count, graph.replay.call_count) == (2, 1)


@pytest.mark.parametrize("why", ["8-bit", "dynamic RoPE"])
def test_steps_that_read_from_the_card_are_not_tried(why):
    from transformers import BitsAndBytesConfig

    model = copy.deepcopy(random_model("llama"))
    if why == "8-bit":
        model.hf_quantizer = Mock(quantization_config=BitsAndBytesConfig(load_in_8bit=True))
    else:
        model.config.rope_parameters |= {"rope_type": "dynamic", "factor": 2.0}
    backend, recorder = backend_of(model), Mock()
    backend.capture(recorder)
    assert backend.note.startswith(f"eager: {why}") and not recorder.called


def test_closing_frees_the_weights_and_the_graphs_at_once(tmp_path, monkeypatch):
    from lmtui.backends.pytorch.compilation import Compilation

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    graphs = weakref.WeakSet()
    backend = backend_of(copy.deepcopy(random_model("llama")))
    backend.capture(lambda step: graphs.add(step) or step)
    backend.compilation = Compilation(backend.model, type(backend))
    backend.attach_adapter(lambda is_on, model=backend.model: None)
    backend.forked(adapter=True).logits([1, 2])
    weights = weakref.ref(backend.model.lm_head.weight)
    gc.disable()
    try:
        backend.close()
        assert weights() is None and not graphs
    finally:
        gc.enable()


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
