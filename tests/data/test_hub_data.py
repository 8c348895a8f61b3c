"""Data sets by their names, from a mock of the Hub."""

import io
import json
import sys
from pathlib import Path

import pytest
from mock_hub import serving_data

from lmtui import LmtuiError, load_task
from lmtui.data import hub_data
from lmtui.data import reading as data
from lmtui.tasks.starter import open_task
from lmtui.tasks.task_file import WholeTask, read_rows
from lmtui.tasks.task_saving import save_task
from lmtui.util.errors import LmtuiWarning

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
    with serving_data(tmp_path, monkeypatch) as server:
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


def lines(*rows):
    return "\n".join(map(json.dumps, rows)).encode()


def card(**entries):
    return f"---\n{json.dumps(entries)}\n---\n".encode()


def with_splits(**paths):
    files = [{"split": split, "path": path} for split, path in paths.items()]
    return [{"config_name": "default", "data_files": files}]


def shots(name):
    Path("task.toml").write_text(f'example = "{{q}}={{a}}"\nanswer = "a"\ntest = "{name}"')
    task = load_task("task.toml")
    return [task.shot(row) for row in read_rows(Path(task.test), task)]


def test_mnli_is_tested_on_its_validation_split_and_not_on_train(hub, cli, fake):
    files = {
        "train.parquet": shard(["bad", "good"], [0, 1]),
        "matched.parquet": shard(["dull", "no consensus", "fine"], [0, -1, 1]),
        "mismatched.parquet": shard(["other"], [1]),
        "hidden.parquet": shard(["secret"], [-1]),
    }
    splits = ("train", "validation_matched", "validation_mismatched", "test_matched")
    configs = with_splits(**dict(zip(splits, files, strict=True)))
    hub.push("owner/mnli", files | {"README.md": card(configs=configs)})
    done = cli("eval", "hf:owner/mnli", "-m", fake, "-b", "llama", "--json")
    assert len(done.json["runs"][0]["items"]) == 2
    assert "hf:owner/mnli:default:validation_matched, row 2: left out" in done.err
    assert not any("/resolve/" in path and "mismatched" in path for path in hub.requests)


def test_class_names_come_from_the_card(hub):
    label = {"name": "label", "dtype": {"class_label": {"names": {"0": "dull", "1": "fine"}}}}
    info = {"features": [{"name": "text", "dtype": "string"}, label]}
    files = {"README.md": card(dataset_info=info), "test.csv": b"text,label\nNA,1\n007,0"}
    hub.push("owner/named", files)
    task = open_task("hf:owner/named")
    found = [task.shot(row) for row in read_rows(Path(task.test), task)]
    assert found == ["Text: NA\nLabel: fine", "Text: 007\nLabel: dull"]


def test_a_star_stays_in_its_folder(hub):
    files = {"d/a.csv": b"q,a\n007,NA", "d/b.csv": b"q,a\n2,y", "d/old/c.csv": b"q,a\n3,z"}
    hub.push("owner/star", files | {"README.md": card(configs=with_splits(test="d/*.csv"))})
    assert shots("hf:owner/star:test") == ["007=NA", "2=y"]


def test_squad_2s_question_with_no_answer(hub):
    rows = [
        {"context": "Ann ran.", "question": question, "answers": {"text": text, "answer_start": at}}
        for question, text, at in (("Who?", ["Ann"], [0]), ("Why?", [], []))
    ]
    hub.push("owner/squad", {"test-0.jsonl": lines(rows[0]), "test-1.jsonl": lines(*rows)})
    task = open_task("hf:owner/squad")
    words = [task.word(row) for row in read_rows(Path(task.test), task)]
    assert words == ["Ann", "Ann", "unanswerable"] and "unanswerable" in task.instruction


def test_a_large_train_split_is_sampled_and_said_to_be(hub, monkeypatch):
    monkeypatch.setattr(data, "MAX_ROWS", 20)
    train = shard([f"text {at}" for at in range(100)], [0] * 50 + [1] * 50)
    hub.push("owner/large", {"train.parquet": train, "test.parquet": shard(["a", "b"], [0, 1])})
    task = open_task("hf:owner/large")
    with pytest.warns(LmtuiWarning, match="a seeded sample of 20 of its 100 rows"):
        rows = read_rows(Path(task.train), task)
    assert len(rows) == 20 and {row["label"] for row in rows} == {"0", "1"}


def test_a_train_split_too_large_to_download_is_said_to_be(hub, monkeypatch):
    monkeypatch.setattr(hub_data, "MAX_DOWNLOAD_MEGABYTES", 0.001)
    hub.push("owner/huge", {"train.csv": b"q,a\n" * 300, "test.csv": b"question,answer\n1,x"})
    with pytest.warns(LmtuiWarning, match="default:train is larger .* no shots come from it"):
        assert open_task("hf:owner/huge").train is None


def test_a_new_commit_is_read_and_its_copy_serves_without_the_hub(hub, monkeypatch):
    monkeypatch.setattr(hub_data, "_FRESH_SECONDS", 0)
    for answer in ("old", "new"):
        hub.push("owner/live", {"test.jsonl": lines({"q": "it", "a": answer})})
        assert shots("hf:owner/live:test") == [f"it={answer}"]
    del hub.refs["owner/live"]
    with pytest.warns(LmtuiWarning, match="the copy on this machine"):
        assert shots("hf:owner/live:test") == ["it=new"]


UNSPLIT = card(configs=[{"config_name": "all", "data_files": "*.csv"}])


@pytest.mark.parametrize(
    ("name", "wanted", "others"),
    [
        ("default:dev", "dev.csv", ["train.csv"]),
        ("default:dev", "dev.csv", ["val.csv", "test.csv"]),
        ("default:validation", "val.csv", ["dev.csv", "test.csv"]),
        ("de:test", "data/de/test.csv", ["data/en/test.csv", "data/de/train.csv"]),
        ("all:test", "test.csv", ["train.csv", "README.md"]),
        ("all:train", "train.csv", ["test.csv", "README.md"]),
        ("default:train", "rows.tsv", ["saved.py"]),
    ],
)
def test_the_names_in_saved_tasks_mean_the_same_files(hub, name, wanted, others):
    files = {each: UNSPLIT if each == "README.md" else b"q,a\nother,x" for each in others}
    hub.push("owner/saved", files | {wanted: b"q;a\n007;NA"})
    assert shots(f"hf:owner/saved:{name}") == ["007=NA"]


def test_a_card_cannot_name_a_file_on_this_machine(hub):
    Path("own.csv").write_text("q,a\nprivate,x")
    configs = with_splits(test=str(Path("own.csv").resolve()))
    hub.push("owner/nosy", {"README.md": card(configs=configs)})
    with pytest.raises(LmtuiError, match="don't belong to owner/nosy"):
        open_task("hf:owner/nosy")


def test_without_the_extra_the_message_names_it(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(LmtuiError, match=r"lmtui\[hub\]"):
        open_task("hf:owner/reviews:films")
