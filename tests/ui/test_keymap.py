import re

import pytest
from driving import using
from textual import events

from lmtui import LmtuiError
from lmtui.ui.actions import Tab
from lmtui.ui.commands import Commands
from lmtui.ui.context import REMOVE_KEY
from lmtui.ui.keymap import actions_of, check_keymap, key_index
from lmtui.ui.views import SCREENS


def action(name, chosen, screen="write"):
    return next(each for each in actions_of(screen, chosen) if each.name == name)


def test_a_key_with_ctrl_or_alt_and_a_function_key_mean_one_thing_on_every_screen():
    meanings = {}
    for screen in SCREENS:
        for each in actions_of(screen, {}):
            for key in each.keys.split():
                if re.match(r"ctrl\+|alt\+|f\d", key):
                    meanings.setdefault(key, set()).add(each.name)
    assert meanings["ctrl+r"] == {"run"} and REMOVE_KEY not in meanings
    assert {key: names for key, names in meanings.items() if len(names) > 1} == {}


@pytest.mark.parametrize("screen", ["write", "fewshot"])
def test_why_asks_for_the_sources(screen):
    commands = Commands(Tab(screen), actions_of(screen, {}))
    assert commands.find("why") is commands.find("sources") is commands.matching("why")[0]
    assert commands.find("why").name == "attribute"


async def test_send_on_another_key_leaves_enter_to_break_the_line(fake):
    async with using(fake, launch={"keys": {"send": "f11"}}) as user:
        await user.press(*"one", "enter", *"two", "f11")
        await user.rest()
        assert user.own.session.nodes[1].text == "one\ntwo"


async def test_explore_on_another_key_leaves_its_keys_to_the_field(fake):
    async with using(fake, launch={"keys": {"explore": "f12"}}) as user:
        await user.send("Hello")
        await user.rest()
        await user.press("shift+up")
        assert user.app.focused.id == "field"
        await user.press("f12")
        assert user.app.focused.id == "text"


@pytest.mark.parametrize("name", SCREENS)
async def test_every_action_answers_to_a_key_of_the_users(fake, name):
    async with using(fake, launch={"screen": name}) as user:
        if name == "write":
            await user.send("/requests")  # its pane is made on first use
        screen, performed = user.app.base, []
        user.app.perform = lambda action, argument: performed.append(action.name)
        user.app.painter.draw = lambda: None  # drawing would take the focus off another view's pane
        actions = actions_of(name, {})
        for each in actions:
            screen.actions = [a._replace(when=bool) for a in actions_of(name, {each.name: "F11"})]
            for pane in each.panes.split()[:1]:
                screen.query_one(f"#{pane}").display = True
                user.app.focus_pane(pane)
            await user.press("f11")
        assert performed == [each.name for each in actions]


async def test_keys_that_are_not_digits_stand_for_the_candidates_in_turn(fake):
    async with using(fake, launch={"keys": {"take_numbered": "j k l"}}) as user:
        await user.send("Hello")
        await user.rest()
        await user.press("tab", "end", *["left"] * 8, "l")
        await user.until("on the floor.")


def test_a_key_that_the_user_took_is_no_longer_shown_for_another_action():
    assert action("pause", {"help": "Ctrl+S"}).keys == ""
    assert action("pause", {"tree": "ctrl+s"}).keys == "ctrl+s"  # it is taken only in two panes


def test_a_key_that_arrives_under_another_name_works():
    assert key_index(action("help", {"help": "ctrl+h"}), events.Key("backspace", "\b")) == 0
    assert key_index(action("help", {"help": "ctrl+h"}), events.Key("backspace", "\x7f")) is None


def test_keys_may_stand_between_commas_and_a_comma_is_a_key():
    assert action("help", {"help": "f11, f12"}).keys == "f11 f12"
    assert action("tree", {"tree": ", p"}).keys == ", p"


def test_one_key_for_two_actions_is_refused():
    with pytest.raises(LmtuiError, match="gives f11 to both"):
        check_keymap({"help": "f11", "send": "F11"})
