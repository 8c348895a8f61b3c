"""Choosing, switching and freeing the model that the screens share."""

from collections.abc import Callable

from msgspec import structs

from lmtui import machine
from lmtui.host.jobs import ListModels
from lmtui.models.options import DEFAULT_MODEL, DEFAULT_QUANT, QUANTS, ModelOptions
from lmtui.progress import file_size
from lmtui.ui.shared import Choice, Menu, Shared
from lmtui.views.lines import fit

_SUGGESTED = (DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")


async def pick_model(shared: Shared, now: ModelOptions, title: str = "Model") -> ModelOptions:
    cached = {model.name: model for model in await shared.helper.ask(ListModels())}
    choices = []
    for name in dict.fromkeys([now.model, *cached, *_SUGGESTED]):
        if name in cached:
            fact = f"cached, {file_size(cached[name].size)}"
        elif name == now.model:
            fact = "in use"
        else:
            fact = "to download"
        choices.append(Choice([(fit(name, 44), ""), (fact, "dim")], name))
    choices.append(Choice([("Another: a Hub id, a folder, an adapter or a GGUF…", "accent")], None))
    name, _ = await shared.front.pick(Menu(title, choices))
    if name is None:
        hint = "owner/name, owner/repo:Q4_K_M, or a path"
        name = (await shared.front.ask(title, "", hint)).strip()
    options = now.with_model(name)
    if options.is_gguf:
        return options.on("llama")
    ready = cached[name].converted if name in cached and not options.revision else ()
    ways = {"PyTorch": options.on("torch")}
    for quant in QUANTS:
        way = f"llama.cpp {quant:<7} {'ready' if quant in ready else 'to convert'}"
        ways[way] = options.on("llama", quant)
    if now.url:
        ways[f"The server at {now.url}"] = options.on("server")
    can = now.capabilities
    on_torch = can.uses_gpu and (not can.quantizes or machine.has_gpu())
    start = 0 if on_torch else 1 + QUANTS.index(now.quant or DEFAULT_QUANT)
    chosen: ModelOptions = await shared.choose(f"Run {name} on", ways, start)
    return chosen


class Models:
    def __init__(self, shared: Shared, on_loaded: Callable[[], None]) -> None:
        self._shared, self._engine, self._on_loaded = shared, shared.engine, on_loaded
        shared.on_out_of_memory = self._offer_rescue

    async def switch(self, options: ModelOptions) -> None:
        self._shared.say()
        await self._engine.switch(options)
        self._on_loaded()

    async def switch_backend(self) -> None:
        await self.switch(self._engine.other_backend())

    async def choose_model(self) -> None:
        await self.switch(await pick_model(self._shared, self._engine.options))

    async def choose_device(self) -> None:
        devices = {"auto: the freest card": "auto"}
        for card in machine.gpus():
            load = "" if card.load is None else f", {card.load}% busy"
            free = f"{file_size(card.free)} of {file_size(card.total)} free"
            devices[f"{card.device}  {card.name}  {free}{load}"] = card.device
        title = "Device for PyTorch"
        if len(devices) == 1:
            title += " (no NVIDIA card is visible)"
        device = await self._shared.choose(title, devices | {"cpu": "cpu"})
        await self.switch(structs.replace(self._engine.options, backend="torch", device=device))

    async def free(self) -> None:
        if self._engine.state in ("unloaded", "failed"):
            await self.switch(self._engine.options)
            return
        await self._shared.helper.close()
        await self._engine.release()
        self._shared.say("The model's memory is free. The next request loads it again.")

    def free_if_idle(self, minutes: float) -> None:
        info = self._engine.info
        on_gpu = info is not None and info.device.startswith(("cuda", "mps"))
        if on_gpu and minutes and self._engine.idle_seconds > 60 * minutes:
            self._shared.spawn(self._free_idle)

    async def _free_idle(self) -> None:
        await self._engine.release()
        self._shared.say("The GPU was idle, so it was freed. The next request loads the model.")

    def _offer_rescue(self) -> None:
        async def offer() -> None:
            options, info = self._engine.attempted, self._engine.info
            shorter = max((options.context or min(info.context if info else 4096, 4096)) // 2, 64)
            ways = {
                f"Try a context of {shorter:,} tokens": structs.replace(options, context=shorter),
                "Use llama.cpp on the CPU": options.on("llama"),
            }
            await self.switch(await self._shared.choose("Out of memory. Your text is kept.", ways))

        self._shared.spawn(offer)
