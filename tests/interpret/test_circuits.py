"""The heads behind GPT-2's choice of a name, against figures from hooks on plain transformers."""

import numpy as np
import pytest
from support import GPT2

from lmtui import LmtuiError, LmtuiWarning
from lmtui.interpret import patching
from lmtui.render import circuits
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow
CLEAN = "When John and Mary went to the shops, John gave the bag to"
CORRUPT = "When John and Mary went to the shops, Mary gave the bag to"
NAMES = {"answer": " Mary", "versus": " John"}
DIRECT = {(10, 10): 1.685, (10, 7): 1.299, (11, 1): 0.591, (11, 8): -0.982}
PATCHED = {(6, 6): -2.025, (9, 7): -1.999, (9, 11): -1.551, (10, 10): -1.613, (11, 8): -4.042}
ABLATED = {"10.10": 2.663, "9.7": 2.021, "11.8": 3.686}
INDUCTION_HEADS = {(6, 6), (7, 10), (8, 11), (6, 2), (8, 3)}


def near(inspector, wanted):
    return pytest.approx(wanted, abs=0.05 if "llama" in inspector.engine else 0.01)


def cells(rows, heads):
    return {(layer, head): rows[layer - 1][head - 1] for layer, head in heads}


def difference(inspector, text):
    ids = inspector.encode(text).ids if isinstance(text, str) else text
    (logits,) = inspector.view.run(ids)
    return logits[inspector.token_of(" Mary", ids)] - logits[inspector.token_of(" John", ids)]


def test_direct_effects_and_induction_heads(either_gpt):
    found = either_gpt.heads(CLEAN, **NAMES)
    assert found.logit_difference == near(either_gpt, 2.873)
    assert cells(found.direct, DIRECT) == near(either_gpt, DIRECT)
    scores = np.array(found.induction)
    assert {(row + 1, column + 1) for row, column in np.argwhere(scores > 0.6)} == INDUCTION_HEADS
    assert all(0.85 < score < 0.95 for score in cells(scores, INDUCTION_HEADS).values())
    assert found.previous_token[4][11] == np.max(found.previous_token) > 0.98


def test_patching_by_head(either_gpt, monkeypatch):
    """Only the cells with known figures are run, since llama.cpp takes a pass for each."""
    by_head = patching._by_head

    def only_known(view, clean, todo):
        rows = by_head(view, clean, todo)
        todo[:] = [each for each in todo if (each.patch.point.layer, each.column + 1) in PATCHED]
        return rows

    monkeypatch.setattr(patching, "_by_head", only_known)
    found = either_gpt.patch(CLEAN, CORRUPT)
    assert (found.answer, found.versus) == (" Mary", " John")
    assert (found.clean, found.corrupt) == near(either_gpt, (2.873, -2.803))
    assert cells(found.heads, PATCHED) == near(either_gpt, PATCHED)


def test_the_logit_differences_after_a_start_token(either_gpt):
    found = [difference(either_gpt, [50256, *either_gpt.encode(t).ids]) for t in (CLEAN, CORRUPT)]
    assert found == near(either_gpt, [3.337, -3.202])


def test_a_head_that_is_off_is_off_in_every_view(either_gpt):
    for head, wanted in ABLATED.items():
        either_gpt.apply(ablate=head)
        assert difference(either_gpt, CLEAN) == near(either_gpt, wanted)
    last = either_gpt.lens(CLEAN, answer=" John").rows[-1]
    assert np.log(last.candidates[0].p / last.answer_p) == near(either_gpt, ABLATED["11.8"])
    assert either_gpt.engine.endswith("head 11.8 off")
    either_gpt.apply()
    assert difference(either_gpt, CLEAN) == near(either_gpt, 2.873)


def test_the_first_map_is_empty_and_comes_at_once(gpt):
    first = next(patching.PatchActivations(CLEAN, CORRUPT, by=patching.KINDS).inspect(gpt, ignore))
    assert first.heads == [[None] * 12] * 12
    assert first.positions == [[first.corrupt] * 9 + [None] * 5] * 13


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (CLEAN, {}, "the same"),
        (CLEAN.replace(", John", ", Johannesburg"), {}, "14 tokens and the corrupt one 15"),
        (CORRUPT, {"answer": " Johannesburg"}, "is 2 tokens"),
        (CORRUPT, {"answer": ""}, "empty"),
        (CORRUPT, {"answer": " John", "versus": " John"}, "Both answers"),
        (CORRUPT, {"by": "heads"}, "Did you mean 'head'"),
    ],
)
def test_what_cannot_be_patched_is_refused(gpt, corrupt, options, message):
    with pytest.raises(LmtuiError, match=message):
        gpt.patch(CLEAN, corrupt, **options)


def test_a_word_without_its_space_is_warned_of(gpt):
    with pytest.warns(LmtuiWarning, match="no space before it"):
        assert gpt.lens(CLEAN, answer="Mary").first_leads is None


def test_the_command_takes_the_heads_that_are_off(cli):
    found = cli("heads", CLEAN, "-m", GPT2, "--versus", " John", "--ablate", "10.10", "--json").json
    assert found["logit_difference"] == pytest.approx(ABLATED["10.10"], abs=0.01)
    assert found["direct"][9][9] == 0 and np.shape(found["induction"]) == (12, 12)


@pytest.mark.parametrize(("clean", "cell"), [(0.12, 0.68), (0.6, 3.4)])
def test_no_share_is_drawn_of_a_gap_that_is_none(clean, cell):
    found = patching.Patching(
        **dict.fromkeys(("model", "answer", "versus"), ""),
        **{"tokens": ["a"], "corrupt_tokens": ["b"], "answer_id": 0, "versus_id": 1},
        **{"clean": clean, "corrupt": 0, "heads": [[cell]], "positions": [[cell]]},
    )
    for shown in (circuits.patched_heads(found), circuits.patched_positions(found)):
        assert shown.reading((0, 0)) == f"+{cell:.2f}"
