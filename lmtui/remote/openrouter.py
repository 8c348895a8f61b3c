"""OpenRouter. Left alone, it sends each request to any provider, whatever that one ignores."""

from typing import Self

from lmtui.decoding.settings import Settings, label
from lmtui.remote.cards import Card
from lmtui.remote.client import Body, BrokenStreamError, Client, RefusedError
from lmtui.remote.openai_chat import CHAT, EXTRAS, PENALTIES, OpenAiChat, Route
from lmtui.remote.text_server import TextServer
from lmtui.util.errors import LmtuiError

_PRECISIONS = ("fp32", "bf16", "fp16", "fp8", "int8", "fp6", "fp4", "int4")
_SAMPLER = ("temperature", "top_p", *EXTRAS, *PENALTIES)


def is_openrouter(card: Card) -> bool:
    return "top_provider" in card and "supported_parameters" in card


class OpenRouter(OpenAiChat):
    """One provider of a model, which serves every request."""

    routes = (Route(CHAT, streams=True), Route(CHAT, streams=False))
    renames_extras = False

    def __init__(self, client: Client, card: Card, endpoint: Body) -> None:
        self._takes = set(endpoint["supported_parameters"])
        self._provider: Body = {
            "only": [endpoint["tag"]],
            "allow_fallbacks": False,
            "require_parameters": True,
        }
        self.engine = f"OpenRouter {endpoint['tag']}"
        if (precision := endpoint.get("quantization")) in _PRECISIONS:
            self._provider["quantizations"] = [precision]  # a provider may run several
            self.engine += "" if precision in endpoint["tag"] else f" {precision}"
        self.build = self.engine
        super().__init__(client, card | {"context_length": endpoint["context_length"]})

    @classmethod
    def on_one_provider(cls, client: Client, card: Card) -> Self:
        """The most precise provider that gives log-probabilities, and of those the cheapest."""
        listing = client.ask(f"/v1/models/{card['id']}/endpoints")
        endpoints = listing["data"]["endpoints"] if listing else []
        able = [each for each in endpoints if "top_logprobs" in each["supported_parameters"]]
        failure = LmtuiError(
            f"No provider at {client.host} gives log-probabilities for {card['id']}, and lmtui "
            "draws its bars from them. Choose another model."
        )
        for endpoint in sorted(able, key=_preference):
            try:
                return cls(client, card, endpoint)
            except (RefusedError, BrokenStreamError) as error:  # the account may rule it out
                failure = error
        raise failure

    def check_settings(self, settings: Settings) -> None:
        TextServer.check_settings(self, settings)
        for name in settings.changed():
            if name in _SAMPLER and name not in self._takes:
                raise LmtuiError(f"{self.engine} has no {label(name)}. Switch it off.")

    def _body(self, messages: list[dict[str, str]], settings: Settings, top: int) -> Body:
        """Any parameter that the provider lacks would rule it out."""
        body = super()._body(messages, settings, top)
        lacking = {*_SAMPLER, "seed"} - self._takes
        body = {name: value for name, value in body.items() if name not in lacking}
        return body | {"provider": self._provider}


def _preference(endpoint: Body) -> tuple[int, float, str]:
    precision = endpoint.get("quantization")
    rank = _PRECISIONS.index(precision) if precision in _PRECISIONS else len(_PRECISIONS)
    return rank, float(endpoint["pricing"]["completion"]), endpoint["tag"]
