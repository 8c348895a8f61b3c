"""The decoding settings. Their one description feeds the panel, the flags and the docs."""

import secrets
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self, get_origin, get_type_hints

from msgspec import Struct, structs

from lmtui.util.arguments import check_type
from lmtui.util.errors import LmtuiError, did_you_mean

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
MAX_BEAMS = 32
MAX_PATTERN_CHARACTERS = 100_000
_MANY = 10_000_000


class SettingGroup(StrEnum):
    """The headings of the settings pane, in order."""

    SAMPLING = "Sampling"
    REPETITION = "Repetition"
    ANSWER = "Length and seed"
    CONSTRAINTS = "Constraints"
    BEAMS = "Beam search"
    OTHER_SAMPLERS = "Other samplers"


class ParameterSpec(NamedTuple):
    """What a setting means. A number also has a range, and a step for the arrow keys."""

    help: str
    low: float = 0
    high: float = 0
    step: float = 0
    label: str = ""
    on_server: bool = False
    """Whether every kind of server has it in its own sampler."""
    on_device: bool = False
    """Whether sampling can stay on the GPU while it is set."""
    in_presets: bool = True
    """False for what belongs to the task at hand, or to one model's ids."""
    at_default: str | None = "off"
    """The word shown for its starting value, or None to show the value itself."""
    group: SettingGroup = SettingGroup.OTHER_SAMPLERS
    slider: tuple[float, float] | None = None
    """For a main setting, the useful part of its range, which its slider covers."""


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The decoding settings. The defaults sample from the model's own distribution, with no
    filter."""

    temperature: Annotated[
        float,
        ParameterSpec(
            "Below 1 sharpens the odds, above 1 flattens them; 0 is greedy.",
            0,
            100,
            0.1,
            on_server=True,
            on_device=True,
            at_default=None,
            group=SettingGroup.SAMPLING,
            slider=(0, 2),
        ),
    ] = 1.0
    top_k: Annotated[
        int,
        ParameterSpec(
            "Keep only this many tokens; 0 is off.",
            0,
            _MANY,
            1,
            "top-k",
            on_server=True,
            on_device=True,
            group=SettingGroup.SAMPLING,
            slider=(0, 50),
        ),
    ] = 0
    top_p: Annotated[
        float,
        ParameterSpec(
            "Keep the fewest tokens that hold this mass; 1 is off.",
            0,
            1,
            0.05,
            "top-p",
            on_server=True,
            on_device=True,
            group=SettingGroup.SAMPLING,
            slider=(0, 1),
        ),
    ] = 1.0
    min_p: Annotated[
        float,
        ParameterSpec(
            "Cut tokens below this share of the likeliest; 0 is off.",
            0,
            1,
            0.01,
            "min-p",
            on_server=True,
            on_device=True,
            group=SettingGroup.SAMPLING,
            slider=(0, 0.5),
        ),
    ] = 0.0
    repetition_penalty: Annotated[
        float,
        ParameterSpec(
            "Scale down the logits of tokens already seen; 1 is off.",
            0.01,
            100,
            0.05,
            on_server=True,
            group=SettingGroup.REPETITION,
            slider=(1, 2),
        ),
    ] = 1.0
    seed: Annotated[
        int | None,
        ParameterSpec(
            "The same seed gives the same draws; random if not set.",
            0,
            2**63 - 1,
            1,
            on_server=True,
            on_device=True,
            in_presets=False,
            at_default="random",
            group=SettingGroup.ANSWER,
        ),
    ] = None
    max_tokens: Annotated[
        int,
        ParameterSpec(
            "The longest answer, in tokens.",
            0,
            _MANY,
            16,
            on_server=True,
            on_device=True,
            in_presets=False,
            at_default=None,
            group=SettingGroup.ANSWER,
        ),
    ] = 512
    thinking_tokens: Annotated[
        int | None,
        ParameterSpec(
            "Close a reasoning model's thoughts after this many tokens.",
            0,
            _MANY,
            64,
            on_device=True,
            in_presets=False,
            group=SettingGroup.ANSWER,
        ),
    ] = None
    stop: Annotated[
        tuple[str, ...],
        ParameterSpec(
            "End the answer just before this text.",
            on_server=True,
            on_device=True,
            in_presets=False,
            group=SettingGroup.ANSWER,
        ),
    ] = ()
    beams: Annotated[
        int,
        ParameterSpec(
            "Search this many likeliest texts instead of sampling; 1 is off.",
            1,
            MAX_BEAMS,
            1,
            group=SettingGroup.BEAMS,
        ),
    ] = 1
    length_penalty: Annotated[
        float,
        ParameterSpec(
            "Beams rank by log-probability over length to this power.",
            -10,
            10,
            0.1,
            at_default=None,
            group=SettingGroup.BEAMS,
        ),
    ] = 1.0
    regex: Annotated[
        str,
        ParameterSpec(
            "The answer must match this regular expression.",
            in_presets=False,
            group=SettingGroup.CONSTRAINTS,
        ),
    ] = ""
    json_schema: Annotated[
        str,
        ParameterSpec(
            "The answer must be JSON that fits this schema.",
            label="JSON schema",
            in_presets=False,
            group=SettingGroup.CONSTRAINTS,
        ),
    ] = ""
    choices: Annotated[
        tuple[str, ...],
        ParameterSpec(
            "The answer must be one of these.", in_presets=False, group=SettingGroup.CONSTRAINTS
        ),
    ] = ()
    tool_choice: Annotated[
        str,
        ParameterSpec(
            "auto, none, required, or the name of the tool that must be called.",
            in_presets=False,
            at_default=None,
            group=SettingGroup.CONSTRAINTS,
        ),
    ] = "auto"
    typical_p: Annotated[
        float,
        ParameterSpec(
            "Keep this mass of the tokens of most typical surprise; 1 is off.",
            0,
            1,
            0.05,
            "typical-p",
        ),
    ] = 1.0
    top_n_sigma: Annotated[
        float,
        ParameterSpec(
            "Keep logits within this many deviations of the top; 0 is off.",
            0,
            100,
            0.1,
            "top-n-sigma",
        ),
    ] = 0.0
    presence_penalty: Annotated[
        float,
        ParameterSpec(
            "Subtract this from the logit of each token already seen.",
            -100,
            100,
            0.1,
            on_server=True,
            group=SettingGroup.REPETITION,
        ),
    ] = 0.0
    frequency_penalty: Annotated[
        float,
        ParameterSpec(
            "Subtract this from a token's logit for each time it was seen.",
            -100,
            100,
            0.1,
            on_server=True,
            group=SettingGroup.REPETITION,
        ),
    ] = 0.0
    penalty_window: Annotated[
        int,
        ParameterSpec(
            "How many tokens back the penalties and DRY look; 0 is all.",
            0,
            _MANY,
            16,
            at_default="all",
            group=SettingGroup.REPETITION,
        ),
    ] = 0
    no_repeat_ngram: Annotated[
        int,
        ParameterSpec(
            "Never repeat a run of this many tokens; 0 is off.",
            0,
            1000,
            1,
            "no-repeat n-gram",
            group=SettingGroup.REPETITION,
        ),
    ] = 0
    dry_multiplier: Annotated[
        float,
        ParameterSpec(
            "DRY's penalty for extending a repeat; 0 is off.",
            0,
            100,
            0.1,
            "DRY multiplier",
            group=SettingGroup.REPETITION,
        ),
    ] = 0.0
    dry_base: Annotated[
        float,
        ParameterSpec(
            "How fast DRY's penalty grows with the repeat.",
            1,
            10,
            0.05,
            "DRY base",
            at_default=None,
            group=SettingGroup.REPETITION,
        ),
    ] = 1.75
    dry_allowed_length: Annotated[
        int,
        ParameterSpec(
            "The longest repeat that DRY lets pass.",
            1,
            1000,
            1,
            "DRY allowed length",
            at_default=None,
            group=SettingGroup.REPETITION,
        ),
    ] = 2
    xtc_probability: Annotated[
        float,
        ParameterSpec(
            "How often XTC cuts the top choices; 0 is off.", 0, 1, 0.05, "XTC probability"
        ),
    ] = 0.0
    xtc_threshold: Annotated[
        float,
        ParameterSpec(
            "XTC cuts all but the last token above this probability.",
            0,
            0.5,
            0.01,
            "XTC threshold",
            at_default=None,
        ),
    ] = 0.1
    mirostat_tau: Annotated[
        float,
        ParameterSpec("Mirostat 2 steers surprise towards this many bits; 0 is off.", 0, 50, 0.5),
    ] = 0.0
    mirostat_eta: Annotated[
        float, ParameterSpec("How fast mirostat corrects itself.", 0, 1, 0.01, at_default=None)
    ] = 0.1
    bias: Annotated[
        dict[int, float],
        ParameterSpec(
            "Add to a token's logit, as ID=AMOUNT.",
            on_server=True,
            in_presets=False,
            group=SettingGroup.CONSTRAINTS,
        ),
    ] = {}
    ban: Annotated[
        tuple[int, ...],
        ParameterSpec(
            "Never draw the token with this id.",
            on_server=True,
            in_presets=False,
            group=SettingGroup.CONSTRAINTS,
        ),
    ] = ()
    order: Annotated[
        str,
        ParameterSpec(
            "The sampler's order: transformers, llama.cpp, or steps between commas.",
            at_default=None,
        ),
    ] = "transformers"

    def __post_init__(self) -> None:
        for name, spec in PARAMETERS.items():
            value = getattr(self, name)
            if type(value) is not TYPES[name]:
                check_type(name, value, TYPES[name])
            if spec.step and value is not None and not spec.low <= value <= spec.high:
                span = f"from {spec.low:,.15g} to {spec.high:,}"
                raise LmtuiError(f"{label(name)} must be {span}, not {value}. {spec.help}")
        if not all(self.stop) or not all(self.choices):
            name = "choice" if all(self.stop) else "stop string"
            raise LmtuiError(f"A {name} cannot be empty. Give it some text, or leave it out.")
        if len([each for each in (self.regex, self.json_schema, self.choices) if each]) > 1:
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
    def forced_call(self) -> str:
        """`required` or a tool's name, if the answer must be a call."""
        return "" if self.tool_choice in ("auto", "none") else self.tool_choice

    @property
    def constraint(self) -> tuple[str, str, tuple[str, ...], str]:
        return self.regex, self.json_schema, self.choices, self.forced_call

    def replace(self, **changes: Any) -> Self:
        for name in changes.keys() - PARAMETERS.keys():
            raise LmtuiError(f"There is no setting '{name}'. {did_you_mean(name, PARAMETERS)}")
        for name, value in changes.items():
            if get_origin(TYPES[name]) is tuple and isinstance(value, str | int | Iterable):
                changes[name] = (value,) if isinstance(value, str | int) else tuple(value)
        return structs.replace(self, **changes)

    def seeded(self) -> Self:
        """Returns these settings with a seed, so that the run can be repeated."""
        return self if self.seed is not None else self.replace(seed=secrets.randbelow(100_000))

    def next_seed(self, by: int = 1) -> Self:
        seeded = self.seeded()
        assert seeded.seed is not None
        return seeded.replace(seed=(seeded.seed + by) % 2**63)

    def changed(self) -> dict[str, Any]:
        """Returns the settings that differ from where they start."""
        values, start = structs.asdict(self), structs.asdict(Settings())
        return {name: value for name, value in values.items() if value != start[name]}


_HINTS = get_type_hints(Settings, include_extras=True)
PARAMETERS: dict[str, ParameterSpec] = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}
TYPES: dict[str, Any] = {name: hint.__origin__ for name, hint in _HINTS.items()}


def label(name: str) -> str:
    return PARAMETERS[name].label or name.replace("_", " ")


def is_list(name: str) -> bool:
    """Returns whether a setting holds several items."""
    return get_origin(TYPES[name]) in (tuple, dict)
