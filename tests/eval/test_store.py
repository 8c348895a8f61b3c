"""Every experiment is kept, and Python gets at it."""

import json
from pathlib import Path

import pytest
from experiments import ROWS, reviews

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.eval import store
from lmtui.util import paths

RELEASED = Path(__file__).parents[1] / "released" / "written" / "results.json"


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(fake_raw, "llama")


def test_an_experiment_is_listed_reopened_and_deleted(model):
    first, second = model.evaluate(reviews()), model.evaluate(reviews(), limit=2)
    model.evaluate(reviews(), keep=False)
    assert [(each.id, each.rows) for each in lmtui.list_results()] == [
        (second.id, 2),
        (first.id, 6),
    ]
    assert lmtui.open_results(first.id) == first and lmtui.open_results() == second
    assert lmtui.compare_results(first, "last")[0].rows == 2
    lmtui.delete_results(second.id)
    assert lmtui.open_results() == first
    with pytest.raises(LmtuiError, match="No experiment is kept"):
        lmtui.open_results(second.id)


def test_a_rerun_finds_its_data_from_another_folder(model, monkeypatch):
    first = model.evaluate(reviews(test="rows.json"))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    again = lmtui.rerun(first.id)
    assert again.id != first.id and again.runs[0].items == first.runs[0].items


def test_rows_come_from_memory(model):
    from_file = model.evaluate(reviews()).runs[0]
    assert model.evaluate(reviews(test=iter(ROWS))).runs[0].items == from_file.items
    assert [item.row for item in model.evaluate(ROWS).runs[0].items] == ROWS
    with pytest.raises(LmtuiError, match="Give rows as"):
        reviews(test=["dull", "superb"])


def test_a_released_export_opens_whole_and_is_never_deleted():
    results, written = lmtui.open_results(RELEASED), json.loads(RELEASED.read_text())
    assert [run.accuracy for run in results.runs] == [run["accuracy"] for run in written["runs"]]
    assert [point.accuracy for point in results.summary("calibrated")] == [
        point["accuracy"] for point in written["summary"]["calibrated"]
    ]
    assert store.read(RELEASED).options[0].model == written["runs"][0]["model"]["name"]
    with pytest.raises(LmtuiError, match="No experiment is kept"):
        lmtui.delete_results(str(RELEASED))


def test_a_file_cannot_switch_on_remote_code():
    written = json.loads(RELEASED.read_text()) | {"models": [{"trust_remote_code": True}]}
    Path("theirs.json").write_text(json.dumps(written))
    assert not any(each.trust_remote_code for each in store.read("theirs.json").options)


def test_a_damaged_file_spoils_only_itself(model):
    good, bad = model.evaluate(reviews()).id, model.evaluate(reviews()).id
    (paths.results_dir() / f"{bad}.jsonl").write_bytes(b"\xff{")
    assert [(each.id, bool(each.problem)) for each in lmtui.list_results()] == [
        (good, False),
        (bad, True),
    ]
    lmtui.delete_results(bad)


def test_results_that_cannot_be_kept_are_still_returned(model):
    paths.results_dir().parent.mkdir(parents=True)
    paths.results_dir().touch()
    with pytest.warns(LmtuiWarning, match="not kept"):
        results = model.evaluate(reviews())
    assert results.id == "" and results.runs[0].done == 6
