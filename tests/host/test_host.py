import asyncio
import os
import signal
from contextlib import suppress

import msgspec
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import request_for

from lmtui import LmtuiError, ModelOptions, Settings
from lmtui.host import jobs
from lmtui.host.engine import Engine
from lmtui.host.wire import Reply, line, raw

ENDLESS = Settings(seed=1, ban=(2,))


@pytest.fixture
async def engine(tiny):
    engine = Engine(ModelOptions(model=str(tiny), backend="llama", quant="F16"))
    yield engine
    await engine.release()
    assert not [
        each for each in psutil.Process().children() if "lmtui.host.server" in each.cmdline()
    ]


@given(st.text(), st.integers(0, 10**9))
def test_any_text_crosses_the_wire_on_one_line(text, number):
    data = line(Reply(number, "event", raw(text)))
    assert (
        data.count(b"\n") == 1
        and msgspec.json.decode(msgspec.json.decode(data, type=Reply).body) == text
    )


@pytest.mark.parametrize("backend", ["llama", "torch"])
async def test_200_rapid_cancels(engine, backend):
    await engine.switch(msgspec.structs.replace(engine.options, backend=backend))
    probe = jobs.Predict(request_for([5, 6, 7], ENDLESS))
    before = await engine.ask(probe)
    for number in range(200):
        task = asyncio.create_task(
            engine.ask(jobs.Generate([request_for([5, 100 + number], ENDLESS)]))
        )
        await asyncio.sleep(number % 4 / 400)
        task.cancel()
    assert (await engine.ask(probe)).entropy_bits == pytest.approx(before.entropy_bits, abs=1e-3)


@pytest.mark.parametrize("stage", ["loading", "idle", "writing"])
async def test_a_death_is_named_and_the_next_job_reloads(engine, stage):
    task = asyncio.create_task(
        engine.ask(jobs.Generate([request_for([5], ENDLESS)], None if stage != "idle" else 1, 0.05))
    )
    while not engine.process or (stage != "loading" and engine.state != "ready"):
        await asyncio.sleep(0.001)
    await (task if stage == "idle" else asyncio.sleep(0.1 * (stage == "writing")))
    os.kill(engine.process.pid, signal.SIGILL)
    with suppress(LmtuiError):
        await task
    while engine.state != "failed":
        await asyncio.sleep(0.01)
    assert "SIGILL" in engine.problem and "--rebuild" in engine.problem
    assert (await engine.ask(jobs.Predict(request_for([5], ENDLESS)))).candidates


async def test_ten_switches_leave_one_process(engine):
    pids = []
    for context in range(100, 110):
        await engine.switch(msgspec.structs.replace(engine.options, context=context))
        pids.append(engine.process.pid)
    assert [pid for pid in pids if psutil.pid_exists(pid)] == pids[-1:]


async def test_a_model_that_fails_to_load_gives_way_to_the_last(engine, tiny):
    await engine.ready()
    with pytest.raises(LmtuiError, match="no model folder"):
        await engine.switch(ModelOptions(model="./absent"))
    assert (await engine.ready()).name == str(tiny)
