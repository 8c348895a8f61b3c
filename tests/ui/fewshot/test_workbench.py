"""Editing, opening and saving tasks on the workbench."""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from app_conditions import kill, without_a_model
from driving import using
from mock_hub import serving_data
from msgspec import structs

from lmtui import load_task
from lmtui.ui.fewshot.document import task_to_open
from lmtui.util import paths

TASK = """\
# Pets, by their sound.
example = "{sound}: {pet}"
answer = "pet"
test = "pets.csv"

[labels]
c = "cat"
d = "dog"

# The usual one.
[[examples]]
sound = "purr"
pet = "c"

[[examples]]
sound = "woof"
pet = "d"
"""
FIRST_SHOT = ("tab", "down", "down", "down")


@pytest.fixture(autouse=True)
def pets(home):
    Path("pets.toml").write_text(TASK)
    Path("pets.csv").write_text("sound,pet\nhiss,c\nbark,d\nmew,c\ngrowl,d\n")


@pytest.fixture
def bench(fake, monkeypatch):
    @asynccontextmanager
    async def start(source="pets.toml", *, model=False):
        if not model:
            without_a_model(monkeypatch)
        async with using(fake) as user:
            if source:
                user.app.launch.opening["fewshot"] = {"task": task_to_open(source)}
            await user.press("f3")
            yield user

    return start


async def open_file(user, name):
    await user.press("alt+o")
    await user.send(name)


async def test_switching_off_a_shot_takes_it_out_of_the_prompt(bench):
    async with bench(model=True) as user:
        await user.rest()
        assert b"purr" in b"".join(user.own.workbench.analysis.pieces)
        await user.press(*FIRST_SHOT, "space")
        await user.rest()
        assert b"purr" not in b"".join(user.own.workbench.analysis.pieces)
        assert "○ purr" in user.screen and "calibrated" in user.screen


async def test_a_shot_stays_off_when_it_is_moved_or_another_is_deleted(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space", "]")
        assert user.own.document.off == {1}
        await user.press("up", "d")
        assert (user.own.document.off, user.own.document.whole.examples) == (
            {0},
            [{"sound": "purr", "pet": "c"}],
        )


async def test_a_burst_of_deletions_stops_at_the_last_shot(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "down", *"dddd")
        assert "Choose a shot first" in user.message


async def test_the_fix_switches_off_the_shot_that_is_the_query(bench):
    async with bench(model=True) as user:
        await user.press("ctrl+u", *"woof")
        await user.until("among the shots")
        await user.press("alt+a")
        assert user.own.document.off == {1}


async def test_bars_do_not_stay_for_a_query_that_could_not_be_scored(bench):
    async with bench(model=True) as user:
        await user.until("calibrated")
        await user.paste("z" * 5000)
        await user.until("does not fit")
        assert "calibrated" not in user.screen


async def test_a_screen_that_is_left_gives_up_the_model(bench):
    async with bench(model=True) as user:
        lab = user.own
        await user.press("ctrl+n", "f2")
        assert not lab.workbench.work.is_running


async def test_the_thinking_switch_reaches_the_prompt(bench):
    async with bench(model=True) as user:
        await user.press("f12")
        await user.rest()
        assert b"<think>" in user.own.workbench.analysis.pieces and "thinking on" in user.screen
        await user.press("f12")
        await user.rest()
        assert (
            b"<think>" not in user.own.workbench.analysis.pieces and "thinking off" in user.screen
        )


@pytest.mark.parametrize("again", [None, "pets.toml"], ids=["alone", "with --task"])
async def test_edits_and_the_query_are_there_after_a_kill(bench, monkeypatch, again):
    async with bench() as user:
        await user.press("ctrl+u", *"yap", *FIRST_SHOT, "space", "down", "l", "f12")
        edited = user.own.document.draft.now
        await kill(user, monkeypatch)
    async with bench(again) as user:
        await user.settle()
        assert (user.own.document.draft.now, user.app.base.field.text) == (edited, "yap")
        assert user.own.document.drafts.thinking is True and "edited" in user.screen
        await user.press("tab", "u", "u")
        assert user.own.document.task == load_task("pets.toml")


async def test_edits_outlive_their_data_file(bench, monkeypatch):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space")
        await kill(user, monkeypatch)
    Path("pets.csv").unlink()
    async with bench(None) as user:
        await user.until("Could not read")
        assert user.own.document.off == {0}


async def test_a_file_that_changed_between_runs_is_read_again(bench):
    async with bench():
        Path("pets.toml").write_text(TASK.replace("woof", "yelp"))
    async with bench(None) as user:
        assert user.own.document.task == load_task("pets.toml")


async def test_saving_says_when_the_file_has_changed_meanwhile(bench):
    async with bench() as user:
        Path("pets.toml").write_text(TASK.replace("woof", "yelp"))
        await user.press("alt+x")
        assert "has changed since you opened it" in user.screen


async def test_undo_does_not_cross_into_the_task_before(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space")
        await open_file(user, "topic")
        await user.press("u")
        assert user.own.document.task == load_task("topic") and "no change to undo" in user.message
        assert set(user.own.document.rows[0]) == set(user.own.document.task.pattern_fields)


@pytest.mark.parametrize("keys", [("alt+o", *"pets.toml"), ("ctrl+t", *"pets")])
async def test_opening_another_task_keeps_the_edits(bench, keys):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space")
        await open_file(user, "topic")
        await user.press(*keys, "enter")
        assert user.own.document.off == {0} and user.own.document.rows[0] == {
            "sound": "hiss",
            "pet": "c",
        }


async def test_edits_can_be_dropped(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space", "ctrl+t", "ctrl+d", "down", "enter")
        assert not user.own.document.draft.is_edited


async def test_a_file_changed_elsewhere_wins_and_undo_brings_back_the_edits(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space")
        Path("more.csv").write_text("sound,pet\nhowl,d\n")
        Path("pets.toml").write_text(TASK.replace("pets.csv", "more.csv"))
        await open_file(user, "pets.toml")
        assert (user.own.document.off, len(user.own.document.rows)) == (
            set(),
            1,
        ) and "undo brings" in user.screen
        await user.press("u")
        assert (user.own.document.off, len(user.own.document.rows)) == ({0}, 4)


async def test_undoing_a_new_pattern_brings_back_its_rows(bench):
    Path("three.csv").write_text("a,b,label\n1x,2y,p\n3x,4y,q\n5x,6y,p\n7x,8y,q\n")
    async with bench("three.csv") as user:
        await user.press("tab", "down", "enter")
        await user.send("{b} {label}")
        assert user.app.base.field.text == "2y"
        await user.press("u")
        assert user.app.base.field.text == "1x\n2y"


async def test_saving_offers_the_tasks_own_file_and_keeps_all_of_it(bench):
    async with bench() as user:
        await user.press(*FIRST_SHOT, "space", "alt+x", "enter")
        assert Path("pets.toml").read_text() == TASK and "Replace it" in user.screen
        await user.press("down", "enter")
        assert not user.own.document.draft.is_edited
    assert Path("pets.toml").read_text() == TASK.replace('"c"\n', '"c"\nswitched_off = true\n')


async def test_a_built_in_task_is_saved_among_the_users_templates(bench):
    async with bench(None) as user:
        await user.press(*FIRST_SHOT, "d", "alt+x", "enter")
    assert "model-labelled" in (paths.templates_dir() / "sentiment.toml").read_text()
    assert len(load_task("sentiment").examples) == 7


async def test_a_task_is_never_saved_over_its_data(bench):
    async with bench() as user:
        await user.press("alt+x")
        await user.send("pets.csv")
        assert "is also an input" in user.screen
    assert Path("pets.csv").read_text().startswith("sound,pet")


async def test_an_unclear_answer_is_asked_for(bench):
    Path("news.csv").write_text("Kind,Title,Body\n1,a b,c d\n2,e f,g h\n1,i j,k l\n2,m n,o p\n")
    async with bench() as user:
        await open_file(user, "news.csv")
        await user.press("enter")
        assert "Which column is the answer?" in user.screen
        await user.press("a")
        assert "Title: a b" in user.screen and "Kind: 1" in user.screen
        await user.press("enter")
        assert (user.own.document.task.answer, user.own.document.task.inputs) == (
            "kind",
            ["title", "body"],
        )


async def test_a_data_set_on_the_hub_is_fetched_and_its_columns_shown(bench, tmp_path, monkeypatch):
    data = Path("pets.csv").read_bytes()
    with serving_data(tmp_path, monkeypatch) as hub:
        hub.push("owner/pets", {"test-1.csv": data, "test-2.csv": data, "train.csv": data})
        async with bench() as user:
            await open_file(user, "hf:owner/pets")
            await user.until("Sound: hiss")
            await user.press("enter")
            assert user.own.document.task.test == "hf:owner/pets:default:test"
            assert len(user.own.document.rows) == 8


async def test_a_file_with_no_header_is_asked_about_and_keeps_its_first_row(bench):
    Path("bare.csv").write_text("1,It was fine.\n0,It was dull.\n1,I liked it.\n0,I left.\n")
    async with bench("bare.csv") as user:
        await user.until("The first row of bare.csv")
        await user.press("enter", *"label,text", "enter", "enter", "alt+x")
        await user.send("bare.toml")
        assert len(user.own.document.rows) == 4
    assert load_task("bare.toml").columns == ("label", "text")


async def test_a_name_that_is_no_file_is_asked_for_again(bench):
    async with bench() as user:
        for name in ("", "-", "/dev/null", "~data/x.csv", "n" * 300, "a\0b", "."):
            await open_file(user, name)
            assert user.app.screen is not user.app.base and "A task file;" not in user.screen
            await user.press("escape")
            assert user.own.document.task.name == "pets"


async def test_a_difference_within_rounding_gets_no_arrow(bench):
    async with bench(model=True) as user:
        await user.rest()
        own = user.own
        assert own.workbench.analysis.rounding >= 0.3 and "rounding." in user.screen
        own.workbench.analysis = structs.replace(
            own.workbench.analysis, p_target=0.5, without=[0.514, 0.3]
        )
        await user.draw()
        assert "51.4% " in user.screen and "30.0%↓" in user.screen
