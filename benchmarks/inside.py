"""What the live lens costs decoding, and patching all of GPT-2's heads beside a pass for each.

The lens is asked for as the app asks: through the model process, at 60 frames a second.
"""

import asyncio
import sys
from contextlib import ExitStack
from functools import partial
from time import perf_counter

from common import GPT2, SMOL, show

import lmtui
from lmtui.bench.peers import alternate, rate
from lmtui.decoding.events import Token
from lmtui.decoding.jobs import Generate
from lmtui.decoding.request import Request
from lmtui.host.engine import Engine
from lmtui.interpret.live import CloseLens, PeekLens, ReadLens

CLEAN = "When John and Mary went to the shops, John gave the bag to"
CORRUPT = "When John and Mary went to the shops, Mary gave the bag to"
ROWS, FRAME_SECONDS, ROUNDS = 30, 1 / 60, 5


async def write(engine, tokens, with_lens, frames):
    """Tokens a second, from the first token on. `frames` gets the lenses a second."""
    settings = lmtui.Settings(seed=1, max_tokens=tokens, ban=(0, 2))
    request = Request.after(list(range(300, 332)), settings)
    ids, times, lenses = list(request.ids), [], []

    async def paint():
        asked = 0
        while True:
            if asked != (asked := len(ids)):
                job = PeekLens(list(ids), intervention=request.intervention, rows=ROWS, top=1)
                lenses.extend([lens async for lens in engine.run(job)])
            await asyncio.sleep(FRAME_SECONDS)

    opening = ReadLens(request, None, ROWS, 1) if with_lens else CloseLens()
    [each async for each in engine.run(opening)]
    painter = asyncio.create_task(paint() if with_lens else asyncio.sleep(0))
    async for event in engine.run(Generate([request])):
        if isinstance(event, Token):
            ids.append(event.id)
            times.append(perf_counter())
    painter.cancel()
    if with_lens:
        frames.append(len(lenses) / (times[-1] - times[0]))
    return (len(times) - 1) / (times[-1] - times[0])


def live_lens(backend, tokens):
    """One process has never had a lens. In the other it is on, and then off again."""
    options = lmtui.ModelOptions(model=SMOL, backend=backend, speculation=False)
    used, unused, frames = Engine(options), Engine(options), []
    with asyncio.Runner() as loop:

        def speed(engine, with_lens):
            return lambda: loop.run(write(engine, tokens, with_lens, frames))

        for state, with_lens in (("on", True), ("off again", False)):
            sides = speed(used, with_lens), speed(unused, False)
            show(alternate(f"{backend}, lens {state}", "never on", sides, ROUNDS))
        print(f"  {sum(frames) / len(frames):.1f} lenses of {ROWS} layers a second")
        loop.run(used.release())
        loop.run(unused.release())


def patching():
    """The separate passes run on our fast kernels too, and make only the last row of logits."""
    import torch

    inspector = lmtui.inspect(GPT2)
    model, kept = inspector.model, {}
    projections = [block.attn.c_proj for block in model.transformer.h]

    def run(text):
        ids = torch.tensor([inspector.encode(text).ids])
        return model(ids, use_cache=False, logits_to_keep=1).logits

    def keep(module, args):
        kept[module] = args[0]

    def swap(columns, module, args):
        args[0][..., columns] = kept[module][..., columns]

    @torch.inference_mode()
    def separately():
        with ExitStack() as hooks:
            for each in projections:
                hooks.enter_context(each.register_forward_pre_hook(keep))
            run(CLEAN)
        for each in projections:
            for head in range(12):
                columns = slice(64 * head, 64 * head + 64)
                with each.register_forward_pre_hook(partial(swap, columns)):
                    run(CORRUPT)

    sides = partial(rate, partial(inspector.patch, CLEAN, CORRUPT)), partial(rate, separately)
    show(alternate("patching 144 heads", "144 separate passes", sides, 2))


PARTS = {
    "llama": partial(live_lens, "llama", 100),
    "torch": partial(live_lens, "torch", 36),
    "patching": patching,
}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
