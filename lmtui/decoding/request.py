"""What a runner is asked for."""

from typing import Any, Self

from msgspec import Struct, structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.settings import Settings
from lmtui.text.prompt import Tool

TOP = 10
"""How many candidates a token lists, unless more are asked for."""


class Request(Struct, frozen=True, kw_only=True):
    """All that is needed to go on from a text, on any backend."""

    ids: list[int]
    answer_start: int
    vocabulary: str = ""
    """The `vocabulary_key` of the model that made the ids, unless it is the one that is asked."""
    turn: int = 0
    """Which answer of its conversation this is, from 0; in an experiment, its row.

    With the seed it keys the noise, so that no answer meets the noise that wrote its context.
    """
    settings: Settings = Settings()
    intervention: Intervention = UNCHANGED
    top: int = TOP
    """How many candidates to report at each position."""
    stop: tuple[str, ...] = ()
    """Stop strings that come with the prompt, and not from the settings."""
    tools: tuple[Tool, ...] = ()
    """The tools that the prompt offers. With none, nothing in the answer is a call."""
    chat_template: str = ""
    """The template that made the prompt, unless it is the loaded model's."""
    spent: int = 0
    """How much of `max_tokens` is used."""
    constrained: int = 0
    """How many of the last ids were written under the constraint."""
    mu: float | None = None
    """Mirostat's state."""
    unsteered: bool = False
    """Whether candidates also get their probability with no steering and no ablation."""
    processors: tuple[Any, ...] = ()
    """A script's own logits processors. A request that has any cannot leave its process."""

    @property
    def compares(self) -> bool:
        return self.unsteered and bool(self.intervention.steering or self.intervention.ablated)

    @classmethod
    def after(cls, prompt: list[int], settings: Settings | None = None, **fields: Any) -> Self:
        """Returns a request whose answer has not begun."""
        return cls(ids=prompt, answer_start=len(prompt), settings=settings or Settings(), **fields)

    def seeded(self) -> Self:
        return structs.replace(self, settings=self.settings.seeded())
