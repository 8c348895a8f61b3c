import pytest
from fake_model import CONTINUATION
from support import CAT, request_for

from lmtui import Settings
from lmtui.decoding.events import Done, Token
from lmtui.decoding.jobs import Generate

GREEDY = Settings(temperature=0.0)


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def generate(model, limit, *prompts_and_settings):
    """For each request: its text, its last token's finish, and its `Done`'s reason."""
    requests = [request_for(model.tokenizer.encode(p), s) for p, s in prompts_and_settings]
    events, results = list(model.events(Generate(requests, limit))), []
    for sample in range(len(requests)):
        own = [each for each in events if each.sample == sample]
        tokens = [each for each in own if isinstance(each, Token)]
        reason = next((each.reason for each in own if isinstance(each, Done)), None)
        results.append(("".join(each.text for each in tokens), tokens[-1].finish, reason))
    return results


def test_a_limit_pauses_each_request_and_ends_none(model):
    assert generate(model, 2, (CAT, GREEDY), ("The", GREEDY)) == [
        (" mat,", None, None),
        (" cat sat", None, None),
    ]


def test_an_ending_within_the_limit_is_an_ending(model):
    short = GREEDY.replace(max_tokens=2)
    assert generate(model, 2, (CAT, short), (" asleep", GREEDY)) == [
        (" mat,", "max_tokens", "max_tokens"),
        (".", "end", "end"),
    ]


def test_no_limit_writes_to_the_end(model):
    assert generate(model, None, (CAT, GREEDY)) == [(CONTINUATION, "end", "end")]
