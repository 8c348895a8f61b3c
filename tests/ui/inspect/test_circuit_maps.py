"""The maps of heads and of patching."""

import pytest
from driving import using
from head_hooks import word_task
from msgspec import structs
from random_models import causal_checkpoint
from support import CAT

from lmtui.backends.intervention import Head
from lmtui.ui.views import InspectView


async def open_map(user, view, text=None):
    user.app.controller_of("inspect").inputs.masked = None
    await user.press("f5")
    user.own.open_view(view)
    await user.rest()
    if text:
        user.app.base.field.put(text)
        user.own.edited(text)
        await user.rest()
    await user.press("tab")


async def test_a_head_goes_off_and_on_under_the_cursor(fake_raw):
    async with using(fake_raw) as user:
        await open_map(user, InspectView.HEADS, CAT)
        assert "·mat against ·bed" in user.screen
        await user.press("down", "right", "space")
        await user.rest()
        assert user.app.context.applied.intervention.ablated == (Head(2, 2),)
        assert "2.2: off" in user.screen and user.own.panel.found[0].engine.endswith("head 2.2 off")
        await user.press("0", "enter")
        await user.until("layer 2, head 2")
        assert not user.app.context.applied.intervention.ablated


async def test_the_answers_can_be_chosen(fake_raw):
    async with using(fake_raw) as user:
        await open_map(user, InspectView.HEADS, CAT)
        await user.press("v", *"roof floor", "enter")
        await user.until("·roof against ·floor: logit difference -1.")
        await user.press("v", *"xyzzy", "enter")
        await user.until("a logit")


async def test_patching_by_position_finds_the_token_that_decides(fake_raw):
    async with using(fake_raw) as user:
        await open_map(user, InspectView.PATCHING, "sat on the\nsat on it")
        await user.press("ctrl+g")
        await user.until("·the @in: +100%")
        await user.press("space")
        assert "not on a head" in user.message
        await user.press("ctrl+g")  # the maps of the heads come round again
        assert user.own.view is InspectView.HEADS


@pytest.mark.slow
async def test_the_cursor_steps_over_a_layer_with_no_heads(tmp_path):
    layers = ["full_attention", "conv", "full_attention"]
    hybrid = causal_checkpoint(tmp_path / "lfm", "hybrid", layer_types=layers)
    async with using(hybrid, backend="torch") as user:
        await open_map(user, InspectView.HEADS, "a cat")
        await user.press("up", "up", *["left"] * 3, "down")
        assert "3.1: " in user.screen and "no attention" in user.screen


async def test_a_gap_within_rounding_is_warned_of_and_not_drawn(fake_raw):
    async with using(fake_raw) as user:
        await open_map(user, InspectView.PATCHING, "sat on the\nsat it the")
        assert "! The two texts' logit differences are only 0.0" in user.screen
        assert user.screen.count("are only") == 1 and "How the logit difference" in user.screen
        assert "fake-raw on llama.cpp Q8_0" in user.screen
        user.own.panel.found = [
            structs.replace(user.own.panel.found[0], clean=2, corrupt=0, heads=[[0.2, 0], [1, 0]])
        ]
        await user.draw()
        assert "+50%" in user.screen and "+10%" not in user.screen
        assert "· is within rounding, 15%" in user.screen


async def test_the_maps_and_the_lens_average_over_the_workbenchs_task(fake_raw):
    async with using(fake_raw) as user:
        user.app.controller_of("fewshot").document.edit(word_task())
        await open_map(user, InspectView.HEADS, CAT)
        await user.press("t")
        await user.until("words · 0 shots · 12 rows")
        await user.press("ctrl+g", "ctrl+g")
        await user.rest()
        shown = user.own.panel.found[0]
        assert shown.mean and "1.1: " in user.screen and "±" in user.screen
        await user.press("space")
        await user.until("Heads have gone off or on")
        (head,) = user.app.context.applied.intervention.ablated
        assert head.over == shown.means_over and user.own.panel.found[0] is shown
        await user.press("ctrl+r")
        await user.rest()
        assert "at the mean" in user.own.panel.found[0].engine
        user.own.open_view(InspectView.LENS)
        await user.until("leads")
        await user.press("t")
        await user.until("Logit lens")
