"""The models that a server lists, and which of them a name means."""

from pathlib import PurePosixPath
from typing import Any

from lmtui.models.catalog import ServedModel
from lmtui.models.options import DEFAULT_MODEL
from lmtui.remote.client import Client
from lmtui.util.errors import LmtuiError, did_you_mean, shortened

Card = dict[str, Any]
"""An entry of /v1/models."""

_MOST_NAMED = 12


def read_cards(client: Client) -> list[Card] | None:
    """Reads the server's list of models, or returns None if it has none. The base that has it is
    used from then on."""
    address = client.pool.current()
    for base in address.bases:
        address.base = base
        if (listing := client.ask("/v1/models")) is not None:
            return list(listing["data"] or [])
    address.base = address.bases[0]
    return None


def base_of(card: Card, cards: list[Card]) -> Card:
    """Returns the model beneath a LoRA; or else the card itself."""
    return next((each for each in cards if each["id"] == card.get("parent")), card)


def describe(card: Card) -> ServedModel:
    fact = ""
    if card.get("parent"):
        fact = f"LoRA on {card['parent']}"
    elif isinstance(card.get("status"), dict):
        fact = card["status"].get("value", "")
    return ServedModel(str(card["id"]), str(fact))


def find_card(cards: list[Card], name: str) -> Card | None:
    """Finds a model by its id; or else by another name of it, if that fits only one model."""
    if exact := [card for card in cards if card["id"] == name]:
        return exact[0]
    if near := _distinct([card for card in cards if name in _other_names(card)]):
        return near[0] if len(near) == 1 else None
    return only_base(cards) if name == DEFAULT_MODEL else None


def only_base(cards: list[Card]) -> Card | None:
    bases = _distinct([card for card in cards if not card.get("parent")])
    return bases[0] if len(bases) == 1 else None


def no_such_model(host: str, cards: list[Card], name: str) -> LmtuiError:
    names = [str(card["id"]) for card in cards]
    if not names:
        return LmtuiError(f"{host} has no model. Load or pull one there first.")
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more"
    if name == DEFAULT_MODEL:
        return LmtuiError(f"Choose one of the models of {host}, with -m or the picker: {listed}.")
    nearest = did_you_mean(name, names)
    advice = nearest if nearest.startswith("Did") else f"It has {listed}."
    return LmtuiError(f"{host} has no model '{shortened(name)}'. {advice}")


def _distinct(cards: list[Card]) -> list[Card]:
    """Drops duplicates, since vLLM lists one model under each of its served names."""
    return list({card.get("root") or card["id"]: card for card in reversed(cards)}.values())


def _other_names(card: Card) -> set[str]:
    name = str(card["id"])
    file = PurePosixPath(name).name
    names = {file, file.removesuffix(".gguf"), name.removesuffix(":latest")}
    return {*names, *(card.get("aliases") or ()), card.get("root") or name}
