"""Asking Write where an answer came from, and how sure it is."""

import shutil
from pathlib import Path

import pytest
from driving import using, where
from support import SMOL

from lmtui import Settings
from lmtui.data.conversations import parse_conversation
from lmtui.sessions.branch import join
from lmtui.text.template_files import read_chat_template


def lit_text(user):
    nodes, lit = user.own.session.nodes, user.own.document.transcript.lit
    strongest = max(lit.values())
    return join([nodes[node] for node, share in lit.items() if share == strongest]).strip()


def rows(user):
    return [(each.where, each.text) for each in user.own.explain.shown.attribution.level.rows]


@pytest.mark.slow
async def test_a_word_lights_up_its_sentence_and_then_its_word():
    settings = Settings(temperature=0.0, max_tokens=1)
    async with using(SMOL, settings=settings) as user:
        await user.press("f9")
        await user.ask("Maren keeps bees. Tobias lives in Lyon. It rains. Tobias lives in")
        await user.press("tab", "end", "y")
        await user.rest()
        assert lit_text(user) == "Tobias lives in Lyon." and "Where “Lyon” came" in user.screen
        await user.press("enter")
        await user.rest()
        assert lit_text(user) == "Lyon."
        await user.press("left")
        assert lit_text(user) == "Tobias lives in Lyon."
        await user.press("escape")
        assert not user.own.document.transcript.lit and "came from" not in user.screen


async def test_turns_files_and_the_answer_so_far_are_sources(fake):
    Path("notes.txt").write_text("Bees hum.\nCats nap.\n")
    async with using(fake) as user:
        await user.press("alt+w")
        assert "no text yet" in user.message
        await user.ask("Hello")
        await user.ask("Who sat? See @notes.txt")
        await user.press("tab", "end", "left", "left", "y")
        await user.rest()
        assert "Where “asleep” came" in user.screen and "the answer so far" in user.screen
        assert {where for where, _ in rows(user)} == {
            *("turn 1", "answer 1", "notes.txt", "message", "this answer")
        }
        shown = user.own.explain.shown
        for source in shown.attribution.level.rows:
            assert join(shown.prompt.tokens_of(source)).strip() == source.text
        level = shown.attribution.level
        level.chosen = [text for _, text in rows(user)].index("Cats nap.")
        await user.draw()
        assert "▸ notes.txt" not in user.screen and "│ Cats nap." in user.screen
        await user.press("y")
        await user.rest()
        assert "Where “The cat sat" in user.screen and "this answer" not in dict(rows(user))
        await user.click(*where(user, "Type a message"))
        await user.ask("Again")
        assert "came from" not in user.screen and user.app.focused.id == "field"
        assert "▸ notes.txt" in user.screen


async def test_picking_a_group_opens_its_branch(fake_raw):
    async with using(fake_raw, settings=Settings(temperature=0.0, seed=0, stop=(",", "."))) as user:
        await user.ask("The cat sat on the")
        await user.send("/confidence 30")
        await user.rest()
        groups = user.own.explain.shown.result.groups
        assert [group.text for group in groups if group.has_answer] == ["mat"] == [groups[0].text]
        second = f" {groups[1].text}"
        assert f"{len(groups[0].samples)} of 30 samples agree with this answer" in user.screen
        assert "Mean log-probability -0.4" in user.screen and "Greedy answer: mat" in user.screen
        assert "! Your settings always give" in user.screen and "llama.cpp Q8_0 ─" in user.screen
        await user.press("down", "enter")
        await user.rest()
        assert user.answer == second and "How sure is it?" in user.screen
        assert [leaf.passages[-1].text for leaf in user.leaves] == [" mat", second]


async def test_a_requests_messages_and_tools_are_sources(fake):
    call = {"id": "c1", "function": {"name": "get_order", "arguments": '{"id": 7}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is order 7?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "delayed"},
        {"role": "assistant", "content": "The cat"},
    ]
    request = parse_conversation({"messages": messages, "tools": [{"name": "get_order"}]})
    shutil.copytree(fake, "hermes")
    Path("hermes/chat_template.jinja").write_text(read_chat_template("hermes"))
    async with using(Path("hermes").resolve(), conversations=[request]) as user:
        await user.rest()
        await user.press("alt+w")
        await user.rest()
        found = dict(rows(user))
        assert found["system prompt"] == "Be brief." and found["get_order result"] == "delayed"
        assert '{"id": 7}' in found["get_order call"] and "get_order" in found["get_order tool"]
