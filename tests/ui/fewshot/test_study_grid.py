"""The Study page."""

import asyncio
from pathlib import Path

import pytest
from app_conditions import without_a_model
from driving import using, where
from studies import write_study

import lmtui


@pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")
async def test_the_grid_fills_in_and_opens_its_runs(fake_raw, monkeypatch):
    without_a_model(monkeypatch)
    file = write_study(fake_raw, interventions=[{}, {"ablate": "2.2"}, {"ablate": "9.9"}])
    async with using(fake_raw) as user:
        await user.press("f3", "alt+o")
        await user.send("study.toml")
        await user.until("9 cells: 0 finished, 9 to run")
        assert "0-shot" in user.screen and "0/2" in user.screen
        assert not Path("study-results").exists()

        await asyncio.to_thread(lmtui.study, file, shard=(2, 9))  # as another machine would
        await user.until("1 finished, 8 to run")
        assert "1/2" in user.screen

        await user.press("ctrl+r")
        await user.until("3 of its cells failed")
        assert "66.7 ±0.0" in user.screen and "✗ 0/2" in user.screen
        assert Path("study-results/tables/scores.md").exists()
        await user.press("down", "down", "down")
        assert "Head 9.9" in user.screen

        await user.click(*where(user, "33.3 ±0.0"))
        await user.press("enter")
        await user.rest()
        shown = user.own.results.experiment
        assert [run.seed for run in shown.results.runs] == [0, 1]
        assert "33.3" in user.screen and list(map(str, shown.design.ablate)) == ["2.2"]
        await user.press("escape", "a")
        await user.rest()
        assert len(user.own.results.runs) == 6
