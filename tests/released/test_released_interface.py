"""Scripts that were written for release 0.1.0 keep working. Additions are free."""

import json

import pytest
import surface
from surface import released

from lmtui.util import paths

_CHANGED = {
    # It is the first layer that attends: the one that the release numbered 1 on any model.
    ("attention", "--layer"): {"default 1"},
    # The limit follows the gold answers, and is never below the release's.
    ("eval", "--max-tokens"): {"default 32"},
}
_CHANGED_IN_PYTHON = ["Design lost keyword_only max_tokens 32"]


def broken_calls(old, new):
    """What a script could do with the old names and cannot do with the new."""
    problems = [f"{name} is gone" for name in old if name not in new]
    for name, before in old.items():
        if before is None or name not in new:
            continue
        now = new[name] or []
        added = [each for each in now if each not in before]
        problems += [f"{name} lost {each}" for each in before if each not in now]
        problems += [f"{name} now needs {each}" for each in added if each.endswith("required")]
        by_place = [each for each in before if each.startswith("positional")]
        if now[: len(by_place)] != by_place:
            problems.append(f"{name} takes its arguments in another order")
    return problems


@pytest.fixture(scope="session")
def berts(tmp_path_factory):
    return surface.tiny_berts(tmp_path_factory.mktemp("berts"))


def test_the_api_keeps_its_names_fields_and_signatures():
    assert broken_calls(released("api.json"), surface.api()) == _CHANGED_IN_PYTHON
    assert "keyword_only max_tokens None" in surface.api()["Design"]


@pytest.mark.slow
def test_the_inspector_keeps_its_methods(bert):
    now = surface.describe("Inspector", type(bert))
    assert broken_calls(released("inspector.json"), now) == []


@pytest.mark.parametrize("command", released("flags.json"))
def test_a_command_keeps_its_arguments_and_flags(command):
    now = surface.flags()[command]
    for name, takes in released("flags.json")[command].items():
        assert name in now
        assert set(takes) - _CHANGED.get((command, name), set()) <= set(now[name]), name


@pytest.mark.slow
@pytest.mark.parametrize("name", surface.COMMANDS)
def test_json_keeps_its_fields(cli, fake, berts, name):
    surface.lay_out(paths.sessions_dir())
    if name == "cache":
        cli("convert", "-m", fake)
    result = cli(*(each.format(causal=fake, **berts) for each in surface.COMMANDS[name]), "--json")
    assert result.status == 0, result.err
    found = surface.json_fields(result.lines or json.loads(result.out))
    assert set(released("fields.json")[name]) - found == set()
