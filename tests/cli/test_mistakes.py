"""A mistake on the command line exits with 2, prints no result, and names its cause."""

import shlex

import pytest

QUICK = [
    ("next hi --top-p 1.5", "top-p must be"),
    ("next hi --temperature nan", "temperature must be"),
    ("next hi --beams 33", "beams must be"),
    ("next hi -m ./absent", "no folder or file"),
    ("next hi -m 'not a/model/name'", "no model"),
    ("next 'a b c d' -m {raw} -b llama --context 2", "context holds 2"),
    ("next hi -m {raw} -b llama --chat", "no chat template"),
    ("next hi -b server", "--url"),
    ("next hi -b server --url http://me:secret@localhost", "LMTUI_API_KEY"),
    ("generate hi --preset gredy", "Did you mean 'greedy'"),
    ("generate hi --template sentimnt", "Did you mean 'sentiment'"),
    ("eval absent.toml", "Could not read"),
    ("eval sentiment --shots a", "whole numbers"),
    ("eval sentiment --seeds 5000", "limit is 2,000"),
    ("eval sentiment -o out.xlsx", ".json or .csv"),
    ("score absent.txt", "Could not read"),
    ("score /dev/null", "empty"),
    ("compare /dev/null --window 4 --stride 5", "above the window"),
    ("tune sentiment -o x --steps 0", "steps must be"),
    ("export", "No session"),
    ("bench prse", "Did you mean 'prose'"),
    ("--theme drak", "Did you mean 'dark'"),
    ("--task absent.csv", "Could not read"),
    ("", "needs a terminal"),
]
WITH_TORCH = [
    ("next hi -m {raw} --device cuda:7", "not available"),
    ("fill 'no gap'", "no [MASK]"),
    ("attention hi -m {raw} --layer 3", "layers from 1 to 2"),
]
TAKES_A_PATH = [
    "next hi -m {path}",
    "next hi -m {path}.gguf",
    "next hi -m {raw} --adapter {path}",
    "next hi --template {path}",
    "next hi --json-schema {path}",
    "next hi --file {path}",
    "eval {path}.csv",
    "eval sentiment --vs-template {path}",
    "score {path}",
    "compare {path}",
    "tune {path}.txt -o new",
    "export {path}",
    "sessions --delete {path}",
    "--session {path}",
    "--task {path}.toml",
]
GIVES_A_PATH = ["eval sentiment -m {raw}", "score a.txt", "compare a.txt", "convert -m {raw}"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [*QUICK, *(pytest.param(*each, marks=pytest.mark.slow) for each in WITH_TORCH)],
)
def test_a_mistake_exits_2_with_its_cause(cli, fake_raw, command, cause):
    result = cli(*shlex.split(command.format(raw=fake_raw)))
    assert (result.status, result.out) == (2, "") and cause in result.err


@pytest.mark.parametrize("path", ["~data/x", "./" + "n" * 300], ids=["no such user", "too long"])
@pytest.mark.parametrize("command", TAKES_A_PATH)
def test_an_input_that_cannot_exist_is_named(cli, fake_raw, command, path):
    result = cli(*command.format(raw=fake_raw, path=path).split())
    assert result.status == 2 and path.removeprefix("./")[:20] in result.err


@pytest.mark.parametrize("command", GIVES_A_PATH)
def test_an_output_whose_name_is_too_long_is_refused(cli, fake_raw, command):
    result = cli(*command.format(raw=fake_raw).split(), "-o", "n" * 300 + ".json")
    assert (result.status, result.out) == (2, "") and "too long" in result.err
