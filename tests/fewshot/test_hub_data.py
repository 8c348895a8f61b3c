"""Data sets by their names, from a mock of the Hub."""

import io
import json
from pathlib import Path

import pytest
from mock_hub import serving

from lmtui import LmtuiError, load_task
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.task_file import WholeTask
from lmtui.fewshot.task_saving import save_task

CARD = b"""---
configs:
- config_name: films
  data_files:
  - {split: train, path: films/train-*}
  - {split: validation, path: films/validation-*}
  - {split: test, path: films/test-*}
- config_name: books
  data_files: books/*.jsonl
---
"""


def shard(texts, labels):
    import pyarrow
    from pyarrow import parquet

    features = {"label": {"names": ["negative", "positive"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"sentence": texts, "label": labels}, metadata=metadata)
    parquet.write_table(table, output := io.BytesIO())
    return output.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as server:
        files = {
            "README.md": CARD,
            "films/train-00000.parquet": shard(["bad", "good"], [0, 1]),
            "films/validation-00000.parquet": shard(["dull"], [0]),
            "films/validation-00001.parquet": shard(["fine"], [1]),
            "films/test-00000.parquet": shard(["secret"], [-1]),
            "books/test.jsonl": b'{"question": "Who?", "answer": "Ann"}',
        }
        server.push("owner/reviews", files)
        yield server


@pytest.mark.parametrize("name", ["owner/reviews:films", "hf://datasets/owner/reviews:films"])
def test_the_split_with_answers_is_tested_under_its_class_names(hub, name):
    task = open_task(name)
    assert task.train == "hf:owner/reviews:films:train"
    shots = [task.shot(row) for row in read_rows(Path(task.test), task)]
    assert shots == ["Sentence: dull\nLabel: negative", "Sentence: fine\nLabel: positive"]


def test_a_saved_task_names_the_data_set_and_reads_it_from_the_cache(hub):
    save_task(WholeTask(open_task("owner/reviews:books")), Path("tasks/books.toml"))
    assert 'test = "hf:owner/reviews:books:test"' in Path("tasks/books.toml").read_text()
    hub.requests.clear()
    task = load_task("tasks/books.toml")
    assert read_rows(Path(task.test), task) == [{"question": "Who?", "answer": "Ann"}]
    assert hub.requests == []


def test_with_no_card_the_files_names_give_the_splits(hub):
    hub.push("owner/bare", {"train.csv": b"text,answer\na,b", "val.csv": b"text,answer\nc,d"})
    task = open_task("hf:owner/bare")
    assert (task.train, task.test) == tuple(
        f"hf:owner/bare:default:{split}" for split in ("train", "validation")
    )
    assert open_task("hf:owner/bare:train").train == task.test


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("owner/reviews", "Choose from: films, books"),
        ("owner/reviews:films:tset", "Did you mean 'test'"),
        ("owner/nothing", "no data set 'owner/nothing'"),
        ("owner/script", "no Parquet, JSON or CSV"),
    ],
)
def test_mistakes_are_named(hub, name, cause):
    hub.push("owner/script", {"script.py": b"raise SystemExit"})
    with pytest.raises(LmtuiError, match=cause):
        open_task(name)


def test_a_mistyped_path_does_not_go_to_the_hub(hub):
    Path("tasks").mkdir()
    for name in ("tasks/reviews", "data/reviews.csv"):
        with pytest.raises(LmtuiError, match=name):
            open_task(name)
    assert hub.requests == []
