import asyncio
import os
import signal
import sys

import msgspec
import psutil
import pytest
from fake_model import END_ID
from hypothesis import given
from hypothesis import strategies as st
from support import request_for

from lmtui import LmtuiError, ModelOptions, Settings
from lmtui.decoding.jobs import Generate, Predict
from lmtui.host import process
from lmtui.host.engine import Engine
from lmtui.host.jobs import ListModels
from lmtui.host.process import WorkerPool
from lmtui.host.wire import WireReply, line, raw

ENDLESS = Settings(seed=1, ban=(END_ID,), max_tokens=4000)
# It leaves its last replies time to arrive, as happens by chance on a busy machine.
LINGERING_SERVER = """
import os, time
from lmtui.host.server import main
leave = os._exit
os._exit = lambda status: time.sleep(0.2) or leave(status)
main()
"""
WARNING_SERVER = """
import warnings
from lmtui.util.errors import LmtuiWarning
from lmtui.host.server import JobServer, main
JobServer._run = lambda self, job: warnings.warn("Mind the gap.", LmtuiWarning) or [[]]
main()
"""


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@pytest.fixture
async def engine(fake):
    engine = Engine(ModelOptions(model=str(fake), backend="llama", quant="F16"))
    yield engine
    await engine.release()
    assert not [
        each for each in psutil.Process().children() if "lmtui.host.server" in each.cmdline()
    ]


@given(st.text(), st.integers(0, 10**9))
def test_any_text_crosses_the_wire_on_one_line(text, number):
    data = line(WireReply(number, "event", raw(text)))
    assert (
        data.count(b"\n") == 1
        and msgspec.json.decode(msgspec.json.decode(data, type=WireReply).body) == text
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["llama", "torch"])
async def test_200_rapid_cancels_leave_the_cache_sound(engine, tiny, backend):
    """On random weights, since the fake model's logits do not depend on its cache."""
    await engine.switch(ModelOptions(model=str(tiny), backend=backend, quant="F16"))
    probe = Predict(request_for([5, 6, 7], ENDLESS))
    before = await engine.ask(probe)
    for number in range(200):
        task = asyncio.create_task(engine.ask(Generate([request_for([5, 100 + number], ENDLESS)])))
        await asyncio.sleep(number % 4 / 400)
        task.cancel()
    assert (await engine.ask(probe)).entropy_bits == pytest.approx(before.entropy_bits, abs=1e-3)


@pytest.mark.parametrize("stage", ["loading", "idle", "writing"])
async def test_a_death_is_named_and_the_next_job_reloads(engine, stage):
    limit = 1 if stage == "idle" else None
    events = engine.run(Generate([request_for([5], ENDLESS)], limit, pace=0.05))
    first = asyncio.ensure_future(anext(events))
    await until(lambda: engine.process)
    if stage != "loading":
        await first
    if stage == "idle":
        await events.aclose()
    os.kill(engine.process.pid, signal.SIGILL)
    if stage != "idle":
        with pytest.raises(LmtuiError, match="SIGILL"):
            await first
            async for _ in events:
                pass
    await until(lambda: engine.state == "failed")
    assert "SIGILL" in engine.problem and "--rebuild" in engine.problem
    assert (await engine.ask(Predict(request_for([5], ENDLESS)))).candidates


async def test_a_job_that_unloading_cuts_short_does_not_pass_for_finished(engine, monkeypatch):
    monkeypatch.setattr(process, "COMMAND", [sys.executable, "-c", LINGERING_SERVER])
    events = engine.run(Generate([request_for([5], ENDLESS)], pace=0.05))
    await anext(events)
    await engine.release()
    with pytest.raises(process.Unloaded):
        async for _ in events:
            pass


async def test_switches_leave_one_process(engine):
    pids = []
    for context in (100, 101, 102):
        await engine.switch(msgspec.structs.replace(engine.options, context=context))
        pids.append(engine.process.pid)
    assert [pid for pid in pids if psutil.pid_exists(pid)] == pids[-1:]


async def test_a_model_that_fails_to_load_gives_way_to_the_last(engine, fake):
    await engine.ready()
    with pytest.raises(LmtuiError, match="absent"):
        await engine.switch(ModelOptions(model="./absent"))
    assert (await engine.ready()).name == str(fake)


async def test_a_warning_in_the_model_process_reaches_the_app(monkeypatch):
    monkeypatch.setattr(process, "COMMAND", [sys.executable, "-c", WARNING_SERVER])
    heard = []
    helper = WorkerPool(process.Callbacks(on_warning=heard.append))
    assert await helper.ask(ListModels()) == [] and heard == ["Mind the gap."]
    await helper.close()
