import gzip
import os
import shutil
from pathlib import Path

import pytest

from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import check_output

WRITTEN = (Path(__file__).parents[1] / "released") / "written"
OUTPUTS = {
    "experiment": ["results.json", "results.csv"],
    "score": ["score.json", "score.csv"],
    "comparison": ["compare.json", "compare.csv"],
    "export": ["export.json", "export.csv"],
}
EARLIER = [(kind, name) for kind, names in OUTPUTS.items() for name in names]


@pytest.fixture
def model():
    (folder := Path("model")).mkdir()
    for name in ("config.json", "merges.txt", "tokenizer_config.json"):
        (folder / name).write_text("{}")
    return folder


@pytest.mark.parametrize(("kind", "name"), EARLIER)
def test_an_earlier_output_may_be_replaced_by_its_own_kind_alone(kind, name):
    shutil.copy(WRITTEN / name, name)
    assert check_output(name, kind) == Path(name)
    for other in {*OUTPUTS, "gguf"} - {kind}:
        with pytest.raises(LmtuiError, match="does not replace"):
            check_output(name, other)


@pytest.mark.parametrize("content", ["", "\n", "{}\n"])
def test_a_file_with_nothing_to_lose_may_be_replaced(content):
    Path("out.json").write_text(content)
    assert check_output("out.json", "score") == Path("out.json")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ((WRITTEN / "session.jsonl").read_bytes(), "a session"),
        ((WRITTEN / "task.toml").read_bytes(), "a task"),
        (b"GGUF\x03\0\0\0", "a GGUF model"),
        (b"text,label\ngood,1\n", "data"),
        ("text\tlabel\ngood\t1\n".encode("utf-16"), "data"),
        (b'{"text": "a"}\n{"text": "b"}\n', "data"),
        (b'{\n "first": ["a"],\n "second": ["b"]\n}', "data"),
        (b'[{"text": "a"}]', "data"),
        (gzip.compress(b"text,label\n", mtime=0), "data"),
    ],
    ids=["session", "task", "gguf", "csv", "utf-16", "jsonl", "columns", "list", "gzip"],
)
@pytest.mark.parametrize("name", ["out.json", "out.csv"])
def test_a_file_is_known_by_its_contents(name, content, told):
    Path(name).write_bytes(content)
    for kind in ("comparison", "export"):
        with pytest.raises(LmtuiError, match=f"{name} is {told}"):
            check_output(name, kind)


def test_a_task_does_not_replace_the_config():
    shutil.copy(WRITTEN / "config.toml", ".")
    with pytest.raises(LmtuiError, match="is settings"):
        check_output("config.toml", "task")


def test_a_gguf_may_replace_a_gguf():
    Path("old.gguf").write_bytes(b"GGUF\x03\0\0\0")
    assert check_output("old.gguf", "gguf", reads=["owner/model", None]) == Path("old.gguf")


@pytest.mark.parametrize("name", ["in.json", "sub/../in.json", "soft.json", "hard.json"])
def test_an_input_is_refused_under_any_name_even_if_it_is_of_the_same_kind(name):
    shutil.copy(WRITTEN / "score.json", "in.json")
    Path("sub").mkdir()
    Path("soft.json").symlink_to("in.json")
    Path("hard.json").hardlink_to("in.json")
    with pytest.raises(LmtuiError, match="is also an input"):
        check_output(name, "score", reads=["in.json"])


def test_the_file_behind_standard_input_is_an_input():
    shutil.copy(WRITTEN / "score.json", "in.json")
    usual = os.dup(0)
    try:
        with Path("in.json").open() as file:
            os.dup2(file.fileno(), 0)
        with pytest.raises(LmtuiError, match="as standard input"):
            check_output("in.json", "score", reads=["-"])
    finally:
        os.dup2(usual, 0)


@pytest.mark.parametrize("name", ["config.json", "merges.txt", "generation_config.json"])
def test_a_models_files_are_refused_whether_or_not_they_exist(model, name):
    with pytest.raises(LmtuiError, match="a part of a model"):
        check_output(model / name, "export")


def test_a_link_to_a_file_of_the_model_in_use_is_refused(model):
    Path("out.json").hardlink_to(model / "config.json")
    with pytest.raises(LmtuiError, match="as model"):
        check_output("out.json", "score", reads=["model"])


def test_results_may_be_kept_and_replaced_beside_a_model(model):
    path = Path(shutil.copy(WRITTEN / "results.json", model))
    assert check_output(path, "experiment", reads=[model]) == path


def test_a_device_may_be_written_to():
    assert check_output("/dev/null", "export", reads=["/dev/null"]) == Path("/dev/null")
