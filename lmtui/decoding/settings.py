"""The decoding settings. Their one description feeds the panel, the flags and the docs."""

import secrets
from typing import Annotated, Any, NamedTuple, Self, get_type_hints

from msgspec import Struct, structs

from lmtui.errors import LmtuiError, did_you_mean

ORDERS = {
    "transformers": (
        *("bias", "penalties", "n-gram", "dry", "temperature", "top-n-sigma"),
        *("top-k", "top-p", "min-p", "typical", "xtc", "mirostat"),
    ),
    "llama.cpp": (
        *("bias", "penalties", "n-gram", "dry", "top-n-sigma", "top-k"),
        *("typical", "top-p", "min-p", "xtc", "temperature", "mirostat"),
    ),
}
SERVER_SETTINGS = frozenset(
    ("temperature", "top_k", "top_p", "min_p", "seed", "max_tokens", "stop", "bias", "ban")
) | {"repetition_penalty", "presence_penalty", "frequency_penalty"}
"""What every kind of server has in its own sampler."""
MAX_BEAMS = 32
MAX_PATTERN_CHARACTERS = 100_000
_MANY = 10_000_000


class Knob(NamedTuple):
    """What a setting means. A number also has a range, and a step for the arrow keys."""

    help: str
    low: float = 0
    high: float = 0
    step: float = 0
    label: str = ""


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """As they start, they sample from the model's own distribution, with no filter."""

    temperature: Annotated[
        float, Knob("Below 1 sharpens the odds, above 1 flattens them; 0 is greedy.", 0, 100, 0.1)
    ] = 1.0
    top_k: Annotated[int, Knob("Keep only this many tokens; 0 is off.", 0, _MANY, 1, "top-k")] = 0
    top_p: Annotated[
        float, Knob("Keep the fewest tokens that hold this mass; 1 is off.", 0, 1, 0.05, "top-p")
    ] = 1.0
    min_p: Annotated[
        float, Knob("Cut tokens below this share of the likeliest; 0 is off.", 0, 1, 0.01, "min-p")
    ] = 0.0
    repetition_penalty: Annotated[
        float, Knob("Scale down the logits of tokens already seen; 1 is off.", 0.01, 100, 0.05)
    ] = 1.0
    seed: Annotated[
        int | None, Knob("The same seed gives the same draws; random if not set.", 0, 2**63 - 1, 1)
    ] = None
    max_tokens: Annotated[int, Knob("The longest answer, in tokens.", 0, _MANY, 16)] = 512
    stop: Annotated[tuple[str, ...], Knob("End the answer just before this text.")] = ()
    beams: Annotated[
        int,
        Knob("Search this many likeliest texts instead of sampling; 1 is off.", 1, MAX_BEAMS, 1),
    ] = 1
    length_penalty: Annotated[
        float, Knob("Beams rank by log-probability over length to this power.", -10, 10, 0.1)
    ] = 1.0
    regex: Annotated[str, Knob("The answer must match this regular expression.")] = ""
    json_schema: Annotated[
        str, Knob("The answer must be JSON that fits this schema.", label="JSON schema")
    ] = ""
    choices: Annotated[tuple[str, ...], Knob("The answer must be one of these.")] = ()
    typical_p: Annotated[
        float,
        Knob(
            "Keep this mass of the tokens of most typical surprise; 1 is off.",
            0,
            1,
            0.05,
            "typical-p",
        ),
    ] = 1.0
    top_n_sigma: Annotated[
        float,
        Knob(
            "Keep logits within this many deviations of the top; 0 is off.",
            0,
            100,
            0.1,
            "top-n-sigma",
        ),
    ] = 0.0
    presence_penalty: Annotated[
        float, Knob("Subtract this from the logit of each token already seen.", -100, 100, 0.1)
    ] = 0.0
    frequency_penalty: Annotated[
        float, Knob("Subtract this from a token's logit for each time it was seen.", -100, 100, 0.1)
    ] = 0.0
    penalty_window: Annotated[
        int, Knob("How many tokens back the penalties and DRY look; 0 is all.", 0, _MANY, 16)
    ] = 0
    no_repeat_ngram: Annotated[
        int,
        Knob("Never repeat a run of this many tokens; 0 is off.", 0, 1000, 1, "no-repeat n-gram"),
    ] = 0
    dry_multiplier: Annotated[
        float,
        Knob("DRY's penalty for extending a repeat; 0 is off.", 0, 100, 0.1, "DRY multiplier"),
    ] = 0.0
    dry_base: Annotated[
        float, Knob("How fast DRY's penalty grows with the repeat.", 1, 10, 0.05, "DRY base")
    ] = 1.75
    dry_allowed_length: Annotated[
        int, Knob("The longest repeat that DRY lets pass.", 1, 1000, 1, "DRY allowed length")
    ] = 2
    xtc_probability: Annotated[
        float, Knob("How often XTC cuts the top choices; 0 is off.", 0, 1, 0.05, "XTC probability")
    ] = 0.0
    xtc_threshold: Annotated[
        float,
        Knob(
            "XTC cuts all but the last token above this probability.", 0, 0.5, 0.01, "XTC threshold"
        ),
    ] = 0.1
    mirostat_tau: Annotated[
        float, Knob("Mirostat 2 steers surprise towards this many bits; 0 is off.", 0, 50, 0.5)
    ] = 0.0
    mirostat_eta: Annotated[float, Knob("How fast mirostat corrects itself.", 0, 1, 0.01)] = 0.1
    bias: Annotated[dict[int, float], Knob("Add to a token's logit, as ID=AMOUNT.")] = {}
    ban: Annotated[tuple[int, ...], Knob("Never draw the token with this id.")] = ()
    order: Annotated[
        str, Knob("The sampler's order: transformers, llama.cpp, or steps between commas.")
    ] = "transformers"

    def __post_init__(self) -> None:
        for name, knob in KNOBS.items():
            value = getattr(self, name)
            if knob.step and value is not None and not knob.low <= value <= knob.high:
                span = f"from {knob.low:,.15g} to {knob.high:,}"
                raise LmtuiError(f"{label(name)} must be {span}, not {value}. {knob.help}")
        if not all(self.stop) or not all(self.choices):
            name = "choice" if all(self.stop) else "stop string"
            raise LmtuiError(f"A {name} cannot be empty. Give it some text, or leave it out.")
        if sum(map(bool, self.constraint)) > 1:
            raise LmtuiError("Use one constraint at a time: a regex, a JSON schema or choices.")
        if (
            len(self.regex + self.json_schema) + sum(map(len, self.choices))
            > MAX_PATTERN_CHARACTERS
        ):
            raise LmtuiError(
                f"A constraint can have at most {MAX_PATTERN_CHARACTERS:,} characters."
            )
        if not all(abs(amount) <= 1000 for amount in self.bias.values()):
            raise LmtuiError("A bias must be from -1000 to 1000. To rule a token out, ban it.")
        _ = self.steps

    @property
    def steps(self) -> tuple[str, ...]:
        """The sampler's steps in order. Those that a custom order leaves out come after it."""
        if self.order in ORDERS:
            return ORDERS[self.order]
        known = ORDERS["transformers"]
        named = [name.strip().lower().replace("_", "-") for name in self.order.split(",")]
        for name in named:
            if name not in known:
                advice = did_you_mean(name, (*ORDERS, *known))
                raise LmtuiError(f"The order names '{name}', which is no sampler step. {advice}")
        return tuple(dict.fromkeys((*named, *known)))

    @property
    def constraint(self) -> tuple[str, str, tuple[str, ...]]:
        return self.regex, self.json_schema, self.choices

    def replace(self, **changes: Any) -> Self:
        for name in changes.keys() - KNOBS.keys():
            raise LmtuiError(f"There is no setting '{name}'. {did_you_mean(name, KNOBS)}")
        for name in changes.keys() & {"stop", "choices", "ban"}:
            value = changes[name]
            changes[name] = (value,) if isinstance(value, str | int) else tuple(value)
        return structs.replace(self, **changes)

    def seeded(self) -> Self:
        """These settings with a seed, so that the run can be repeated."""
        return self if self.seed is not None else self.replace(seed=secrets.randbelow(100_000))

    def changed(self) -> dict[str, Any]:
        """The settings that differ from where they start."""
        values, start = structs.asdict(self), structs.asdict(Settings())
        return {name: value for name, value in values.items() if value != start[name]}


_HINTS = get_type_hints(Settings, include_extras=True)
KNOBS: dict[str, Knob] = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}
TYPES: dict[str, Any] = {name: hint.__origin__ for name, hint in _HINTS.items()}


def label(name: str) -> str:
    return KNOBS[name].label or name.replace("_", " ")
