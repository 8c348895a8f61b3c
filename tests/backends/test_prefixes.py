"""A prefix that was set aside, in memory or on disk, gives the logits of an unbroken cache."""

import random
import stat
from pathlib import Path

import numpy as np
import pytest
from shapes import backend_for
from support import SMALL, SMOL, tiny_model
from test_capture import captured
from test_recurrent_gguf import write_hybrid, write_mamba

import lmtui
from lmtui.backends import prefix_files, prefixes
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.native import GgufModel
from lmtui.decoding.jobs import Generate
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings

pytestmark = pytest.mark.slow
GGUFS = {"mamba.gguf": write_mamba, "hybrid.gguf": write_hybrid}
KINDS = ["llama", "gemma3_text", "qwen3_5_text", "mamba", "bloom", *GGUFS]


def text(seed, length=50):
    return random.Random(seed).choices(range(3, 50), k=length)


def job(backend, ids, intervention=UNCHANGED):
    """Returns the logits after `ids`, and how many tokens were read for them."""
    backend.start_job()
    before = backend.tokens_read
    return backend.logits(ids, intervention=intervention), backend.tokens_read - before


def make(kind):
    if kind in GGUFS and not Path(kind).exists():
        GGUFS[kind](kind)
    backend = LlamaBackend(GgufModel(Path(kind))) if kind in GGUFS else backend_for(kind)
    backend.identity = kind
    return backend


def saved(backend, ids, session):
    job(backend, ids)
    backend.assign_prefix(session, ids)
    backend.save_prefixes(is_last=True)


@pytest.fixture(autouse=True)
def session(tmp_path, monkeypatch):
    monkeypatch.setenv("LMTUI_CACHE_DISK_GB", "1")
    monkeypatch.setattr("lmtui.util.paths.prefixes_dir", lambda: tmp_path / "data/lmtui/prefixes")
    monkeypatch.setattr(prefixes, "SHORTEST_SAVED", 40)
    (path := tmp_path / "session.jsonl").touch()
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_memory_and_disk_give_the_bits_of_an_unbroken_cache(kind, session):
    unbroken, broken, ids = make(kind), make(kind), text(0)
    job(unbroken, ids)
    saved(broken, ids, session)
    for later in ([*ids, 7], [*ids[:-2], 8]):  # it goes on, and then its end is rewritten
        job(broken, text(len(later)))
        row, read = job(unbroken, later)
        for backend in (broken, make(kind)):
            found, count = job(backend, later)
            np.testing.assert_array_equal(found, row)
            assert count == read
        assert read <= 8 or kind == "mamba"  # which cannot go on by several tokens on PyTorch


def test_a_model_with_no_cache_to_copy_reads_again(session):
    backend = make("openai-gpt")
    saved(backend, text(0), session)
    job(backend, text(1))
    assert not len(backend.prefixes) and not prefix_files.saved_prefixes()


def test_llama_can_rewind_a_restored_sliding_window(tmp_path):
    windowed = {"sliding_window": 8, "head_dim": 8, "max_position_embeddings": 256}
    folder = tiny_model(tmp_path / "model", "gemma2", **SMALL | windowed)
    with lmtui.load(folder, backend="llama", quant="F16") as model:
        backend, ids = model.local.backend, text(0, 100)
        job(backend, ids)
        row, _ = job(backend, [*ids[:60], 7])
        backend.reset()
        job(backend, ids)
        job(backend, text(1))
        found, read = job(backend, [*ids[:60], 7])
    np.testing.assert_array_equal(found, row)
    assert read == 1


def test_a_captured_step_is_not_recorded_again():
    backend, ids = captured("llama"), text(0)
    job(backend, ids)
    row, _ = job(backend, [*ids, 7])
    job(backend, text(1))
    backend.forget_row([*ids, 7])
    recordings = backend.captured.recordings
    found, read = job(backend, [*ids, 7])
    np.testing.assert_array_equal(found, row)
    assert (read, backend.captured.recordings) == (1, recordings)


def test_interventions_take_turns_and_never_share(session):
    backend, ids, ablated = make("llama"), text(0), Intervention.of(ablate="1.1")
    saved(backend, ids, session)
    assert job(backend, ids, ablated)[1] == 50
    for intervention in (UNCHANGED, ablated):
        row, read = job(backend, [*ids, 7], intervention)
        plain = backend_for("llama").logits([*ids, 7], intervention=intervention)
        np.testing.assert_allclose(row, plain, atol=1e-4)
        assert read == 1


def test_one_conversation_copies_nothing_and_a_sweep_copies_once():
    backend, ids = make("llama"), text(0)
    for turn in range(1, 4):  # the template drops each answer's thoughts
        backend.start_job()
        backend.recall(ids)
        backend.logits(ids + text(-turn, 40))
        ids = ids + text(turn + 9, 20)
    job(backend, ids)
    job(backend, ids[:-30])
    assert len(backend.prefixes) == 0
    backend.start_job()
    for seed in range(20, 30):
        backend.logits_after(text(seed), [[4], [5]])
    assert len(backend.prefixes) == 1
    assert job(backend, [*ids[:-30], 7])[1] == 1


def test_the_least_recently_used_leave_memory_and_disk(session):
    backend = make("llama")
    backend.prefixes.memory_budget = backend.prefixes.disk_budget = 30_000  # two of 12,800 bytes
    for seed in range(4):
        (path := session.with_stem(f"s{seed}")).touch()
        saved(backend, text(seed), path)
    assert [each.session for each in prefix_files.saved_prefixes()] == ["s3", "s2"]
    assert backend.prefixes.size == 25_600
    assert [job(backend, [*text(seed), 7])[1] for seed in (1, 0)] == [1, 51]


def test_a_displaced_prefix_is_saved_in_idle_time_and_no_other_text_is(session):
    backend = make("llama")
    job(backend, text(0))
    backend.assign_prefix(session, text(0))
    job(backend, text(0)[:20] + text(1))
    assert not prefix_files.saved_prefixes()
    while backend.save_prefixes():
        pass
    (file,) = prefix_files.saved_prefixes()
    assert prefix_files.read_header(Path(file.path)).ids == text(0)
    assert stat.S_IMODE(Path(file.path).stat().st_mode) == 0o600


def test_a_session_that_is_deleted_while_it_is_saved_leaves_nothing(session):
    backend = make("llama")
    job(backend, text(0))
    session.unlink()
    prefix_files.write(session, backend._copy(), 10**9)
    assert not prefix_files.saved_prefixes()


@pytest.mark.parametrize("kind", ["llama", "hybrid.gguf"])
def test_a_damaged_file_is_a_miss(kind, session):
    backend, ids, chance = make(kind), text(0), random.Random(0)
    saved(backend, ids, session)
    path = Path(prefix_files.saved_prefixes()[0].path)
    whole = path.read_bytes()
    header = whole.index(b"\n")
    places = [*chance.choices(range(header), k=15), *range(header, header + 40, 4), len(whole) - 9]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for data in (b"", whole[:-1], whole[:header], whole + b"x", b"[" * 9999, *flipped):
        path.write_bytes(data)
        backend.reset()
        assert job(backend, [*ids, 7])[1] == 51


def test_other_weights_and_settings_miss(fake, session):
    def cached(**options):
        with lmtui.load(fake, **{"backend": "llama", "quant": "F16"} | options) as model:
            request = Request.after(text(0), Settings(max_tokens=2))
            return model.result(Generate([request], session=str(session))).cached_tokens

    others = [{"quant": "Q8_0"}, {"context": 99}, {"repeatable": True}, {"backend": "torch"}]
    others.append({"backend": "torch", "dtype": "bfloat16"})
    assert [cached(**each) for each in ({}, *others)] == [0] * 6
    assert [cached(**each) for each in ({}, *others)] == [49] * 6


@pytest.mark.parametrize("engine", ["torch", "llama"])
def test_two_conversations_in_turn_read_what_they_read_apart(loaded, tiny, engine):
    model = loaded(tiny, engine)

    def converse(order):
        model.local.backend.reset()
        chats, cached = [text(0), text(1)], [[], []]
        for which in order:
            request = Request.after(chats[which] + text(2, 9), Settings(max_tokens=5, seed=1))
            *tokens, done = model.events(Generate([request]))
            chats[which] = request.ids + [token.id for token in tokens]
            cached[which].append(done.cached_tokens)
        return chats, cached

    chats, cached = converse([0, 1] * 3)
    assert (chats, cached) == converse([0, 0, 0, 1, 1, 1])
    assert cached == [[0, 63, 77]] * 2


def test_a_repeatable_real_model_stays_exact():
    with lmtui.load(SMOL, backend="llama", quant="Q8_0", repeatable=True, context=256) as model:
        backend = model.local.backend
        for ids in (text(0), text(1)):
            job(backend, ids)
        restored, read = job(backend, [*text(0)[:-5], 7, 8])
        backend.reset()
        np.testing.assert_array_equal(restored, job(backend, [*text(0)[:-5], 7, 8])[0])
    assert read == 2


def test_a_budget_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("LMTUI_CACHE_MEMORY_GB", "lots")
    with pytest.raises(lmtui.LmtuiError, match="LMTUI_CACHE_MEMORY_GB must be a number"):
        make("llama")
