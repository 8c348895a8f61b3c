"""What an experiment's models and templates are called, so that no two are called the same."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from lmtui.models.options import ModelInfo
from lmtui.tasks.task import Task


class Wording(NamedTuple):
    """A template's identity. Its label words are no part of it, since a variant changes them."""

    place: int
    name: str
    source: str | None
    texts: tuple[str, str, str]

    @classmethod
    def of(cls, place: int, task: Task) -> "Wording":
        return cls(place, task.name, task.source, (task.instruction, task.example, task.separator))


def model_titles(models: Iterable[ModelInfo]) -> dict[ModelInfo, str]:
    """Gives each model its short name, with as much of the path and of the engine as tells it from
    the others.
    """
    models = list(dict.fromkeys(models))
    titles = with_folders([each.short_name for each in models], [each.name for each in models])
    for details in (
        [f"({each.adapter})" if each.adapter else "" for each in models],
        [" ".join(digest[:7] for digest in each.steering_sha256 or ()) for each in models],
        [each.engine for each in models],
        [each.revision[:7] for each in models],
        [(each.adapter_revision or "")[:7] for each in models],
        [each.device for each in models],
        [f"context {each.context}" for each in models],
    ):
        titles = _with_details(titles, details)
    return dict(zip(models, _numbered(titles), strict=True))


def template_titles(wordings: Iterable[Wording]) -> dict[Wording, str]:
    wordings = list(dict.fromkeys(wordings))
    paths = [str(PurePath(each.source or "").parent / each.name) for each in wordings]
    titles = with_folders([each.name for each in wordings], paths)
    return dict(zip(wordings, _numbered(titles), strict=True))


def with_folders(names: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Gives each name that is shared as few of the folders above it as set it apart."""
    titles = []
    for name, path in zip(names, paths, strict=True):
        parts = PurePath(path).parts
        twins = {PurePath(p).parts for n, p in zip(names, paths, strict=True) if n == name}
        length = 1
        while len({each[-length:] for each in twins}) < len(twins):
            length += 1
        titles.append(str(PurePath(*parts[-length:-1], name)) if length > 1 else name)
    return titles


def _with_details(titles: Sequence[str], details: Sequence[str]) -> list[str]:
    pairs = list(zip(titles, details, strict=True))
    result = []
    for title, detail in pairs:
        differs = any(other == title and theirs != detail for other, theirs in pairs)
        result.append(f"{title} {detail}" if differs and detail else title)
    return result


def _numbered(titles: Sequence[str]) -> list[str]:
    return _with_details(titles, [f"#{number}" for number in range(1, len(titles) + 1)])
