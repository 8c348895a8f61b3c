"""A study's file, and the cells that it makes. Nothing here loads a model."""

import os
import shutil
from pathlib import Path

import pytest
from fake_model import fake_adapter, fake_model, fake_vector
from hypothesis import given
from hypothesis import strategies as st
from studies import TASK, write_rows, write_study

import lmtui
from lmtui import LmtuiError
from lmtui.eval.study.plan import StudyCell, in_slices


def plan_of(*arguments, **keys):
    return lmtui.study(write_study(*arguments, **keys), "out", dry_run=True).plan


def keys_of(*arguments, **keys):
    return {cell.key for cell in plan_of(*arguments, **keys).cells}


def test_it_says_what_it_will_cost_and_can_stop_there(cli, fake_raw):
    file = write_study(fake_raw, variants=["gold", "flipped"], precisions=["F16", "Q8_0"])
    told = cli("study", file, "--dry-run")
    assert "10 cells: 0 finished, 10 to run" in told.out and "fake-raw llama.cpp Q8_0" in told.out
    found = cli("study", file, "--dry-run", "--shard", "2/3", "--json").json
    assert (found["runs"], found["missing"], found["cost"]["to_run"]) == ([], 10, 3)
    assert sum(each["items"] for each in found["cost"]["models"]) == 3 * 12
    assert not Path("study-results").exists()


def test_models_cross_checkpoints_precisions_and_interventions(fake_raw):
    for step in ("step1", "step2"):
        shutil.copytree(fake_raw, f"lab/run/{step}")
    fake_vector(Path("lab/bed.gguf"))
    plan = plan_of(
        "",
        "lab",
        models=[
            {"model": "run", "checkpoints": ["step1", "step2"]},
            {"model": "run/step1", "quant": "Q4_0"},
        ],
        precisions=["bf16", "q8_0"],
        interventions=[{}, {"ablate": ["2.2"]}, {"steer": "bed.gguf:-0.5"}],
    )
    engines = [
        (Path(m.options.model).name, m.options.backend, m.options.quant or m.options.dtype)
        for m in plan.models
    ]
    assert engines[::3] == [
        ("step1", "torch", "bfloat16"),
        ("step1", "llama", "Q8_0"),
        ("step2", "torch", "bfloat16"),
        ("step2", "llama", "Q8_0"),
        ("step1", "llama", "Q4_0"),
    ]
    assert [m.intervention.summary for m in plan.models[:3]] == ["", "head 2.2 off", "bed -0.5"]
    assert len({model.title for model in plan.models}) == 15


def test_a_checkpoint_of_a_model_on_the_hub_is_a_revision(monkeypatch):
    from lmtui.eval.study import plan as planning

    monkeypatch.setattr(
        planning, "find_weights", lambda own, _: (planning.Weights(own.revision), 5)
    )
    found = lmtui.study(write_study("owner/model", checkpoints=["step1", "step8"]), dry_run=True)
    assert [each.title for each in found.plan.models] == ["model@step1", "model@step8"]
    assert [each.download for each in found.cost.models] == [5, 5]


def test_more_of_anything_keeps_the_cells_that_there_were(fake_raw):
    before = keys_of(fake_raw)
    more = keys_of(fake_raw, shots=[4, 2, 0], seeds=3, variants=["random", "gold"], orders=2)
    assert len(before) == 3 and before < more
    assert keys_of(fake_raw, threads=1, method="batch") == before


def test_where_things_lie_and_what_they_are_called_make_no_new_cell(fake_raw):
    before = keys_of(fake_raw, steer=str(fake_vector(Path("a.gguf"))))
    shutil.copytree(fake_raw, "there/copy", copy_function=shutil.copy)
    shutil.copy("a.gguf", "there/b.gguf")
    write_rows("there/other.jsonl")
    Path("there/renamed.toml").write_text(TASK.replace("data/rows", "other").upper().lower())
    assert keys_of("copy", "there", tasks=["renamed.toml"], steer=["b.gguf"]) == before


def appended(name, text):
    Path(name).write_text(Path(name).read_text() + text)


CHANGES = {
    "wording": lambda: Path("sitting.toml").write_text(TASK.replace("{text}", "So {text}")),
    "label word": lambda: Path("sitting.toml").write_text(TASK.replace('= "bed"', '= "roof"')),
    "data": lambda: write_rows(count=13),
    "vector": lambda: Path("v.gguf").write_bytes(Path("v.gguf").read_bytes()[:-1] + b"\1"),
    "weights": lambda: fake_model(Path("model"), context=600),
    "adapter": lambda: appended("lora/adapter_config.json", " "),
    "limit": lambda: {"limit": 5},
    "system": lambda: {"system": "Be brief."},
    "quant": lambda: {"quant": "Q8_0"},
    "head": lambda: {"ablate": ["2.1"]},
    "context": lambda: {"context": 400},
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_changes_a_score_makes_new_cells(fake_raw, change):
    shutil.copytree(fake_raw, "model")
    fake_vector(Path("v.gguf"))
    fake_adapter(Path("lora"), Path("model"))
    usual = {"steer": "v.gguf:0.5", "adapter": "lora"}
    before = keys_of("model", **usual)
    keys = CHANGES[change]()
    assert not before & keys_of("model", **usual | (keys if isinstance(keys, dict) else {}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shot": [1]}, "unknown key 'shot'. Did you mean 'shots'"),
        ({"models": [{"model": "m", "qant": "Q8_0"}]}, "unknown key 'qant'. Did you mean 'quant'"),
        ({"tasks": [{"task": "sitting.toml", "limt": 1}]}, "'limt'. Did you mean 'limit'"),
        ({"interventions": [{"ablat": "1.1"}]}, "'ablat'. Did you mean 'ablate'"),
        ({"tables": {"main": {"row": "model"}}}, r"\[tables.main\] has the unknown key 'row'"),
        ({"tables": {"main": {"rows": "modle"}}}, "unknown axis 'modle'"),
        ({"tables": {"../main": {}}}, "names a file"),
        ({"precisions": ["Q4_K"]}, "no precision 'Q4_K'. Did you mean 'Q4_K_M'"),
        ({"slurm": {"partiton": "gpu"}}, "unknown key 'partiton'. Did you mean 'partition'"),
        ({"slurm": {"seeds": 5}}, r"'seeds' stands under \[slurm\]"),
        ({"models": []}, "has no models"),
        ({"models": [{"quant": "Q8_0"}]}, "needs its name"),
        ({"models": [3]}, "must be a table"),
        ({"tasks": ["absent.toml"]}, "absent.toml"),
        ({"shots": [99]}, "sitting: 99 shots were asked for"),
        ({"seeds": "five"}, "seeds takes a whole number"),
        ({"context": "long"}, "wrong kind"),
        ({"ablate": [4.7]}, 'as "10.7"'),
        ({"seeds": 900, "checkpoints": list(map(str, range(99)))}, "the limit is 100,000"),
        ({"trust_remote_code": True}, "no file can set. Give --trust-remote-code"),
        ({"models": [{"model": "m", "url": "http://127.0.0.1:1"}]}, "Give --url"),
    ],
)
def test_a_mistake_names_itself_and_nothing_is_written(fake_raw, keys, message):
    with pytest.raises(LmtuiError, match=message):
        lmtui.study(write_study(fake_raw, **keys), "out")
    assert not Path("out").exists()


def test_mistakes_in_the_command(cli, fake_raw):
    file = write_study(fake_raw)
    for arguments, message in [
        ((file, "--shard", "0/2"), "they count from 1"),
        ((file, "--shard", "2"), "as I/N"),
        ((file, "-o", "sitting.toml"), "need a folder"),
        (("sitting.toml",), "is a task file"),
    ]:
        told = cli("study", *arguments)
        assert told.status == 2 and message in told.err
    assert not Path("study-results").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"setup": ["true"]}, "'setup' under .* add --allow-shell"),
        ({"slurm_python": "true; python"}, "'python' under .* add --allow-shell"),
        ({"additional_parameters": {"wrap": "true"}}, "add --allow-shell"),
        ({"comment": "one\ntrue"}, "'comment' under .* add --allow-shell"),
        ({"time": "04:00:00"}, "Times are in minutes"),
        ({"nodes": 2}, "each job is one process"),
    ],
)
def test_slurms_table_is_checked_before_anything_is_submitted(fake_raw, table, message):
    with pytest.raises(LmtuiError, match=message):
        lmtui.study(write_study(fake_raw, slurm=table), "out", slurm=True)
    assert not Path("out").exists()


def test_a_script_gives_a_dictionary_but_no_function(fake_raw):
    write_study(fake_raw)
    table = {"tasks": Path("sitting.toml"), "models": fake_raw, "shots": range(3), "limit": None}
    assert lmtui.study(table, "out", dry_run=True).missing == 3
    with pytest.raises(LmtuiError, match="saved as a file, and metric"):
        lmtui.study(table | {"metric": max}, "out")


def test_a_task_has_settings_and_a_name_of_its_own(fake_raw):
    tasks = ["sitting.toml", {"task": "sitting.toml", "first": 3, "shots": 1, "seeds": 1}]
    plan = plan_of(fake_raw, tasks=tasks, limit=5)
    assert [(cell.task, cell.rows) for cell in plan.cells] == [(0, 5)] * 3 + [(1, 3)]
    assert [each.task.name for each in plan.study.designs] == ["sitting #1", "sitting #2"]


def test_shards_part_the_cells_whatever_has_finished(fake_raw):
    plan = plan_of(fake_raw, seeds=7)
    keys = [cell.key for cell in plan.cells]
    shards = [[c.key for c in plan.left(keys[:at], (at, 3))] for at in (1, 2, 3)]
    assert sorted(key for own in shards for key in own) == sorted(keys[3:])


@given(st.lists(st.integers(0, 999), min_size=1, max_size=30), st.integers(1, 9))
def test_slices_hold_every_cell_once_and_none_is_empty(tokens, count):
    fields = {"model": 0, "task": 0, "identity": "", "condition": "", "shots": 0, "rows": 1}
    cells = [StudyCell(key="", number=at, tokens=n, **fields) for at, n in enumerate(tokens)]
    slices = in_slices(cells, count)
    assert [cell for each in slices for cell in each] == cells
    assert all(slices) and len(slices) == min(count, len(cells))


def test_each_worker_gets_a_card_of_its_own(fake_raw, monkeypatch):
    from lmtui.eval.study import pool

    cards = [pool.machine.Gpu(f"cuda:{at}", "", free, 9, 0, 0) for at, free in enumerate((1, 9, 5))]
    monkeypatch.setattr(pool.machine, "gpus", lambda: cards)
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "4,6,7")
    plan = plan_of(fake_raw, backend="torch")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in pool._cards(plan, plan.cells, 2)] == ["6", "7"]
    with pytest.raises(LmtuiError, match="there are 3 for 4 workers"):
        pool._cards(plan, plan.cells, 4)
