"""lm-eval's tasks and task vectors on the Few-shot screen."""

import asyncio
from pathlib import Path

from driving import using


async def test_harness_asks_before_it_stops_a_running_job(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.rest()
        user.own.work.start(asyncio.Event().wait)
        running = user.own.work.worker
        await user.send("/harness piqa")
        await user.until("how many rows")
        await user.press("enter")
        await user.until("Stop it, and run the tasks")
        await user.press("enter")
        assert user.own.work.worker is running and running.is_running
        user.own.work.cancel()


async def test_a_task_vector_says_what_it_was_measured_on(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.rest()
        await user.send("/task-vector")
        await user.press("ctrl+u", "2", "enter")
        await user.rest()
        assert "The score on 2 test rows" in user.screen and "Q8_0 · seed 0" in user.screen


async def test_the_bars_come_back_when_a_job_ends(fake):
    async with using(fake, launch={"screen": "fewshot"}) as user:
        await user.rest()
        user.own.work.start((done := asyncio.Event()).wait)
        await user.until("The bars come back")
        done.set()
        await user.until("Chance of each label")


async def test_the_workbench_takes_the_room_for_an_answer_from_the_sweep(fake_raw):
    Path("free.toml").write_text('example = "{text} {answer}"\nanswer = "answer"')
    async with using(fake_raw, launch={"screen": "fewshot"}) as user:
        user.own.results.form.update({"max_tokens": "2"})
        await user.press("alt+o")
        await user.send("free.toml")
        await user.paste("The cat")
        await user.rest()
        assert user.own.workbench.analysis.output.split() == ["sat", "on"]
