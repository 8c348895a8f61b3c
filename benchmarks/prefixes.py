"""Two conversations in turn beside the two apart, and reopening a long session beside reading it.

Usage: prefixes.py [TOKENS], the session's length. By default it is 4,000.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SMOL

import lmtui
from lmtui.backends.prefix_files import delete_prefixes, saved_prefixes
from lmtui.comparison.windows import sample_text
from lmtui.decoding.jobs import Generate
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings

LENGTH = int(sys.argv[1]) if sys.argv[1:] else 4000
TURNS, OPENING, MESSAGE, ANSWER = 3, LENGTH // 10, 20, 16


def answer(model, ids, tokens, session=""):
    settings = Settings(temperature=0, max_tokens=tokens, ban=tuple(model.tokenizer.end_ids))
    *written, done = model.events(Generate([Request.after(ids, settings)], session=str(session)))
    return [token.id for token in written], done


def converse(model, text, order):
    """Returns the seconds that two conversations take in this order, and the tokens read."""
    backend = model.local.backend
    backend.reset()
    before = backend.tokens_read
    chats, started = [text[:OPENING], text[-OPENING:]], time.perf_counter()
    for which in order:
        ids = chats[which] + text[len(chats[which]) :][:MESSAGE]
        chats[which] = ids + answer(model, ids, ANSWER)[0]
    return time.perf_counter() - started, backend.tokens_read - before


def in_turn(model, text):
    answer(model, text[:MESSAGE], ANSWER)  # warms up
    orders = [0] * TURNS + [1] * TURNS, [0, 1] * TURNS
    runs = np.array([converse(model, text, order) for order in (*orders, *orders[::-1])])
    (apart, read_apart), (turns, read) = (runs[:2] + runs[:1:-1]) / 2
    print(
        f"  two in turn: {turns / apart:.2f}x the two apart ({turns:.2f} s and {apart:.2f} s; "
        f"{read:,.0f} and {read_apart:,.0f} tokens read)"
    )


def contest(backend, session):
    with lmtui.load(SMOL, backend=backend) as model:
        print(model.info.engine)
        text = (model.tokenizer.encode(sample_text()) * LENGTH)[:LENGTH]
        in_turn(model, text)
        model.local.backend.reset()
        written, read = answer(model, text, 1, session)
        model.runner.save_cache()
        later = text + written + text[:MESSAGE]
        answer(model, later, 1)
        unbroken = model.local.backend.logits(later)
    (file,) = (each for each in saved_prefixes() if each.session == session.stem)
    with Path(file.path).open("rb") as saved:
        if hasattr(os, "posix_fadvise"):  # so that it does come from the disk
            os.fsync(saved.fileno())
            os.posix_fadvise(saved.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with lmtui.load(SMOL, backend=backend) as model:
        _, reopened = answer(model, later, 1)
        difference = np.abs(model.local.backend.logits(later) - unbroken).max()
    print(
        f"  reopening {reopened.cached_tokens:,} tokens ({file.bytes / 1e6:.0f} MB), with a new "
        f"message: {read.prompt_seconds / reopened.prompt_seconds:.0f}x sooner than reading them "
        f"({reopened.prompt_seconds:.2f} s and {read.prompt_seconds:.2f} s); "
        f"the logits differ by at most {difference:g}"
    )


for backend in ("llama", "torch"):
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as stand_in:
        try:
            contest(backend, Path(stand_in.name))
        finally:
            delete_prefixes(Path(stand_in.name))
