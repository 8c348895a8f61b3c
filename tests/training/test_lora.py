import pytest
from support import DISTIL

import lmtui
from lmtui import Plan, load_task
from lmtui.comparison.windows import sample_text

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    output = str(tmp_path_factory.mktemp("tuned"))
    plan = Plan(task=load_task("sentiment"), output=output, steps=2, batch=4, limit=8, shots=2)
    return lmtui.tune(DISTIL, plan)


def test_the_table_sets_tuning_beside_prompting(tuned):
    rows = [(row.method, row.shots) for row in tuned.table]
    assert rows == [("majority", 0), ("zero-shot", 0), ("2-shot", 2), ("fine-tuned", 0)]


def test_the_folder_is_an_ordinary_model_that_has_changed(tuned):
    before, after = (
        lmtui.load(name, backend="torch").score("Review: dull\nSentiment: negative").perplexity
        for name in (DISTIL, tuned.path)
    )
    assert after < 0.98 * before


@pytest.mark.parametrize("has_labels", [True, False])
def test_the_tuned_row_is_what_eval_gives_for_the_folder(has_labels, tiny_causal, tmp_path):
    (tmp_path / "train.csv").write_text("q,a\n" + "".join(f"{n},y\n" for n in range(10, 40)))
    (tmp_path / "test.csv").write_text("q,a\n1,y\n2,y\n3,n\n4,y\n")
    task = 'example = "{q}={a}"\nanswer = "a"\ntrain = "train.csv"\ntest = "test.csv"\n'
    if has_labels:
        task += '[labels]\nn = "n"\ny = "y"\n'
    (tmp_path / "task.toml").write_text(task)
    plan = Plan(task=load_task("task.toml"), output="out", steps=40, batch=4, learning_rate=0.02)
    tuned = lmtui.tune(tiny_causal, plan)
    with lmtui.load(tuned.path, backend="torch") as model:
        (run,) = model.evaluate("task.toml", shots=[0]).runs
    assert tuned.table[-1].score == run.accuracy == 0.75


def test_a_run_on_a_text_is_seeded(tiny_causal):
    first, second = (
        lmtui.tune(tiny_causal, Plan(text=sample_text(), output=name, steps=4, batch=2))
        for name in "ab"
    )
    assert first.steps == second.steps and first.table[1].score < first.table[0].score
