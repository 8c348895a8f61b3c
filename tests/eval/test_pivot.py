"""Tables, tests and figures along any axis, over several experiments."""

import csv
import io
from pathlib import Path
from statistics import fmean, stdev

import pytest
from experiments import model_info, reviews, run_of

import lmtui
from lmtui import Design, LmtuiError, Results
from lmtui.eval import store
from lmtui.eval.axes import ReportLayout
from lmtui.render.experiments import pivot_table
from lmtui.render.lines import length

SMALL = model_info("o/pythia-70m", parameters=70_000_000)
LARGE = model_info("o/pythia-410m", parameters=410_000_000)


def run(right, model=SMALL, task="sst", **changes):
    """A run with so many of 20 rows right."""
    marks = [1] * right + [0] * (20 - right)
    made = run_of(marks, model, reviews(name=task), **{"shots": 4} | changes)
    made.prompt += task
    made.data_sha256["test"] = task
    return made


def combined(runs):
    Results(runs).tally()
    return lmtui.combine_results(*runs)


def right(task, model, variant, seed):
    return 2 + 3 * (task == "trec") + 8 * (model is LARGE) + (variant == "gold") * (1 + seed**2)


@pytest.fixture
def runs():
    return [
        run(right(task, model, variant, seed), model, task, variant=variant, seed=seed)
        for task in ("sst", "trec")
        for model in (SMALL, LARGE)
        for variant in ("gold", "random")
        for seed in range(3)
    ]


def test_an_axis_that_differs_is_shown_though_it_was_not_asked_for(runs):
    table = combined(runs).pivot(rows="model")
    assert (table.row_axes, table.columns) == (["model", "variant"], [["sst"], ["trec"]])
    scores = [right("trec", LARGE, "gold", seed) / 20 for seed in range(3)]
    cell = table.cells[table.rows.index(["pythia-410m", "gold"])][1]
    assert (cell.mean, cell.deviation) == pytest.approx((fmean(scores), stdev(scores)))
    assert str(cell) == "78.3 ± 10.4" and "over 3 runs that differ in seed" in table.notes[0]


def test_an_average_is_named_and_is_never_over_a_part(runs):
    table = combined(runs).pivot(columns="variant", average="task")
    means = [fmean(right(t, SMALL, "gold", s) / 20 for t in ("sst", "trec")) for s in range(3)]
    cell = table.cells[0][0]
    assert (cell.mean, cell.deviation) == pytest.approx((fmean(means), stdev(means)))
    assert "Averaged with equal weights over task: sst; trec." in table.notes
    partial = combined(runs[:-3]).pivot(columns="variant", average="task")
    assert partial.cells[1][1] is None and any("left out" in each for each in partial.notes)


@pytest.mark.parametrize(
    ("other", "axis"),
    [
        ({"model": model_info("o/pythia-70m", precision="F16")}, "precision"),
        ({"model": model_info("o/pythia-70m", branch="step8")}, "checkpoint"),
        ({"model": model_info("o/pythia-70m", applied="head 4.7 off")}, "intervention"),
        ({"model": model_info("o/pythia-70m", revision="other")}, "revision"),
        ({"retrieve": "bm25"}, "retrieve"),
        ({"chat": True}, "prompt"),
        ({"max_tokens": 99}, "max_tokens"),
        ({"seed": 0}, "repeat"),
    ],
)
def test_runs_that_differ_in_any_way_are_never_one_cell(other, axis):
    results = combined([run(4), run(19, **{"seed": 1} | other)])
    table = results.pivot()
    assert table.row_axes == [axis] and {row[0].mean for row in table.cells} == {0.2, 0.95}
    assert "57.5" not in results.table() and len(results.comparisons()) == 1


def test_each_variant_shows_the_one_zero_shot_run():
    results = combined([run(5, shots=0), run(9), run(7, variant="flipped")])
    assert [[each.mean for each in row] for row in results.pivot().cells] == [
        [0.25, 0.45],
        [0.25, 0.35],
    ]
    assert [each.setting for each in results.comparisons(across="variant")] == ["4-shot"]
    assert [each.setting for each in results.comparisons(across="shots")] == ["gold", "flipped"]


def test_checkpoints_and_layers_are_in_the_order_of_their_numbers():
    names = ["run/checkpoint-1000", "run/checkpoint-200"]
    table = combined([run(3, model_info(name)) for name in names]).pivot()
    assert table.rows == [["checkpoint-200"], ["checkpoint-1000"]]
    applied = ["heads 10.1 10.2 off", "heads 9.1 9.2 off", "mood@3-3 +0.5", "mood@3-5 +0.5"]
    table = combined([run(3, model_info(applied=each)) for each in applied]).pivot(rows="layer")
    assert [row[0] for row in table.rows] == ["3", "9", "10", "3-5"]
    assert table.rows[0][1] == "mood@L +0.5" and table.rows[1][1] == table.rows[2][1]


def test_tests_stay_within_a_task_and_are_one_family(runs):
    results = combined(runs)
    tests = results.comparisons(across="variant")
    assert [(each.setting, each.contrast, each.draws) for each in tests] == [
        (f"{task} pythia-{size}", ("gold", "random"), (3, 3))
        for task in ("sst", "trec")
        for size in ("70m", "410m")
    ]
    table = results.tests_table(across="variant")
    assert "| sst pythia-70m | gold | random | 23.3 | 10.0 | -13.3 |" in table
    assert "Holm's correction for 4 tests" in table and len(results.comparisons()) == 8


def test_the_commands_take_several_experiments(cli, runs):
    saved = (
        store.SavedExperiment(design=Design(task=r[0].template), runs=r)
        for r in (runs[:12], runs[12:])
    )
    ids = [store.keep(each).id for each in saved]
    layout = ["--columns", "task,variant", "--metric", "score,ece"]
    latex = cli("results", "table", *ids, *layout, "-f", "latex").out
    assert r"\multicolumn{4}{c}{trec}" in latex and r"pythia-70m & 23.3 $\pm$ 10.4 & 0.267" in latex
    for command in ("table", "table", "tests", "tests"):  # each replaces its own file
        assert cli("results", command, *ids, "-o", f"{command}.csv").status == 0
    row = next(csv.DictReader(io.StringIO(Path("table.csv").read_text("utf-8-sig"))))
    assert float(row["sst mean"]) == pytest.approx(14 / 60) and "3 runs" in row["notes"]
    assert len(cli("results", "tests", *ids, "--across", "size", "--json").json["comparisons"]) == 4
    assert "Did you mean" in cli("results", "table", "--rows", "modle").err


def test_a_narrow_terminal_cuts_no_name_or_figure(runs):
    layout = ReportLayout(columns="task,variant", metric="score,ece")
    lines = pivot_table(combined(runs).runs, "raw", layout, 60)
    text = "".join(span for line in lines for span, _ in line)
    assert max(map(length, lines)) <= 60 and "…" not in text and "78.3 ± 10.4" in text


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ({"metric": "auorc"}, "unknown metric"),
        ({"rows": "task", "average": "task"}, "two places"),
        ({"rows": 3}, "list of names"),
        ({"row": "task"}, "unknown argument"),
    ],
)
def test_a_wrong_layout_is_refused(runs, layout, cause):
    with pytest.raises(LmtuiError, match=cause):
        combined(runs).table(**layout)


@pytest.mark.slow
def test_a_figure_joins_the_sizes_of_a_family_and_shows_a_control(runs):
    figure = combined(runs).figure(x="size")
    assert [each.get_title() for each in figure.axes] == ["sst", "trec"]
    gold, random = (each.lines[0] for each in figure.axes[1].containers)
    assert list(gold.get_xdata()) == [70e6, 410e6] and list(random.get_ydata()) == [25, 65]
    ablated = [run(layer, model_info(applied=f"head {layer}.3 off")) for layer in (2, 11)]
    (plot,) = combined([run(15, model_info()), *ablated]).figure().axes
    assert plot.get_xlabel() == "layer" and list(plot.containers[0].lines[0].get_xdata()) == [2, 11]
    assert [75, 75] in [list(line.get_ydata()) for line in plot.lines]
