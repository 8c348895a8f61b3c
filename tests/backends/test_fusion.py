"""The compiled step. Its graphs are traced as on a GPU, and then run without generating code."""

import copy
from unittest.mock import Mock

import pytest
import torch
from exercising import exercise
from shapes import assert_plain, backend_for, random_model

from lmtui.backends.pytorch import backend as torch_backend
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.compilation import Compilation, placeholder_model
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.bench.random_models import runner_for
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings

pytestmark = pytest.mark.slow


class Tracer:
    def __init__(self):
        torch.compiler.reset()
        self.graphs, self.runs = [], 0

    def __call__(self, function, **options):
        return torch.compile(function, backend=self._keep, **options)

    def _keep(self, graph, inputs):
        self.graphs.append(graph.code)

        def run(*arguments):
            self.runs += 1
            return graph(*arguments)

        return run


def fused(backend, is_split=True):
    tracer = Tracer()
    backend.capture(lambda step: step)
    backend.captured.is_split = is_split  # which takes twice as long to trace
    backend.fuse(tracer)
    return tracer


@pytest.mark.parametrize("kind", ["llama", "llama4_text"])
def test_all_layers_share_whole_graphs_through_rewinds_and_batches(kind):
    backend = backend_for(kind)
    tracer = fused(backend)
    assert backend.note == ""
    graphs, runs = len(tracer.graphs), tracer.runs
    for ids, row in exercise(backend, rounds=2):
        assert_plain(backend.model, ids, row)
    assert tracer.runs > runs and len(tracer.graphs) == graphs <= 4
    ids = [10 + number % 7 for number in range(300)]  # a longer span, in other memory
    backend.logits(ids[:-1])
    runs = tracer.runs
    assert_plain(backend.model, ids, backend.logits(ids))
    assert tracer.runs == runs + 2


def test_our_own_kernels_do_not_make_each_layer_compile_anew():
    model = random_model("gpt2", num_hidden_layers=10)
    use_fast_kernels(model)
    tracer = fused(backend := TorchBackend(model), is_split=False)
    assert backend.note == "" and len(tracer.graphs) <= 4


def test_a_stand_in_gives_the_same_graphs_in_one_layers_memory():
    model = random_model("llama")
    placeholder = placeholder_model(type(model), model.config, model.dtype, model.device)
    first, second = placeholder.model.layers
    assert first.mlp.up_proj.weight is second.mlp.up_proj.weight
    backend = backend_for("llama")
    assert fused(type(backend)(placeholder), False).graphs == fused(backend, False).graphs


def test_a_compiler_that_is_wrong_leaves_the_captured_step():
    backend = backend_for("llama")
    backend.capture(lambda step: step)
    backend.fuse(lambda function, **_: lambda *given, **named: function(*given, **named) + 1)
    assert backend.note == "not fused: the compiled step gave other logits"
    backend.logits([1, 2])
    assert_plain(backend.model, [1, 2, 3], backend.logits([1, 2, 3]))


def test_a_later_command_fuses_before_it_decodes_if_the_step_is_cached(tmp_path, monkeypatch):
    def command(**changes):
        backend = TorchBackend(random_model("llama", **changes))
        backend.capture(lambda step: step)
        backend.compilation = Compilation(backend.model, TorchBackend)
        backend.logits([1, 2])
        assert not backend.captured.fused  # scoring does not wait for it
        backend.recall([1, 2, 3])
        assert_plain(backend.model, [1, 2, 3], backend.logits([1, 2, 3]))
        return backend

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    first = command()
    assert not first.captured.fused
    first.forked(adapter=True)
    first.fuse()  # as the app or --compile does
    assert first.forked(adapter=True).captured.fused
    assert command().forked(adapter=True).captured.fused
    assert not Compilation(first.model, TorchBackend).is_running()
    assert not command(intermediate_size=40).captured.fused
    monkeypatch.setattr(torch, "compile", lambda *_, **__: None)
    assert command().note.startswith("not fused") and not command().note  # it is not tried again


@pytest.mark.parametrize(("count", "beams"), [(1, 1), (2, 1), (1, 2)])
def test_every_way_to_answer_takes_a_cached_step(count, beams, monkeypatch):
    runner = runner_for(copy.deepcopy(random_model("llama")), "captured")
    backend = runner.model.backend
    backend.compilation = Mock(is_cached=True)
    monkeypatch.setattr(torch_backend, "mark_compiled", Mock())
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    settings = Settings(seed=0, max_tokens=2, beams=beams)
    list(runner.generate([Request.after([5, 6], settings)] * count))
    assert backend.captured.fused


def test_a_cache_folder_that_cannot_be_made_does_not_stop_a_load(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert not Compilation(random_model("llama"), TorchBackend).is_cached


@pytest.mark.parametrize("succeeds", [True, False])
def test_idle_time_fuses_the_step_only_once_its_compilation_has_ended(succeeds):
    class Pretend:
        is_cached = succeeds
        is_running = iter([True, False]).__next__

    backend, fusions = backend_for("llama"), []
    backend.capture(lambda step: step)
    backend.compilation, backend.fuse = Pretend, lambda: fusions.append(1)
    assert backend.use_idle_time() and not fusions
    assert not backend.use_idle_time() and not backend.use_idle_time()
    assert len(fusions) == succeeds
