"""From addresses and a model's name to the dialect that their engine speaks."""

from contextlib import ExitStack, closing
from pathlib import PurePosixPath

from msgspec import structs

from lmtui.backends.loading import open_checkpoint
from lmtui.models.catalog import ServedModel
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.remote import fingerprints, probing
from lmtui.remote.cards import (
    Card,
    base_of,
    describe,
    find_card,
    no_such_model,
    only_base,
    read_cards,
)
from lmtui.remote.client import Client, UnreachableError
from lmtui.remote.dialect import Dialect
from lmtui.remote.gpu_servers import GpuServer, Sglang, Vllm
from lmtui.remote.llama_server import LlamaServer
from lmtui.remote.ollama import Ollama, is_ollama
from lmtui.remote.openai_chat import OpenAiChat, OpenRouter, is_openrouter
from lmtui.remote.pool import concurrently
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Progress, Report

_GPU_SERVERS: dict[str, type[GpuServer]] = {"vllm": Vllm, "sglang": Sglang}


def served_models(url: str, report: Report) -> list[ServedModel]:
    """Lists the models of the first address that answers."""
    *first, last = ModelOptions(url=url).urls or [""]
    for each in first:
        try:
            return served_models(each, report)
        except UnreachableError:
            continue
    ModelOptions(backend="server", url=last).check_backend()
    with closing(Client(last, report)) as client, client.understood():
        return [describe(card) for card in read_cards(client) or []]


def connect(options: ModelOptions, report: Report) -> Dialect:
    """Connects, and returns the first address's dialect. Its client also holds the others that
    answered."""
    with ExitStack() as unused:
        clients = [unused.enter_context(closing(Client(url, report))) for url in options.urls]
        report(Progress(f"Connecting to {', '.join(client.host for client in clients)}"))

        def attempt(client: Client) -> Dialect | UnreachableError:
            try:
                return _open(client, options, report)
            except UnreachableError as error:
                return error

        attempts = concurrently(attempt, clients, len(clients))
        servers = [each for each in attempts if isinstance(each, Dialect)]
        for failure in (each for each in attempts if isinstance(each, UnreachableError)):
            if not servers:
                raise failure
            warn(f"{failure} The other addresses take its work.")
        first, *others = servers
        with first.client.understood():
            for other in others:
                _check_replica(first, other)
        for other in others:
            first.client.pool.addresses += other.client.pool.addresses
            first.context = min(first.context, other.context)
            first.most_candidates = min(first.most_candidates, other.most_candidates)
        unused.pop_all()
    for client in set(clients) - {each.client for each in servers}:
        client.close()
    return first


def _open(client: Client, options: ModelOptions, report: Report) -> Dialect:
    with client.understood():
        server = _dialect(client, options, report)
        probing.probe_server(server)
    client.pool.current().slots = max(server.concurrency, 1)
    return server


def _dialect(client: Client, options: ModelOptions, report: Report) -> Dialect:
    cards = read_cards(client)
    if cards is None:
        if options.model == DEFAULT_MODEL:
            raise LmtuiError(
                f"{client.host} lists no models at /v1/models. Check --url, or name one with -m."
            )
        return OpenAiChat(client, {"id": options.model})
    card = find_card(cards, options.model)
    if card is None and (card := _card_for_tokenizer(client, cards, options, report)):
        options = structs.replace(options, tokenizer=options.model)
    if card is None:
        raise no_such_model(client.host, cards, options.model)
    report(Progress(f"Asking {client.host} for {card['id']}"))
    if card.get("owned_by") == "llamacpp":
        return LlamaServer(client, card)
    if kind := _GPU_SERVERS.get(card.get("owned_by", "")):
        base = base_of(card, cards)
        card = card | {"max_model_len": base["max_model_len"]}
        name = options.tokenizer or kind.tokenizer_name(client, base)
        try:
            tokenizer = _tokenizer(name, options, report)
        except LmtuiError as error:
            if options.tokenizer:
                raise
            warn(f"Only chat works, until --tokenizer names the tokenizer of {card['id']}. {error}")
        else:
            return kind(client, card, tokenizer, name)
    elif is_openrouter(card):
        return OpenRouter.on_one_provider(client, card)
    elif is_ollama(client, cards):
        return Ollama(client, card, options.context)
    return OpenAiChat(client, card)


def _card_for_tokenizer(
    client: Client, cards: list[Card], options: ModelOptions, report: Report
) -> Card | None:
    """Returns the served model that -m stands for. -m may name a copy of the one model's files,
    where they are known only to the server."""
    card = only_base(cards)
    kind = _GPU_SERVERS.get(card.get("owned_by", "")) if card else None
    if card is None or kind is None or options.tokenizer:
        return None
    own = kind.tokenizer_name(client, card)
    is_copy = PurePosixPath(own).name == PurePosixPath(options.model).name
    if not _opens(options.model, options, report) or (not is_copy and _opens(own, options, report)):
        return None
    warn(
        f"{client.host} has no model '{options.model}'. It runs {card['id']}, and -m gives only "
        "the tokenizer. Say that with --tokenizer."
    )
    return card


def _tokenizer(name: str, options: ModelOptions, report: Report) -> Tokenizer:
    if name == options.tokenizer:  # the user chose these files, so flags that trust them hold
        options = structs.replace(options, model=name)
    return open_checkpoint(options.with_model(name), report)[1]


def _opens(name: str, options: ModelOptions, report: Report) -> bool:
    try:
        _tokenizer(name, options, report)
    except LmtuiError:
        return False
    return True


def _check_replica(first: Dialect, other: Dialect) -> None:
    """Refuses a replica with another model: one experiment's numbers must not come from two."""
    difference = ""
    if (first.engine, first.model) != (other.engine, other.model):
        difference = f"{first.model} on {first.engine}, and {other.model} on {other.engine}"
    elif (
        first.build != other.build or first.tokenizer.chat_template != other.tokenizer.chat_template
    ):
        difference = f"two different files of {first.model}"
    elif not fingerprints.matches(other, fingerprints.take(first)):
        difference = "their probabilities differ"
    if difference:
        raise LmtuiError(
            f"{first.client.host} and {other.client.host} do not serve the same model "
            f"({difference}). Give --url only addresses that do."
        )
