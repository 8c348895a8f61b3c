"""The axes along which runs differ, and where a table or a figure puts each."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec import Struct, structs

from lmtui.eval.results import Run, titles_of
from lmtui.eval.summary import counted, score_title
from lmtui.eval.titles import with_folders
from lmtui.models.options import ModelInfo
from lmtui.text.figures import millions
from lmtui.util.errors import LmtuiError, check_keys

CONDITIONS = (
    *("task", "template", "model", "checkpoint", "precision", "intervention"),
    *("retrieve", "selection", "variant", "shots"),
)
"""A report shows each of these if it differs."""
DETAILS = ("prompt", "thinking", "scoring", "max_tokens", "data", "revision", "repeat")
"""A report shows one of these only if it would otherwise mix runs that differ in it."""
REPLICATES = ("seed", "order", "format")
"""A report averages over these, unless it is asked to show them."""
DERIVED = {"size": "model", "family": "model", "layer": "intervention", "corrupt": "variant"}
"""Each of these is a part of another axis."""
AXES = (*CONDITIONS, *DERIVED, *REPLICATES, *DETAILS)

STEP_FOLDER = re.compile(r"(?i)(?:checkpoint|ckpt|step|global_step|epoch)[-_]?\d+")
_SIZE_IN_NAME = re.compile(
    r"(?i)^distil|[-_](?:\d+(?:\.\d+)?[kmb]|tiny|mini|small|base|medium|large|x+l)(?![a-z\d])"
)
_LAYER = re.compile(r"(?<=@)\d+-\d+(?= [-+])|(?<= )\d+(?=\.\d+ )")
"""In an intervention's summary: a vector's layers, or the layer of a head."""
_SHARE = re.compile(r"([\d.e-]+)% wrong")


class ReportLayout(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a report puts the axes. An axis that differs and has no place here gets one of its own.

    Each field takes names, as a list or between commas.
    """

    rows: tuple[str, ...] | str = ()
    columns: tuple[str, ...] | str = ()
    """Of a table. By default the tasks, or else the numbers of shots."""
    x: str | None = None
    panels: tuple[str, ...] | str | None = None
    """Of a figure. By default each task has a panel."""
    metric: tuple[str, ...] | str = ()
    """By default `score`, which is each task's own metric."""
    average: tuple[str, ...] | str = ()
    """The axes to average over, beside seeds, orders and formats."""
    across: tuple[str, ...] | str = ()
    """The axes along which conditions are tested against each other."""

    def __post_init__(self) -> None:
        for field in ("rows", "columns", "panels", "metric", "average", "across"):
            names = _names(field, getattr(self, field))
            structs.force_setattr(self, field, names)
            if field != "metric":
                extra = ("metric",) if field in ("rows", "columns", "panels") else ()
                check_keys(f"'{field}'", names, (*AXES, *extra), "axis")
        if self.x is not None:
            check_keys("'x'", [str(self.x)], AXES, "axis")
        for places in ((*self.rows, *self.columns), (self.x, *(self.panels or ()))):
            for axis, times in Counter([*places, *self.average]).items():
                if times > 1:
                    raise LmtuiError(f"The axis '{axis}' is given two places. Give it one.")


class Level(NamedTuple):
    """A value on an axis."""

    label: str
    number: float | None = None


NONE = Level("none")


class LocatedRun(NamedTuple):
    """A run, with its level on each axis."""

    run: Run
    at: dict[str, Level]

    def key(self, axes: Iterable[str]) -> tuple[Level, ...]:
        return tuple(self.at[axis] for axis in axes)


def locate(runs: Sequence[Run], shown: Sequence[str] = ()) -> list[LocatedRun]:
    """Returns the runs that count, each with its levels.

    What a `shown` axis says is taken out of the axis that it is a part of. So beside `size`, the
    models pythia-70m and pythia-160m are both pythia.
    """
    runs = counted(runs)
    tasks, models = task_titles(runs), _model_titles(run.model for run in runs)
    sizes: dict[str, int] = {}  # two engines count one model's parameters differently
    for run in runs:
        sizes[models[run.model]] = sizes.get(models[run.model]) or run.model.parameters
    has_one_task = len(set(tasks)) == 1
    located, seen = [], Counter[tuple[Level, ...]]()
    room = 0
    for run, task, (_, template) in zip(runs, tasks, titles_of(runs), strict=True):
        room = room if run.format and room else run.max_tokens  # a format may move it a little
        at = _of_prompts(run) | _of_model(run.model, models[run.model], sizes[models[run.model]])
        at |= {"task": Level(task), "max_tokens": Level(str(room), room)}
        at["template"] = Level(template if has_one_task or template != task else "original")
        seen[key := tuple(at.values())] += 1
        at["repeat"] = Level(f"#{seen[key]}", seen[key])
        located.append(LocatedRun(run, at))
    located += _zero_shot_copies(located)
    for each in located:
        each.at["corrupt"] = _corrupt(each.at["variant"].label)
        for axis in shown:
            if axis in DERIVED and DERIVED[axis] not in shown:
                each.at[DERIVED[axis]] = _without(axis, each.at)
    return located


def varying(runs: Sequence[Run]) -> list[str]:
    """Returns the axes on which the runs differ, but for the details."""
    located = locate(runs)
    return [axis for axis in (*CONDITIONS, *DERIVED, *REPLICATES) if differs(located, axis)]


def are_mixed(runs: Sequence[Run]) -> bool:
    """Whether the runs differ in more than one experiment's can, so that its summary would mix
    them.
    """
    kinds: dict[tuple[object, ...], set[tuple[object, ...]]] = {}
    for run, names in zip(runs, titles_of(runs), strict=True):
        details = (run.retrieve, run.chat, run.thinking, run.max_tokens, *run.data_sha256.values())
        if not run.format:
            kinds.setdefault((*names, run.variant), set()).add((*details, score_title(run, "raw")))
    if len(by_task(runs)) > 1 or any(len(own) > 1 for own in kinds.values()):
        return True
    return differs(locate(runs), "repeat")


def differs(located: Sequence[LocatedRun], axis: str) -> bool:
    return len({each.at[axis] for each in located}) > 1


def splits(located: Sequence[LocatedRun], axis: str, others: Sequence[str]) -> bool:
    """Whether an axis tells apart runs that the others do not."""
    together = {each.key((*others, axis)) for each in located}
    return len(together) > len({each.key(others) for each in located})


def unplaced(located: Sequence[LocatedRun], placed: Sequence[str]) -> list[str]:
    """Returns the axes that a report must show beside those that are placed or averaged."""
    found: list[str] = []
    for axis in (*CONDITIONS, *DETAILS):
        known = [*placed, *found]
        if axis in DETAILS:
            is_needed = splits(located, axis, known)
        else:
            twins = (all(e.at[axis] == e.at[other] for e in located) for other in known)
            is_needed = differs(located, axis) and not any(twins)
        if is_needed:
            found.append(axis)
    return found


def ordered(located: Sequence[LocatedRun], axes: Sequence[str]) -> list[tuple[Level, ...]]:
    """Returns the combinations that occur: numbers rising, then names as they came."""
    ranks = []
    for axis in axes:
        levels = dict.fromkeys(each.at[axis] for each in located)
        rising = sorted(levels, key=lambda v: (v != NONE, v.number is None, v.number or 0))
        ranks.append({level: rank for rank, level in enumerate(rising)})
    keys = {each.key(axes) for each in located}
    return sorted(keys, key=lambda key: [rank[v] for rank, v in zip(ranks, key, strict=True)])


def title(axis: str, level: Level) -> str:
    """Names a level so that it is understood without its axis."""
    if axis == "shots":
        return f"{level.label}-shot"
    if level == NONE:
        return "no intervention" if axis in ("intervention", "layer") else f"no {axis}"
    if axis == "corrupt":
        return f"{level.label} wrong"
    is_bare = axis in (*REPLICATES, "layer", "thinking", "max_tokens", "data", "repeat")
    return f"{axis} {level.label}" if is_bare else level.label


def titles(axes: Sequence[str], key: Sequence[Level], between: str = ", ") -> str:
    return between.join(title(axis, level) for axis, level in zip(axes, key, strict=True))


def task_titles(runs: Sequence[Run]) -> list[str]:
    """Names each run's task. A further wording belongs to the task that was run before it."""
    found, last = [], ""
    for run, (_, template) in zip(runs, titles_of(runs), strict=True):
        last = last if run.wording and last else template
        found.append(last)
    return found


def by_task(runs: Sequence[Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run, task in zip(runs, task_titles(runs), strict=True):
        groups.setdefault(task, []).append(run)
    return groups


def _names(field: str, given: Any) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given or ()
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise LmtuiError(f"{field} takes a name or a list of names, not {given!r}.")
    return tuple(dict.fromkeys(filter(None, map(str.strip, names))))


def _of_prompts(run: Run) -> dict[str, Level]:
    numbers = {name: getattr(run, name) for name in ("shots", *REPLICATES)}
    return {name: Level(str(number), number) for name, number in numbers.items()} | {
        "retrieve": Level(run.retrieve) if run.retrieve else NONE,
        "selection": Level(run.selection or "drawn"),
        "variant": Level(run.variant),
        "prompt": Level("chat" if run.chat else "raw"),
        "thinking": Level(run.thinking) if run.thinking else NONE,
        "scoring": Level(score_title(run, "raw")),
        "data": Level("/".join(run.data_sha256[role][:6] for role in ("test", "shots"))),
    }


def _of_model(info: ModelInfo, name: str, size: int) -> dict[str, Level]:
    _, checkpoint = _folder_and_checkpoint(info)
    step = re.fullmatch(r"[A-Za-z_-]*(\d{1,12})(?:[-_].*)?", checkpoint)
    layers = list(dict.fromkeys(_layers(info.applied or "")))
    hashes = [info.revision, info.adapter_revision, info.chat_template_sha256]
    hashes += info.steering_sha256 or ()
    layer = Level(" ".join(layers), int(layers[0]) if "".join(layers[:1]).isdecimal() else None)
    return {
        "model": Level(name),
        "family": Level(_SIZE_IN_NAME.sub("", name) or name),
        "size": Level(millions(size), size) if size else Level("unknown"),
        "checkpoint": Level(checkpoint, int(step[1]) if step else None),
        "precision": Level(info.engine),
        "intervention": Level(info.applied) if info.applied else NONE,
        "layer": NONE if not layers else layer if len(layers) == 1 else Level(layer.label),
        "revision": Level(" ".join([name, *(each[:7] for each in hashes if each)])),
    }


def _layers(applied: str) -> Iterable[str]:
    for span in _LAYER.findall(applied):
        first, _, last = span.partition("-")
        yield first if last in ("", first) else span


def _folder_and_checkpoint(info: ModelInfo) -> tuple[PurePath, str]:
    """Parts a model's name from its branch, or from a folder such as `checkpoint-500`."""
    path = PurePath(info.base or info.name)
    if not info.branch and STEP_FOLDER.fullmatch(path.name) and path.parent.name:
        return path.parent, path.name
    is_commit = re.fullmatch("[0-9a-f]{40}", branch := info.branch or "main")
    return path, f"@{branch[:7]}" if is_commit else branch


def _model_titles(models: Iterable[ModelInfo]) -> dict[ModelInfo, str]:
    """Names each model without its checkpoint, engine and intervention."""
    models = list(dict.fromkeys(models))
    paths = [_folder_and_checkpoint(each)[0] for each in models]
    names = with_folders([path.name for path in paths], list(map(str, paths)))
    adapters = [each.name if each.base else each.adapter for each in models]
    return {
        model: f"{name}+{PurePath(adapter).name}" if adapter else name
        for model, name, adapter in zip(models, names, adapters, strict=True)
    }


def _corrupt(variant: str) -> Level:
    share = _SHARE.fullmatch(variant)
    percent = float(share[1]) if share else {"gold": 0.0}.get(variant)
    return NONE if percent is None else Level(f"{percent:g}%", percent)


def _without(axis: str, at: dict[str, Level]) -> Level:
    """Returns what is left of an axis once this part of it is shown."""
    if axis == "size":
        return at["family"]
    if axis == "layer":
        return Level(_LAYER.sub("L", at["intervention"].label))
    if axis == "corrupt" and at["corrupt"] != NONE:
        return Level("gold or corrupted")
    return at[DERIVED[axis]]


def _zero_shot_copies(located: Sequence[LocatedRun]) -> list[LocatedRun]:
    """Gives each variant and way of retrieval the zero-shot run, which was run only once."""
    own = ("variant", "retrieve")
    others = [axis for axis in CONDITIONS if axis not in (*own, "selection", "shots")]
    zero: dict[tuple[Level, ...], list[LocatedRun]] = {}
    wanted: dict[tuple[Level, ...], dict[tuple[Level, ...], None]] = {}
    for each in located:
        if not each.run.shots:
            zero.setdefault(each.key(others), []).append(each)
        elif each.run.variant != "symbols" and not each.run.selection:  # symbols change the words
            wanted.setdefault(each.key(others), {})[each.key(own)] = None
    copies = []
    for key, runs in zero.items():
        present = {each.key(own) for each in runs}
        plain = [each for each in runs if each.run.variant != "symbols"]
        copies += [
            LocatedRun(each.run, each.at | dict(zip(own, levels, strict=True)))
            for levels in wanted.get(key, ())
            for each in plain
            if levels not in present and each.key(own) == plain[0].key(own)
        ]
    return copies
