"""`lmtui bench gpu`, with plans that need no card."""

import multiprocessing
import subprocess
import sys

import bench_plans
import pytest

from lmtui.bench import budget, gpu
from lmtui.util.progress import ignore


@pytest.fixture
def bench(cli, monkeypatch):
    def run(plan, *flags):
        monkeypatch.setattr(gpu, "plan", plan)
        return cli("bench", "gpu", *flags)

    return run


def test_a_failure_or_a_crash_costs_one_row_and_exits_1(bench):
    done = bench(bench_plans.mixed, "--json")
    rows = {row["name"]: row for row in done.lines}
    statuses = ["ok", "ok", "failed", "ok", "failed", "skipped", "ok"]
    assert done.status == 1 and [row["status"] for row in done.lines] == statuses
    assert rows["first"]["target"] == "75%"
    assert rows["raises"]["result"] == "ZeroDivisionError: division by zero"
    assert rows["crashes"]["result"] == "its process ended with status 7"
    first, same, fresh = (rows[n]["figures"] for n in ("first", "same process", "fresh process"))
    assert first == same != fresh


def test_a_skipped_row_is_no_failure(bench):
    done = bench(bench_plans.passing)
    cells = [[cell.strip() for cell in line.split(" | ")] for line in done.out.splitlines()]
    assert done.status == 0 and len(cells) == 4
    assert cells[3][:3] == ["| large", "skipped", "the time ran out"]


def test_no_card_is_an_error(bench):
    done = bench(bench_plans.refusing)
    assert (done.status, done.out) == (2, "") and "No card." in done.err


def test_the_command_itself_needs_no_more_libraries_than_its_rows():
    program = f"""
import sys
sys.modules.update(dict.fromkeys({bench_plans.ABSENT}))
from lmtui.bench import budget, gpu
from lmtui.cli.main import main
gpu.run_within = lambda *_: [budget.BenchRow(name="row", status="ok", result="")]
main()
"""
    command = [sys.executable, "-c", program, "bench", "gpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "| row " in done.stdout, done.stderr


@pytest.mark.slow
def test_a_check_fails_on_a_wrong_step_even_if_the_backend_went_without_it(monkeypatch):
    from lmtui.backends.pytorch import attention
    from lmtui.bench.gpu_checks import check

    right = attention.split_attention
    monkeypatch.setattr(attention, "split_attention", lambda *given: -right(*given))
    found = check("llama", "cpu")
    assert found.status == "failed" and found.figures["error_fp32"] < 1e-4
    assert "split attention gave other logits" in found.result


def test_rows_come_one_by_one_and_a_hang_is_ended(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(budget, "monotonic", lambda: clock[0])
    monkeypatch.setattr(budget, "_LEAST_LIMIT", 0.1)
    before = multiprocessing.active_children()
    rows = budget.run_within(gpu.SECONDS, bench_plans.hanging, ignore)
    assert next(rows).status == "failed"
    assert multiprocessing.active_children() == before
    clock[0] = gpu.SECONDS + 1
    assert [(row.status, row.result) for row in rows] == [("skipped", "the time ran out")]


@pytest.mark.slow
def test_every_row_runs_with_only_pytorchs_libraries_or_is_skipped_for_its_size(bench):
    done = bench(bench_plans.tiny, "--json")
    rows = {row["name"]: row for row in done.lines}
    for name, row in rows.items():
        if name.startswith("8B"):
            assert row["status"] == "skipped" and "does not fit: it needs" in row["result"], row
        else:
            assert row["status"] == "ok" and min(row["figures"].values()) > 0, row
    assert done.status == 0
    assert {"1B, tuning a LoRA", "1B, steered", "1B, 300 tokens"} <= rows.keys()
    errors = rows["Check llama, 300 tokens"]["figures"]
    assert errors["error_fp32"] < 1e-4 and errors["error_fp32"] < errors["error_bf16"]
    assert {name: row["target"] for name, row in rows.items() if row["target"]} == {
        "8B, 20 tokens": "75% of bandwidth",
        "8B, 300 tokens": "60% of bandwidth",
        "8B, 32 answers": "15× one answer",
        "1B, 20 tokens": "50% of bandwidth",
    }
