"""Heat maps, plots and the contrast's bars, as text."""

import pytest

from lmtui.comparison.contrast import Continuation
from lmtui.interpret.attention import Attention
from lmtui.render import attention, scores
from lmtui.render.lines import length, plain
from lmtui.render.plot import Axes, Series, plot
from lmtui.render.scale import LEVELS, level, swatch
from lmtui.ui.terminal import as_ascii
from lmtui.ui.themes import load_theme

WEIGHTS = [[1.0, 0, 0], [0.7, 0.3, 0], [0.98, 0.0199, 0.0001]]
HEAD = Attention(
    model="m", causal=True, tokens=["a", "b", "c"], weights=WEIGHTS, overview=[WEIGHTS],
    layer=1, layers=1, head=1, heads=1,
)  # fmt: skip


def test_only_zero_is_blank():
    assert [level(share) for share in (0, 1e-12, 1, 7)] == [0, 1, LEVELS, LEVELS]
    assert [swatch(share, 1)[0] for share in (0, 1e-12, 0.25, 1)] == [" ", "▁", "▄", "█"]


@pytest.mark.parametrize("name", ["dark", "light"])
def test_each_level_has_a_colour_of_its_own(name):
    styles = load_theme(name).styles()
    assert len({styles[f"solid{n}"].bgcolor for n in range(LEVELS + 1)}) == LEVELS + 1


def test_with_sixteen_colours_the_blocks_can_be_seen():
    style = load_theme("16-colour").styles()["solid12"]
    assert style.color and not style.bgcolor


def test_attention_reads_without_colour():
    rows = plain(attention.heat_map(HEAD, None, 14, 9)).splitlines()[1:]
    assert [row.split() for row in rows] == [
        ["a", "100"],
        ["b", "70", "30"],
        ["c", "98", "2", "▁▁▁▁"],
    ]


def test_a_plot_is_in_braille_and_has_an_ascii_form():
    text = plain(plot([Series("", [(0, 0), (1, 1)])], 40, 5, Axes()))
    assert sum("\u2800" < char <= "\u28ff" for char in text) >= 25
    assert "?" not in as_ascii(text)


def continuation(tokens, p):
    return Continuation(
        source="given", opening="A", text="", tokens=tokens, p=p, perplexity=1, repetition=0
    )


def test_each_bar_stands_over_its_token():
    lines = scores.contrast([continuation([" cat", "s", " 猫", "\n"], [1, 0, 0.5, 1])], 40, 14)
    assert plain(lines[-2:]).splitlines() == [" ███▁ ▅▅█", " cats 猫↵"]


@pytest.mark.parametrize("size", [(55, 11), (75, 15), (115, 31), (195, 41)])
def test_a_contrast_has_every_token_and_starts_with_every_text(size):
    width, height = size
    lines = scores.contrast([continuation([" word"] * 80, [0.5] * 80)] * 4, width, height)
    assert plain(lines).count("word") == 320
    assert plain(lines[: max(height, 14)]).count("perplexity") == 4
    assert all(length(line) <= width for line in lines)
