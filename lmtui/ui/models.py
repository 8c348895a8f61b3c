"""Choosing, switching and freeing the model that the screens share."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.llama.status import llama_status
from lmtui.host.jobs import ListModels, ListServedModels
from lmtui.models.options import DEFAULT_MODEL, DEFAULT_QUANT, QUANTS, ModelOptions
from lmtui.render.lines import fit
from lmtui.ui.context import AppContext, Choice, Menu, matching
from lmtui.ui.state import Persisted
from lmtui.ui.workers import WorkerGroup
from lmtui.util import machine
from lmtui.util.progress import file_size

_SUGGESTED = (DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
_MOST_SERVERS = 8
_SCHEMES = ("http://", "https://")


class _Other(Enum):
    MODEL = "Another model: a Hub id, a folder, an adapter or a GGUF…"
    SERVER = "A server: Ollama, LM Studio, vLLM, SGLang, llama-server…"


class _Server(NamedTuple):
    url: str


def known_servers(context: AppContext) -> Persisted[list[str]]:
    """Returns the servers that have answered, the latest first. None is contacted unasked."""
    return context.store.persist("servers", list[str], list[str]())


async def on_server(context: AppContext, now: ModelOptions, url: str) -> ModelOptions:
    """Returns the options for a server. If it has several models, the user chooses one."""
    served = await context.pool.ask(ListServedModels(url))
    name = served[0].name if served else DEFAULT_MODEL
    if len(served) > 1:
        choices = [
            Choice([(fit(each.name, 44), ""), (f" {each.fact}", "dim")], each.name)
            for each in served
        ]
        name, _ = await context.app.pick(Menu(f"The models of {url}", choices))
    tokenizer = now.tokenizer if now.url == url else None
    moved = now.with_model(name).on("server")
    return structs.replace(moved, url=url, tokenizer=tokenizer, adapter=None, revision=None)


async def pick_model(context: AppContext, now: ModelOptions, title: str = "Model") -> ModelOptions:
    cached = {model.name: model for model in await context.pool.ask(ListModels())}
    choices = []
    for name in dict.fromkeys([now.model, *cached, *_SUGGESTED]):
        if name in cached:
            fact = f"cached, {file_size(cached[name].size)}"
        elif name == now.model:
            fact = "in use"
        else:
            fact = "to download"
        choices.append(Choice([(fit(name, 44), ""), (f" {fact}", "dim")], name))
    for url in dict.fromkeys(filter(None, [now.url, *known_servers(context).value])):
        choices.append(Choice([(fit(url, 44), ""), (" server", "dim")], _Server(url)))
    choices += [Choice([(other.value, "accent")], other) for other in _Other]

    def match(typed: str) -> list[Choice]:
        """Adds what is typed to the matches, since it may itself be a model or a server."""
        found, name = matching(choices, typed), typed.strip()
        if name.startswith(_SCHEMES):
            return [*found, Choice([(f"Use the server at {name}", "accent")], _Server(name))]
        if name and all(each.value != name for each in found):
            return [*found, Choice([(f"Load {name}", "accent")], name)]
        return found

    picked, _ = await context.app.pick(Menu(title, choices, match=match))
    if isinstance(picked, _Server):
        return await on_server(context, now, picked.url)
    if picked is _Other.SERVER:
        hint = "As in http://localhost:8000. Its key goes in LMTUI_API_KEY, as ADDRESS=KEY."
        url = await context.app.ask("The server's address", "http://", hint)
        return await on_server(context, now, url.strip() or "http://")
    if picked is _Other.MODEL:
        picked = await context.app.ask(title, "", "owner/name, owner/repo:Q4_K_M, or a path")
    name = picked.strip()
    options = now.with_model(name)
    if options.is_gguf:
        return options.on("llama")
    ready = cached[name].converted if name in cached and not options.revision else ()
    llama = llama_status().state
    ways = {"PyTorch": options.on("torch")}
    for quant in QUANTS:
        fact = "to convert" if llama == "ready" and quant not in ready else llama
        ways[f"llama.cpp {quant:<7} {fact}"] = options.on("llama", quant)
    if now.url:
        ways[f"The server at {now.url}"] = options.on("server")
    can = now.capabilities
    on_torch = llama != "ready" or (can.uses_gpu and (not can.quantizes or machine.has_gpu()))
    start = 0 if on_torch else 1 + QUANTS.index(now.quant or DEFAULT_QUANT)
    chosen: ModelOptions = await context.choose(f"Run {name} on", ways, start)
    return chosen


class Models:
    def __init__(self, context: AppContext, on_loaded: Callable[[], None]) -> None:
        self._context, self._engine, self._on_loaded = context, context.engine, on_loaded
        self._cached: list[str] | None = None
        self._listing, self._freeing, self._rescuing = (WorkerGroup(context) for _ in range(3))
        context.on_out_of_memory = self._offer_rescue

    async def switch(self, options: ModelOptions) -> None:
        self._context.say()
        await self._engine.switch(options)
        if options.url and options.capabilities.is_remote:
            servers = known_servers(self._context)
            servers.set(list(dict.fromkeys([options.url, *servers.value]))[:_MOST_SERVERS])
        self._on_loaded()

    def names(self) -> list[str]:
        """Returns names to complete. The first call starts listing the cache, for the next key."""
        if self._cached is None:
            self._cached = []
            self._listing.start(self._list_cached)
        servers = known_servers(self._context).value
        return list(dict.fromkeys([*self._cached, *_SUGGESTED, *servers]))

    async def load(self, name: str) -> None:
        """Loads a model on the backend in use, where that can run it, or connects to a server."""
        now = self._engine.options
        if name.startswith(_SCHEMES):
            await self.switch(await on_server(self._context, now, name))
            return
        options = now.with_model(name)
        if not await self._is_served(name):
            if options.is_gguf:
                options = options.on("llama")
            elif now.capabilities.is_remote:
                options = options.on("auto")
        await self.switch(options)

    async def _is_served(self, name: str) -> bool:
        """Returns whether the server in use has this model."""
        now = self._engine.options
        if not (now.url and now.capabilities.is_remote and self._engine.state == "ready"):
            return False
        served = await self._context.pool.ask(ListServedModels(now.url))
        return any(each.name == name for each in served)

    async def _list_cached(self) -> None:
        self._cached = [model.name for model in await self._context.pool.ask(ListModels())]

    async def switch_backend(self) -> None:
        await self.switch(self._engine.other_backend())

    async def choose_model(self) -> None:
        await self.switch(await pick_model(self._context, self._engine.options))

    async def choose_device(self) -> None:
        devices = {"auto: the freest card": "auto"}
        for card in machine.gpus():
            load = "" if card.load is None else f", {card.load}% busy"
            free = f"{file_size(card.free)} of {file_size(card.total)} free"
            devices[f"{card.device}  {card.name}  {free}{load}"] = card.device
        title = "Device for PyTorch"
        if len(devices) == 1:
            title += " (no NVIDIA card is visible)"
        device = await self._context.choose(title, devices | {"cpu": "cpu"})
        await self.switch(structs.replace(self._engine.options, backend="torch", device=device))

    async def free(self) -> None:
        if self._engine.state in ("unloaded", "failed"):
            await self.switch(self._engine.options)
            return
        await self._context.pool.close()
        await self._engine.release()
        self._context.say("The model's memory is free. The next request loads it again.")

    def free_if_idle(self, minutes: float) -> None:
        if self._engine.holds_idle_gpu(minutes):
            self._freeing.start(self._free_idle)

    async def _free_idle(self) -> None:
        await self._engine.release()
        self._context.say("The GPU was idle, so it was freed. The next request loads the model.")

    def _offer_rescue(self) -> None:
        async def offer() -> None:
            options, info = self._engine.attempted, self._engine.info
            shorter = max((options.context or min(info.context if info else 4096, 4096)) // 2, 64)
            ways = {
                f"Try a context of {shorter:,} tokens": structs.replace(options, context=shorter),
                "Use llama.cpp on the CPU": options.on("llama"),
            }
            await self.switch(await self._context.choose("Out of memory. Your text is kept.", ways))

        self._rescuing.start(offer)
