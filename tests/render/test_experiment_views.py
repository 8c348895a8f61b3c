from experiments import model_info, run_of

from lmtui.render.experiments import accuracy_plot, accuracy_table
from lmtui.render.lines import length, plain

HALF = [True, False] * 4


def test_the_table_names_the_backend_and_quantization():
    assert plain(accuracy_table([run_of(HALF)], "raw", 80)).startswith("model · llama.cpp Q8_0\n")


def test_engines_that_differ_get_a_column():
    runs = [run_of(HALF), run_of(HALF, model_info(backend="torch", precision="float32"))]
    _, first, second = plain(accuracy_table(runs, "raw", 80)).splitlines()
    assert first.count("llama.cpp Q8_0") == second.count("PyTorch float32") == 1


def test_long_names_are_not_cut_until_they_look_alike():
    names = [f"owner/a-very-long-name-of-a-model-at-step-{step}" for step in (1000, 2000)]
    lines = accuracy_table([run_of(HALF, model_info(name)) for name in names], "raw", 60)
    assert "step-1000" in plain(lines) and "step-2000" in plain(lines)
    assert max(map(length, lines)) <= 60


def bars(runs):
    """How many error bars the plot has, and its legend."""
    *rows, legend = plain(accuracy_plot(runs, "raw", (80, 15))).splitlines()
    return "".join(rows).count("┬"), legend.replace("\xa0", " ")


def test_runs_that_agree_get_no_bar_by_item_among_bars_by_prompt():
    runs = [run_of(HALF, seed=seed) for seed in (0, 1)]
    runs += [run_of(HALF, shots=2), run_of([True] * 2 + [False] * 6, shots=2, seed=1)]
    count, legend = bars(runs)
    assert count == 1 and legend.endswith("± by prompt")


def test_all_bars_are_by_item_if_a_point_has_one_run():
    runs = [run_of(HALF, shots=1), run_of(HALF, shots=2), run_of(HALF, shots=2, seed=1)]
    count, legend = bars(runs)
    assert count == 2 and legend.endswith("± by item")


def test_models_of_one_size_are_named_in_the_plot_against_size():
    sizes = {"a/final": 100, "b/final": 100, "large": 900}
    runs = [run_of(HALF, model_info(name, parameters=size)) for name, size in sizes.items()]
    drawn = plain(accuracy_plot(runs, "raw", (80, 9), by_size=True))
    assert all(name in drawn for name in sizes)
