import random
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import pytest
from driving import drag, using, where
from random_models import causal_checkpoint, encoder_checkpoint
from support import CAT

from lmtui.ui.views import InspectView
from lmtui.util.errors import LmtuiError


@asynccontextmanager
async def inspecting(model, view, masked=None, **options):
    """With the keys in the pane, not in the field."""
    async with using(model, **options) as user:
        user.app.controller_of("inspect").inputs.masked = masked and str(masked)
        await user.press("f5")
        user.own.open_view(InspectView(view))
        await user.rest()
        await user.press("tab")
        yield user


async def type_text(user, text):
    await user.press("tab", "end", *["backspace" for _ in range(120)])
    await user.paste(text)
    await user.rest()
    await user.press("tab")


async def test_the_lens_on_llama_follows_the_cursor(fake_raw):
    async with inspecting(fake_raw, "Lens") as user:
        await type_text(user, CAT)
        await user.until("The answer, ·mat,")
        await user.press("left")
        await user.until("The answer, ·the,")
        assert "llama.cpp Q8_0" in user.screen


async def test_layers_and_heads_wrap_around(fake_raw):
    async with inspecting(fake_raw, "Attention") as user:
        await user.press("[", ",")
        await user.until("layer 2, head 2")
        await user.press("]", ".")
        await user.until("layer 1, head 1")


async def test_a_layer_that_the_model_lacks_gives_way_to_its_first(fake_raw):
    async with inspecting(fake_raw, "Attention") as user:
        user.own.panel.layer, user.own.panel.head = 30, 9  # as after a larger model
        user.own.wake()
        await user.rest()
        assert "layer 1, head 1" in user.screen and not user.own.panel.problem


async def test_a_masked_model_that_fails_leaves_the_causal_one(fake_raw):
    async with inspecting(fake_raw, "Attention", masked="./missing") as user:
        assert "no folder or file" in user.screen and "looks left" in user.screen


async def test_an_error_does_not_leave_an_earlier_texts_result(fake_raw):
    async with inspecting(fake_raw, "Lens") as user:
        await type_text(user, " ")
        assert "The text is empty" in user.screen and "The answer" not in user.screen


async def test_typed_text_is_there_at_the_next_start(fake_raw):
    async with inspecting(fake_raw, "Lens") as user:
        await type_text(user, "A dog sat")
    async with inspecting(fake_raw, "Lens") as user:
        assert user.app.base.field.text == "A dog sat"


async def test_inspect_opens_on_the_users_prompt_and_loads_no_bert(fake_raw):
    async with using(fake_raw) as user:
        await user.ask(CAT)
        await user.press("f5")
        await user.rest()
        assert user.app.base.field.text == CAT and "Your prompt in Write" in user.screen
        assert "WordPiece" not in user.screen
        await user.press(*" end", "f2", "f5")
        assert user.app.base.field.text.endswith("end")
        await user.send("/fill-mask")
        await user.rest()
        assert "Press enter to load BERT" in user.screen and not user.own.panel.found
        user.app.context.engine.ask = AsyncMock(side_effect=LmtuiError("It was asked."))
        await user.press("enter")
        await user.until("It was asked.")


async def test_write_opens_the_attention_of_its_tokens(fake_raw):
    async with using(fake_raw) as user:
        await user.send(CAT)
        await user.rest()
        await user.press("tab", "end", "left", "a")
        await user.until("looks left")
        assert user.app.focused.id == "main"
        assert user.own.panel.found[0].tokens[:2] == ["The", " cat"]


@pytest.mark.slow
async def test_a_hybrids_layers_are_stepped_through_by_their_true_numbers(tmp_path):
    layers = ["conv", "full_attention", "conv", "full_attention"]
    hybrid = causal_checkpoint(tmp_path / "lfm", "hybrid", layer_types=layers, num_hidden_layers=4)
    async with inspecting(hybrid, "Attention", backend="torch") as user:
        assert "layer 2, head 1" in user.screen and "with attention: 2, 4." in user.screen
        for layer in (4, 2):
            await user.press("]")
            await user.until(f"layer {layer}, head 1")


@pytest.mark.slow
async def test_no_keys_or_texts_raise_in_any_view(fake_raw, tmp_path):
    chance, bert = random.Random(0), encoder_checkpoint(tmp_path / "bert")
    keys = ["left", "right", "[", "]", ",", ".", "ctrl+g", "ctrl+r", "down", "end"]
    texts = ["a", "[MASK]", "cat\n\ncat 🦦\ncat", "\u200b", "[/b] \x1b[31m<s>", "x " * 70]
    async with inspecting(fake_raw, "Tokens", masked=bert) as user:
        for view in list(InspectView)[:-1]:
            user.own.open_view(InspectView(view))
            for text in texts:
                user.own.edited(text)
                user.own.wake()
                await user.press(*chance.choices(keys, k=3))
                await user.rest()
                await user.resize(*chance.choice([(60, 20), (80, 24), (131, 41)]))
                await user.press(*chance.choices(keys, k=4))
                assert "Unexpected" not in user.own.panel.problem and "\x1b" not in user.screen


async def test_the_hint_names_no_key_that_would_be_typed(fake_raw):
    async with inspecting(fake_raw, "Attention", size=(120, 40)) as user:
        assert "[ ] layer" in user.screen and "tab to" not in user.screen
        await user.press("escape")
        assert "[ ] layer" not in user.screen and "tab to" in user.screen


async def test_the_mouse_picks_a_head_and_a_token_and_selects_text(fake_raw):
    async with inspecting(fake_raw, "Attention", size=(120, 40)) as user:
        x, y = where(user, "head    1   2")
        await user.click(x + 12, y)
        await user.until("layer 1, head 2")
        x, y = where(user, "looks left")
        await user.click(3, y + 3)
        assert user.own.panel.cursor == 1
        await drag(user, (x, y), (x + 4, y))
        assert user.app.screen.get_selected_text() == "looks"


async def test_vectors_names_its_sentences(fake_raw):
    async with inspecting(fake_raw, "Vectors") as user:
        user.own.edited("cat\nThe cat sat\nA cat fell asleep")
        await user.rest()
        assert "B  A cat fell asleep" in user.screen and "A–B" in user.screen
