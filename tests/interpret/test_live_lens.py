"""The lens that reads the backend's own passes, against the one that runs a pass of its own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import causal_checkpoint

import lmtui
from lmtui.backends import control_vector
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.interpret import live
from lmtui.interpret.inspector import Inspector
from lmtui.interpret.live import LiveLens, spread
from lmtui.util.progress import ignore

IDS = [40, 7, 99, 180, 7, 63, 250, 12, 99, 31]
SEEDED = lmtui.Settings(seed=3, max_tokens=12, ban=(1,))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return causal_checkpoint(tmp_path_factory.mktemp("live"), "plain")


@pytest.fixture(params=[pytest.param(b, marks=pytest.mark.slow) for b in ("torch", "llama")])
def parts(request, folder):
    with lmtui.load(folder, backend=request.param, quant="F16", context=128) as model:
        inspector = Inspector.of(model.local)
        yield model, inspector, LiveLens(inspector, model.local.backend)


def assert_as_uncached(found, inspector, ids):
    wanted = inspector.lens(ids[: found.index], answer=found.id).rows
    assert [row.answer_p for row in found.rows] == pytest.approx(
        [wanted[row.layer].answer_p for row in found.rows], rel=0.03
    )


def write(model, each_token=lambda ids: None):
    ids = list(IDS)
    for event in model.runner.generate([Request.after(IDS, SEEDED)]):
        if isinstance(event, Token):
            ids.append(event.id)
            each_token(ids)
    return ids


def test_a_token_costs_one_step_and_then_none(parts):
    model, inspector, lens = parts
    backend = model.local.backend
    backend.logits(IDS)
    before = backend.tokens_read
    found = [lens.at(Request.after(IDS), 70, 3, 1, ignore) for _ in range(2)]
    assert backend.tokens_read == before + 1 and found[0] == found[1]
    assert (found[0].index, [row.layer for row in found[0].rows]) == (10, [1, 2, 3])
    assert_as_uncached(found[0], inspector, IDS)


def test_it_shows_what_is_applied_and_nothing_from_before(parts, tmp_path):
    model, inspector, lens = parts
    vector = control_vector.ControlVector(
        {2: np.linspace(-3, 3, 32, dtype=np.float32)}, model.local.backend.target
    )
    (tmp_path / "push.gguf").write_bytes(control_vector.encode(vector))
    seen = set()
    for under in (UNCHANGED, Intervention.of(ablate="1.2"), Intervention.of("push.gguf", "3.1")):
        found = lens.at(Request.after(IDS, intervention=under), 70, 3, 1, ignore)
        inspector.run_under(under)
        assert_as_uncached(found, inspector, IDS)
        seen.add(found.rows[-1].answer_p)
    assert len(seen) == 3


def test_watching_adds_no_pass_and_changes_no_token(parts, monkeypatch):
    model, inspector, lens = parts
    monkeypatch.setattr(live, "SHARE_OF_TIME", np.inf)
    backend, frames = model.local.backend, []
    start = backend.passes
    watched = write(model, lambda ids: frames.append(lens.peek(ids, UNCHANGED, 2, 1)))
    middle = backend.passes
    lens.close()
    backend.reset()
    assert write(model) == watched and backend.passes - middle == middle - start
    shown = list(filter(None, frames))
    assert len(shown) > 6
    for found in shown:
        assert found.id == watched[found.index]
        assert_as_uncached(found, inspector, watched)


def test_no_pass_is_read_unless_a_frame_asks(parts):
    model, _, lens = parts
    write(model)
    assert not lens._readings


@pytest.mark.slow
def test_a_captured_step_is_run_eagerly_when_it_is_read(folder):
    from torch.fx.experimental.proxy_tensor import make_fx

    with lmtui.load(folder, backend="torch") as model:
        backend, inspector = model.local.backend, Inspector.of(model.local)
        backend.capture(lambda step: make_fx(step)())
        backend.logits(IDS)
        found = LiveLens(inspector, backend).at(Request.after(IDS), None, 3, 1, ignore)
        assert_as_uncached(found, inspector, IDS)
        assert backend.captured


@pytest.mark.slow
def test_its_last_row_is_the_bars_on_a_real_quantized_model(smol):
    ids, inspector = smol.tokenizer.encode("The capital of France is"), Inspector.of(smol.local)
    lens = LiveLens(inspector, smol.local.backend)
    try:
        found = lens.at(Request.after(ids), None, 8, 1, ignore)
        (best,) = smol.runner.predict(Request.after(ids, top=1)).candidates
    finally:
        lens.close()
    assert (found.answer, found.rows[-1].layer, found.rows[0].answer_rank > 1) == (" Paris", 30, 1)
    assert found.rows[-1].answer_p == pytest.approx(best.p, abs=1e-4)


@given(st.integers(1, 130), st.integers(1, 60))
def test_the_layers_shown_are_distinct_and_end_at_the_last(layers, rows):
    shown = spread(layers, rows)
    assert shown == sorted(set(shown)) and len(shown) == min(layers, rows)
    assert shown[0] >= 1 and shown[-1] == layers
