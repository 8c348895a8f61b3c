"""Any token, as the transcript and the bars draw it."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, SMOL

from lmtui import ModelOptions
from lmtui.backends.loading import open_tokenizer
from lmtui.decoding.events import Candidate, Guess, Prediction
from lmtui.interpret.lens import LensRow
from lmtui.interpret.live import TokenLens
from lmtui.render import bars
from lmtui.render.lines import length, plain
from lmtui.render.token_lens import token_lens
from lmtui.ui.flow import Flow
from lmtui.util.progress import ignore


def tokenizer_of(name):
    return open_tokenizer(ModelOptions(model=str(name)), ignore)


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_every_token_renders_with_no_control_code(name):
    tokenizer, flow, shown = tokenizer_of(name), Flow(), []
    pieces = [tokenizer.piece(token) for token in range(tokenizer.size)]
    for piece in pieces:
        flow.append(piece.decode(errors="backslashreplace"))
    for start in range(0, len(pieces), 10):
        some = [
            Candidate(at, "", 0.01, 0.01, None, at + 1, p.hex())
            for at, p in enumerate(pieces[start : start + 10])
        ]
        prediction = Prediction(
            entropy_bits=1, rest=0, vocabulary=99, kept=1, constraint_cut=None, candidates=some
        )
        shown += bars.candidates(prediction, some, 0, 40, bars.columns(prediction))
    assert max(map(length, shown)) == 40
    shown += [flow.line(row, str, None) for row in flow.positions()]
    assert {c for c in set(plain(shown)) if unicodedata.category(c) in ("Cc", "Cs")} == {"\n"}
    assert "\u202e" not in plain(shown)


@given(st.lists(st.text("ab \n鬱\x1b", max_size=12), max_size=30), st.integers(0, 30))
def test_wrapping_keeps_every_letter_within_the_width(texts, keep):
    flow = Flow()
    flow.resize(11)
    for text in texts:
        flow.append(text)
    flow.truncate(keep)
    lines = [flow.line(row, str, None) for row in flow.positions()]
    assert max(map(length, lines)) <= 10
    assert "".join(plain(lines).split()) == "".join(
        "".join(texts[:keep]).replace("\x1b", "^[").split()
    )


@pytest.mark.parametrize("width", [24, 29, 31, 50])
def test_the_lens_has_a_gap_between_its_titles(width):
    found = TokenLens(0, 1, "ill", 2, [LensRow(1, [Guess(1, "ill", 0.5)], 0.5, 1)])
    header, row = token_lens(found, width, 9)
    assert plain([header]).split() == ["layer", "top", "ill", "rank"]
    assert length(header) == length(row) == width


def test_the_lens_folds_the_layers_in_which_nothing_happens():
    odds = [1e-6] * 26 + [0.1, 0.6, 0.9, 0.91]
    rows = [
        LensRow(layer, [Guess(1 if p > 0.5 else 100 + layer, "top", 0.5)], p, 1 if p > 0.5 else 9)
        for layer, p in enumerate(odds, 1)
    ]

    def layers(height):
        lines = token_lens(TokenLens(0, 1, "top", 30, rows), 40, height)
        return [plain([line]).split()[0] for line in lines[1:]]

    assert layers(30) == ["1–26", "27", "28", "29–30"]
    assert layers(4) == ["1–27", "28", "29–30"]
