from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from app_conditions import kill, without_a_model

from lmtui import LmtuiError
from lmtui.training.results import Outcome, Step


async def test_tunings_table_is_there_after_a_kill(train, monkeypatch):
    async def tune(job):
        for event in (Outcome("zero-shot", 0.5), Step(1, 2.0), Outcome("fine-tuned", 0.875)):
            yield event

    without_a_model(monkeypatch)
    async with train() as user:
        user.app.context.run_standalone = tune
        await user.press("f8", "ctrl+r", "enter", "enter", "enter")
        await user.rest()
        await kill(user, monkeypatch)
    async with train() as user:
        await user.press("f8")
        assert "87.5%" in user.screen and "sentiment-tuned" in user.own.tuning.last.folder


async def test_where_a_model_went_after_a_failed_save_stays_with_its_table(train, monkeypatch):
    async def tune(job):
        yield Outcome("fine-tuned", 0.875)
        raise LmtuiError("The model is in another folder.")

    without_a_model(monkeypatch)
    async with train() as user:
        user.app.context.run_standalone = tune
        await user.press("f8", "ctrl+r", "enter", "enter", "enter")
        await user.rest()
        await user.press("f8", "f7")
        assert "! The model is in another folder." in user.screen and "87.5%" in user.screen


@pytest.mark.slow
async def test_a_model_is_tuned_on_a_text(train):
    Path("story.txt").write_text("The cat sat on the mat, and then it fell asleep.\n" * 40)
    async with train() as user:
        await user.press("f8", "ctrl+r", "down", "down", "enter")
        for answer in ("story.txt", "1", "tuned"):
            await user.send(answer)
        await user.rest()
        assert "perplexity" in user.screen and Path("tuned/config.json").exists()
        assert "fake on PyTorch" in user.screen


async def test_a_run_that_was_cut_off_is_offered_again(train, monkeypatch):
    jobs = []

    async def tune(job):
        jobs.append(job)
        yield Outcome("zero-shot", 0.5)
        raise LmtuiError("It ran out of memory.")

    without_a_model(monkeypatch)
    for keys in (("enter", "enter", "enter"), ("enter",)):
        async with train() as user:
            user.app.context.run_standalone = tune
            await user.press("f8", "ctrl+r", *keys)
            await user.rest()
            await kill(user, monkeypatch)
    assert jobs[0] == jobs[1]


@pytest.mark.slow
async def test_preferences_are_learned_and_the_model_stands_beside_its_base(train):
    async with train() as user:
        await user.press("f8", "f8", "ctrl+r", "enter")
        for answer in ("2", "tuned"):
            await user.send(answer)
        await user.rest()
        assert "Reward margin" in user.screen and "Held-out accuracy" in user.screen
        await user.press("g", "enter", "enter")
        await user.rest()
        assert "Base: fake" in user.screen and "Tuned: tuned" in user.screen
        assert any(each.nats for each in user.own.gains.last.gains.base)
        sent = user.app.send = AsyncMock()
        await user.press("escape", "v", "enter")
        assert Path(sent.call_args.args[0].rival.model).name == "tuned"


@pytest.mark.slow
async def test_a_model_is_tuned_on_conversations_and_used_with_its_adapter(train):
    rows = (f'{{"prompt": "Count {n}", "completion": "A dog"}}\n' for n in range(5))
    Path("chats.jsonl").write_text("".join(rows))
    async with train() as user:
        await user.press("f8", "ctrl+r", *["down"] * 4, "enter")
        for answer in ("chats.jsonl", "1", "tuned"):
            await user.send(answer)
        await user.rest()
        assert "held-out loss" in user.screen
        await user.press("alt+y")
        await user.rest()
        assert Path(user.app.context.engine.info.adapter).name == "tuned"
