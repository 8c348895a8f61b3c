"""Passes shrink to the memory that there is, on a pretend device that has little."""

import numpy as np
import pytest
import torch
from shapes import backend_for, plain_logits

from lmtui.backends.pytorch import backend as torch_backend
from lmtui.backends.pytorch.loading import explained
from lmtui.backends.pytorch.rows import TensorRows
from lmtui.backends.rows import Rows
from lmtui.inspection.torch_view import HookedTorchModel
from lmtui.util.errors import OutOfMemoryError

pytestmark = pytest.mark.slow
IDS = [(7 * at) % 60 + 3 for at in range(200)]
FULL = {
    "cuda": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    "mps": RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.07 GB)."),
}


def with_room_for(rows, backend, error, sizes):
    """Has the output layer fail on more than so many rows."""

    def check(module, inputs, output):
        sizes.append(output.shape[:-1].numel())
        if sizes[-1] > rows:
            raise error

    return backend.model.get_output_embeddings().register_forward_hook(check)


@pytest.mark.parametrize("device", FULL)
def test_a_block_that_does_not_fit_is_halved(device):
    backend, sizes = backend_for("llama"), []
    with with_room_for(60, backend, FULL[device], sizes):
        found = np.concatenate([block.numpy() for block in backend.rows(IDS, 1)])
    assert sizes == [200, 100, 50, 50, 50, 50]
    np.testing.assert_allclose(found, plain_logits(backend.model, IDS), atol=1e-3)


def test_so_is_a_pack_of_continuations():
    backend, picks = backend_for("llama"), [(IDS[5:at], IDS[at]) for at in range(6, 200)]
    with with_room_for(60, backend, FULL["mps"], []):
        found = [value for value, _ in backend.logprobs_after(IDS[:5], picks)]
    plain = Rows(plain_logits(backend.model, IDS)).log_softmax()
    np.testing.assert_allclose(found, plain[range(5, 199), IDS[6:]], atol=1e-3)


def test_blocks_are_sized_from_the_free_memory(monkeypatch):
    backend = backend_for("llama")
    monkeypatch.setattr(torch_backend, "free_bytes", lambda device: 80 * backend.vocabulary * 16)
    assert [len(block) for block in backend.rows(IDS, 1)] == [80, 80, 40]


@pytest.mark.parametrize("device", FULL)
def test_a_full_device_is_named_as_the_cause(device):
    backend = backend_for("llama")
    view = HookedTorchModel("m", backend.model)
    with with_room_for(0, backend, FULL[device], []):
        for run in (lambda: list(backend.rows(IDS, 1)), lambda: view.run(IDS)):
            with pytest.raises(OutOfMemoryError, match="ran out of memory"):
                run()
    with pytest.raises(OutOfMemoryError, match="does not fit"), explained("m"):
        raise FULL[device]


def test_another_failure_is_not_taken_for_one():
    backend, sizes = backend_for("llama"), []
    with with_room_for(0, backend, RuntimeError("shapes"), sizes), pytest.raises(RuntimeError):
        list(backend.rows(IDS, 1))
    assert sizes == [200]


def test_rows_that_are_reduced_in_slices_give_the_plain_figures():
    chance = np.random.default_rng(0)
    logits, other = chance.normal(size=(2, 75, 40)).astype(np.float32)
    ours, plain = TensorRows(torch.from_numpy(logits)), Rows(logits)
    places, tokens = chance.integers(75, size=90).tolist(), chance.integers(40, size=90).tolist()
    for reduce in (
        lambda rows: rows.log_softmax(),
        lambda rows: rows.logprobs(places, tokens),
        lambda rows: rows.divergence_from(Rows(other).log_softmax()),
        lambda rows: np.column_stack(rows.summary(places, tokens, 3)),
    ):
        np.testing.assert_allclose(reduce(ours), reduce(plain), atol=1e-5)


def test_a_check_that_ran_out_of_memory_is_made_again():
    backend, tails = backend_for("llama"), [[20], [21, 22]]
    with with_room_for(0, backend, FULL["cuda"], []), pytest.raises(OutOfMemoryError):
        backend.logits_after(IDS[:5], tails)
    with with_room_for(99, backend, FULL["cuda"], sizes := []):
        backend.logits_after(IDS[:5], tails)
    assert len(sizes) > backend.passes == 2
