"""The key of each answer's noise, and the race that `w` shows."""

import json

from driving import using

from lmtui import Settings
from lmtui.backends.noise import gumbel
from lmtui.backends.noise_key import NoiseKey
from lmtui.sessions.journal import Journal
from lmtui.sessions.store import find_session

SAMPLED = Settings(seed=7, top_k=4, max_tokens=6)


def keys(user):
    """For each answer on the screen, the seeds and turns that its tokens record."""
    answers = (each for each in user.branch.passages if each.turn.role == "assistant")
    settings = user.own.session.settings
    return [{(settings[t.settings].seed, t.turn) for t in each.tokens} for each in answers]


async def test_each_answer_records_its_turn_and_its_race_is_shown(fake):
    async with using(fake, settings=SAMPLED) as user:
        await user.ask("Hello")
        await user.ask("Again")
        assert keys(user) == [{(7, 0)}, {(7, 1)}]
        drawn = user.branch.answer.tokens[-1]
        await user.press("tab", "end", "w")
        await user.until("the race")
        told = " ".join(user.screen.replace("│", " ").split())
        assert f"wins: {drawn.text.replace(' ', '·')}," in told
        assert "seed 7, turn 1, place 5" in told and "another way" not in told
        assert f"{gumbel(NoiseKey(7, 1, 5), [drawn.token])[0]:+.2f}" in told


async def test_a_retry_a_rival_and_an_edit_keep_the_turn(fake):
    async with using(fake, settings=SAMPLED.replace(seed=None, temperature=3.0)) as user:
        await user.ask("Hello")
        await user.ask("Again")
        text, [(seed, _)] = user.answer, keys(user)[1]
        await user.ask("/versus F16")
        session = user.own.session
        assert session.nodes[user.own.document.pair[1].tip].turn == 1
        await user.press("escape", "tab", "end", "e")
        await user.ask(" please")
        assert "please" in user.branch.question.text
        assert user.answer == text and keys(user)[1] == {(seed, 1)}
        await user.press("alt+r")
        await user.rest()
        assert {turn for _, turn in keys(user)[1]} == {1}


async def test_a_token_that_an_older_release_drew_says_so(fake):
    async with using(fake, settings=SAMPLED) as user:
        await user.ask("Hello")
        await user.until_saved()
    path = find_session("last")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line.pop("turn") for line in lines if "turn" in line] == [0] * 6
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    async with using(fake, settings=SAMPLED, journal=Journal.open(path)) as user:
        await user.ask("/versus top-k 3")
        assert "an older sampler" in user.own.document.pair[0].title
        await user.press("escape", "tab", "end", "w")
        await user.until("An older release")
        assert "+ noise" not in user.screen
