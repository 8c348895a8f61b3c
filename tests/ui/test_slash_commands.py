"""Slash commands, their completion, and the palette."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from driving import using

from lmtui import LmtuiError, ModelOptions
from lmtui.models.catalog import ServedModel
from lmtui.ui.commands import Commands, complete_path, parse
from lmtui.ui.keymap import actions_of, own_actions
from lmtui.ui.models import on_server
from lmtui.ui.views import SCREENS


def commands(screen="write"):
    return Commands(screen, actions_of(screen, {}))


@pytest.mark.parametrize("screen", SCREENS)
def test_every_action_has_a_command_of_its_own(screen):
    known = commands(screen)
    for action in actions_of(screen, {}):
        assert parse(f"/{action.command}") == (action.command, "")
        assert known.find(action.command).name == action.name


@pytest.mark.parametrize("screen", SCREENS)
def test_no_default_key_is_one_of_the_shells(screen):
    shells = {*(f"ctrl+{c}" for c in "aekuwydfb"), *(f"alt+{c}" for c in "bfd")}
    for action in actions_of(screen, {}):
        assert not shells & set(action.keys.split()), action.name


@pytest.mark.parametrize("screen", SCREENS)
def test_no_action_is_named_twice(screen):
    names = [each.name for each in own_actions(screen)]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("new chat", "new"),
        ("clear", "new"),
        ("sytem", "system_prompt"),
        ("system prompt", "system_prompt"),
        ("regenerate", "run"),
        ("tempreature", "set_temperature"),
        ("temperature 0.3", "set_temperature"),
        ("dark mode", "choose_theme"),
        ("exit", "quit"),
        ("lens", "lens"),
        ("patching", "inspect_patching"),
    ],
)
def test_the_palette_knows_the_usual_words(typed, name):
    assert commands().palette().match(typed)[0].value[0].name == name


@pytest.mark.parametrize("text", ["/etc/hosts is empty", "// a comment", "/ 2", " /new", "a /new"])
def test_text_that_only_looks_like_a_command_is_text(text):
    assert parse(text) is None


async def test_a_command_takes_an_argument(fake):
    async with using(fake) as user:
        await user.press(*"/temperature 0.3", "enter", *"/system Be brief.", "enter")
        await user.ask("Hello")
        assert user.branch.question.system == "Be brief."
        assert user.branch.session.last_settings().temperature == 0.3


async def test_a_bad_argument_is_refused_and_can_be_recalled(fake):
    async with using(fake) as user:
        await user.press(*"/temperature hot", "enter")
        assert user.app.context.message[1] == "bad" and "hot" in user.message
        await user.press("up")
        assert user.app.base.field.text == "/temperature hot"


async def test_an_unknown_command_is_sent_only_the_second_time(fake):
    async with using(fake) as user:
        await user.press(*"/var is full", "enter")
        assert "There is no /var" in user.message and not user.own.session.nodes
        await user.press("enter")
        await user.rest()
        assert user.branch.question.text == "/var is full"


async def test_tab_completes_a_command_and_then_its_argument(fake):
    async with using(fake) as user:
        await user.press(*"/the")
        assert "Choose a theme" in user.screen
        await user.press("tab", *"lan", "tab", "enter")
        assert user.app.colours.name == "lantern"


async def test_a_command_of_another_screen_goes_there_and_leaves_this_ones_text(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.press("ctrl+u", *"fine", "ctrl+c", *"/new", "enter", *"hi")
        assert user.app.base.NAME == "write" and user.app.base.field.text == "hi"
        assert user.app.opened["fewshot"].field.text == "fine"


async def test_after_a_new_session_the_keys_type(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("tab", "ctrl+p", *"new chat", "enter", *"what")
        assert user.app.base.field.text == "what"


async def test_tab_completes_a_path_through_its_folders(fake):
    Path("my notes").mkdir()
    Path("my notes/plan.txt").write_text("x")
    async with using(fake) as user:
        await user.press(*"read @my", "tab", "tab", "?")
        assert user.app.base.field.text == 'read @"my notes/plan.txt" ?'


@pytest.mark.parametrize("text", ["me@", "@no/such/", "@\0/", "@", "@~nobody-at-all/"])
def test_nothing_completes_an_address_a_missing_folder_or_a_hidden_file(
    text, tmp_path, monkeypatch
):
    (folder := tmp_path / "empty").mkdir()
    (folder / ".hidden").touch()
    monkeypatch.chdir(folder)
    assert complete_path(text) == []


async def test_a_server_from_the_picker_gets_none_of_the_local_models_options():
    context = SimpleNamespace(pool=AsyncMock(**{"ask.return_value": [ServedModel("served")]}))
    local = ModelOptions(model="a/b", backend="torch", adapter="lora", trust_remote_code=True)
    options = await on_server(context, local, "http://127.0.0.1:1")
    options.check_backend()
    assert options.capabilities.is_remote and not options.trust_remote_code
    with pytest.raises(LmtuiError, match="must look like"):
        await on_server(context, local, "http://")


async def test_the_model_picker_takes_a_name_that_it_does_not_list(fake, fake_raw):
    async with using(fake) as user:
        await user.press("ctrl+o")
        await user.until("A server")
        await user.paste(str(fake_raw))
        await user.press("end", "pagedown", "enter")
        await user.until("to convert")
        await user.press("enter")
        await user.rest()
        assert user.app.context.engine.options.model == str(fake_raw)
