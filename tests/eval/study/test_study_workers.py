"""Several processes on one study, and processes that are killed."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from real_slurm import ask, slurm, wait_for
from studies import cell_files, without_times, write_study

import lmtui
from lmtui.eval.study.folder import StudyFolder
from lmtui.tasks.task_file import read_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]


def started(*arguments):
    command = [sys.executable, "-m", "lmtui", "study", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def batches(folder="out"):
    """The first unfinished cell that has a whole batch on disk, and that batch."""
    for path in Path(folder, "cells").glob("*.partial"):
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        if len(lines) > 2:
            return path, json.loads(lines[1])
    return None


def test_shards_and_workers_on_one_folder_do_each_cell_once(cli, fake_raw):
    file = write_study(fake_raw, rows=100, seeds=8)
    shard = cli("study", file, "-o", "out", "--shard", "2/3", "--json")
    assert (shard.status, len(shard.json["runs"]), shard.json["missing"]) == (0, 3, 6)
    seen, other = cell_files(), started(file, "-o", "out")

    def note_files(progress):
        for name, inode in cell_files().items():
            assert seen.setdefault(name, inode) == inode

    assert lmtui.study(file, "out", workers=2, report=note_files).missing == 0
    assert json.loads(other.communicate()[0])["missing"] == 0
    note_files(None)
    assert len(seen) == len(list(Path("out/cells").iterdir())) == 9


def test_a_killed_worker_loses_only_its_batch_and_another_takes_over(fake_raw):
    file, killed = write_study(fake_raw, rows=1500, shots=[0]), []

    def kill_once(progress):
        if not killed and (found := batches()):
            (worker,) = (p for p in psutil.Process().children() if "serve()" in p.cmdline()[-1])
            worker.kill()
            killed.append(found)

    (run,) = lmtui.study(file, "out", report=kill_once).runs
    assert killed and [item.index for item in run.items] == list(range(1500))
    assert run.accuracy == pytest.approx(2 / 3)


def test_no_bit_depends_on_threads_on_what_ran_before_or_on_resuming(cli):
    task = lmtui.load_task("sentiment")
    rows = read_rows(Path(task.test), task)
    Path("rows.json").write_text(json.dumps([rows[at % len(rows)] for at in range(36)]))
    table = {"tasks": [{"task": "sentiment", "test": "rows.json"}], "shots": [2, 1], "figures": {}}
    table |= {"models": ["EleutherAI/pythia-70m"]}
    whole = lmtui.study(table, "out", threads=1)
    last = Path(f"out/cells/{whole.plan.cells[-1].key}.json")
    run = json.loads(last.read_text())["value"]
    kept = run | {"items": run["items"][:32], "seconds": 1000}
    last.with_suffix(".partial").write_text(json.dumps(kept) + '\n{"event": "run", "torn')
    last.unlink()
    again = lmtui.study(table, "out", threads=3)
    assert again.runs[-1].seconds > 1000  # so its first batch was not scored again
    assert again.runs[-1].items == whole.runs[-1].items


def test_slurm_runs_an_array_with_a_preempted_job_to_the_same_table(cli, fake_raw, monkeypatch):
    table = {"partition": "main", "timeout_min": 30, "setup": ["echo began >> starts.txt"]}
    file = write_study(fake_raw, rows=200, seeds=3, slurm=table)
    with slurm(monkeypatch):
        alone = cli("study", file, "-o", "alone", "--json").json
        held = lmtui.study(file, "out", dry_run=True).plan.cells[1].key
        with StudyFolder("out").claiming(held):  # so that the first job cannot end by itself
            submitter = started(file, "-o", "out", "--slurm", "--allow-shell", "--workers", 2)
            wait_for(lambda: cell_files() or submitter.poll())
            (job,) = ask("squeue", "-h", "-t", "running", "-o", "%i").split()
            assert job.endswith("_0")
            ask("sbatch", "-p", "urgent", "-o", "/dev/null", "--wrap", "true")
            wait_for(lambda: "Restarts=1" in ask("scontrol", "show", "job", job))
            wait_for(lambda: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        ask("scontrol", "update", f"JobId={job}", "StartTime=now")
        found = json.loads(submitter.communicate(timeout=120)[0])
    assert (submitter.returncode, found["missing"]) == (0, 0)
    assert Path("starts.txt").read_text().split() == ["began"] * 3  # two jobs, and one again
    assert without_times(found["runs"]) == without_times(alone["runs"])
    for name in ("tables/scores.md", "tests/tests.md"):
        assert Path("out", name).read_text() == Path("alone", name).read_text()
    assert "slurm" not in "".join(map(str, Path("out").rglob("*")))
