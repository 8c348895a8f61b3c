"""Heads, patching and the lens over a task's rows, against hooks on plain transformers."""

import math
import random
import shlex

import numpy as np
import pytest
from head_hooks import heads_of, plain_logits, replacing, word_task
from msgspec import structs
from random_models import causal_checkpoint
from scipy import stats

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.backends.intervention import Head
from lmtui.interpret.averaged import measuring
from lmtui.interpret.averaged.cases import TaskCases
from lmtui.interpret.averaged.corruption import Corrupter
from lmtui.interpret.averaged.estimates import Estimate, RunningMap, RunningMean
from lmtui.interpret.averaged.jobs import PatchTask, one_run
from lmtui.interpret.inspector import Inspector
from lmtui.render import averages, circuits
from lmtui.render.lines import plain
from lmtui.tasks.task import Task
from lmtui.util.progress import ignore

pytestmark = pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")
RUN = {"shots": 4, "first": 5, "chat": False}
PROBED = [Head(1, 2), Head(2, 5)]
NAMES = "When John and Mary went to the shops, {} gave the bag to"


@pytest.fixture
def reciter(loaded, fake_raw):
    return Inspector.of(loaded(fake_raw, "llama").local)


def cases_of(inspector, task, **run):
    return TaskCases(inspector, PatchTask(one_run(task, **run)).prepare(), ignore)


def only(monkeypatch, heads):
    monkeypatch.setattr(measuring, "_heads_of", lambda view: heads)


def cell(found, head):
    return found[head[0] - 1][head[1] - 1]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "llama"])
def test_ablation_and_patching_agree_with_hooks(loaded, tiny, backend, monkeypatch):
    only(monkeypatch, PROBED)
    inspector, task = Inspector.of(loaded(tiny, backend).local), word_task()
    heads, patched = inspector.task_heads(task, **RUN), inspector.task_patch(task, **RUN)
    assert inspector.view._can_branch
    means, rows = inspector.means(task, **RUN), cases_of(inspector, task, **RUN)
    assert heads.means_over == means.over
    corrupter = Corrupter(rows, None)

    def odds(case, ids, changes=None):
        logits = plain_logits(tiny, ids, changes)[-1]
        return float(logits[case.answer] - logits[case.rivals[0]])

    for head in PROBED:
        layer, number = head
        mean = np.frombuffer(cell(means.outputs, head), np.float32).copy()
        wanted = {"zero": [], "mean": [], "patched": []}
        for case in rows:
            whole, corrupt = odds(case, case.ids), corrupter.ids_for(case)
            wanted["zero"].append(whole - odds(case, case.ids, {layer: replacing(number, 0)}))
            wanted["mean"].append(whole - odds(case, case.ids, {layer: replacing(number, mean)}))
            clean = replacing(number, heads_of(tiny, case.ids)[layer - 1][:, number - 1])
            wanted["patched"].append(odds(case, corrupt, {layer: clean}) - odds(case, corrupt))
        for found, values in zip(
            (heads.zero, heads.mean, patched.heads), wanted.values(), strict=True
        ):
            interval = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 16)
            assert structs.astuple(cell(found, head)) == pytest.approx(
                (np.mean(values), *interval), abs=1e-4 if backend == "torch" else 0.02
            )


@pytest.mark.slow
def test_one_row_gives_the_figures_of_one_prompt(gpt, monkeypatch):
    rows = [
        {"text": NAMES.format("John"), "name": "Mary"},
        {"text": NAMES.format("Mary"), "name": "John"},
    ]
    task = Task(example="{text} {name}", answer="name", labels=["Mary", "John"], test=rows)
    only(monkeypatch, [Head(9, 7), Head(10, 10), Head(11, 8)])
    with pytest.warns(LmtuiWarning, match="One row gives no interval"):
        heads = gpt.task_heads(task, effects=["direct", "zero"], first=1)
    patched, lens = gpt.task_patch(task, first=1), gpt.task_lens(task, first=1)
    assert (patched.corruption, patched.corrupt_prompt) == ("query", NAMES.format("Mary"))
    assert heads.ablate == [] and heads.log_odds.low is None
    pairs = [
        (heads.log_odds, 2.873),
        (lens.layers[-1].log_odds, 2.873),
        (patched.corrupt, -2.803),
        (cell(heads.direct, (10, 10)), 1.685),
        (cell(heads.direct, (11, 8)), -0.982),
        (cell(heads.zero, (10, 10)), 2.873 - 2.663),
        (cell(heads.zero, (9, 7)), 2.873 - 2.021),
        (cell(heads.zero, (11, 8)), 2.873 - 3.686),
        (cell(patched.heads, (9, 7)), -1.999 + 2.803),
        (cell(patched.heads, (11, 8)), -4.042 + 2.803),
    ]
    assert [each.mean for each, _ in pairs] == pytest.approx([each for _, each in pairs], abs=0.01)
    alone = gpt.lens(NAMES.format("John"), answer=" Mary").rows
    assert [row.answer_p.mean for row in lens.layers] == pytest.approx(
        [row.answer_p for row in alone], rel=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sliding window", "alibi", "parallel blocks", "hybrid"])
def test_sharing_an_opening_changes_no_logit(kind, tmp_path):
    view = lmtui.inspect(causal_checkpoint(tmp_path / "model", kind)).view
    prompts, sources = (
        [[*range(start, start + 9), *range(30, 31 + n)] for n in range(3)] for start in (5, 8)
    )
    heads = [Head(layer, 2) for layer in view.attending]
    for clean in (None, sources):
        found = list(view.replaced(prompts, heads, clean))
        np.testing.assert_allclose(
            found, list(view._replaced(prompts, heads, clean, False)), atol=1e-4
        )
    assert view._can_branch == (kind != "hybrid")


@pytest.mark.parametrize("chat", [False, True])
def test_the_prompts_and_the_odds_are_those_of_eval(loaded, fake, chat):
    model, run = loaded(fake, "llama"), {"shots": 3, "limit": 6, "chat": chat, "system": "Say."}
    task = word_task(labels={"yes": "mat", "no": "bed"})
    (scored,) = model.evaluate(task, seeds=[2], **run).runs
    inspector = Inspector.of(model.local)
    asked = [
        model.tokenizer.decode(case.query.encoded.ids)
        for case in cases_of(inspector, task, seed=2, **run)
    ]
    assert asked == [scored.prompt[: i.prompt_keep] + i.prompt_rest for i in scored.items]
    if not chat:  # there each label is one token
        found = inspector.task_lens(task, seed=2, **run)
        odds = [2 * i.logprobs[i.gold] - sum(i.logprobs.values()) for i in scored.items]
        assert found.log_odds.mean == pytest.approx(np.mean(odds), abs=0.02)
        assert found.layers[-1].leads.mean == pytest.approx(np.mean(np.array(odds) > 0))


def test_a_free_answer_stands_against_the_whole_vocabulary(reciter):
    rows = [{"text": "sat on the", "next": "mat"}, {"text": "the cat", "next": "sat"}]
    found = reciter.task_lens(Task(example="{text} {next}", answer="next", test=rows))
    chances = [reciter.lens(r["text"], answer=f" {r['next']}").rows[-1].answer_p for r in rows]
    assert found.layers[-1].answer_p.mean == pytest.approx(np.mean(chances), rel=1e-3)
    odds = [math.log(p / (1 - p)) for p in chances]
    assert found.log_odds.mean == pytest.approx(np.mean(odds), abs=0.01)


def test_shuffled_labels_are_wrong_and_move_no_other_token(reciter):
    task = word_task(labels={"yes": "mat", "no": "bed"})
    cases = cases_of(reciter, task, shots=4, balanced=True)
    corrupter, labels = Corrupter(cases, None), set(reciter.tokenizer.encode(" mat bed"))
    for case in cases:
        pairs = zip(case.ids, corrupter.ids_for(case), strict=True)
        assert [{*pair} for pair in pairs if len({*pair}) > 1] == [labels] * 4


def test_the_last_layers_last_token_closes_the_whole_gap(reciter):
    rows = [{"text": "sat on the", "next": "mat"}, {"text": "sat on it", "next": "bed"}]
    task = Task(example="{text} {next}", answer="next", labels=["mat", "bed"], test=rows)
    found = reciter.task_patch(task, by="position")
    assert abs(found.gap.mean) > 0.1 and found.heads is None
    assert [each.mean for each in found.positions[-1]] == pytest.approx(
        [0, 0, found.gap.mean], abs=1e-3
    )


def test_noise_is_seldom_drawn_anywhere_on_a_map():
    chance, alarms = random.Random(0), 0
    for _ in range(100):
        noise = RunningMap([6] * 6)
        for row in noise.cells:
            for each in row:
                each.add(*(chance.gauss(0, 1) for _ in range(8)))
        alarms += any(each.is_effect(0) for row in noise.estimates() for each in row)
    assert 1 <= alarms <= 10


def test_a_shares_interval_is_wilsons():
    share = RunningMean()
    share.add(1, 1, 1, 0, 1)
    wanted = stats.binomtest(4, 5).proportion_ci(1 - 0.05 / 3, "wilson")
    assert structs.astuple(share.share(3)) == pytest.approx((0.8, *wanted))


def test_only_clear_effects_are_drawn_and_named(reciter):
    cells = [
        [Estimate(2, 1, 3), Estimate(5, -1, 11)],
        [Estimate(0.04, 0.03, 0.05), Estimate(-1, -1.5, -0.5)],
    ]
    found = structs.replace(reciter.task_heads(word_task(), effects="zero", first=2), zero=cells)
    drawn = plain(circuits.report(averages.head_map(found, circuits.Measure.ZERO), 80))
    assert "+2.00 ±1.00" in drawn and "-1.00" in drawn
    assert "5.00" not in drawn and "0.04" not in drawn
    assert measuring._best(cells, found.rounding, 5) == [Head(1, 1)]


def test_a_pending_mean_is_the_tasks_and_a_cancelled_job_leaves_no_trace(reciter):
    def cancel(progress):
        if progress.label.startswith("Ablating") and progress.done:
            raise KeyboardInterrupt

    reciter.apply(ablate="1.1:mean")
    asked = reciter.intervention
    assert reciter.task_lens(word_task()).means_over.prompts == 12
    with pytest.raises(KeyboardInterrupt):
        reciter.task_heads(word_task(), report=cancel)
    assert reciter.intervention == asked
    with pytest.raises(LmtuiError, match="here there is no task"):
        reciter.lens("sat on")


def test_a_long_prompt_keeps_its_shots_on_llama_cpp(loaded, fake_raw):
    task = word_task(example="It is said that {word} may be a word or not, which makes it: {kind}")
    (scored,) = loaded(fake_raw, "llama").evaluate(task, shots=11, first=1).runs
    assert scored.items[0].prompt_tokens > 256
    opened = lmtui.inspect(lmtui.ModelOptions(model=str(fake_raw), backend="llama"))
    assert opened.task_lens(task, shots=11, first=1).prompt == scored.prompt


def test_the_commands(cli, fake_raw, tmp_path, monkeypatch):
    (tmp_path / "words.csv").write_text("word,next\ncat,sat\nsat,on\non,the\nthe,mat\nmat,bed\n")
    run = ("--task", "words.csv", "--answer", "next", "--shots", 2, "-m", fake_raw)
    found = cli("heads", *run, "--json").json
    assert found["rows"] == 5 and found["is_complete"] and found["means_over"]["hidden_labels"]
    assert {"mean", "low", "high"} == found["direct"][0][0].keys() == found["mean"][1][1].keys()
    patched = cli("patch", *run, "--json").json  # this model does not read its shots
    assert patched["corruption"] == "labels" and patched["ablate"] == []
    assert "no gap to close" in patched["warnings"][-1]
    assert "leads" in cli("lens", *run).out
    monkeypatch.setattr(measuring, "_best", lambda *_: [Head(2, 1), Head(1, 2)])
    argument = cli("heads", *run).out.splitlines()[-1]
    assert argument == "--ablate 2.1:mean --ablate 1.2:mean"
    scored = cli("eval", *run[1:], *shlex.split(argument), "--max-tokens", 1, "--json").json
    assert scored["runs"][0]["means_over"] == found["means_over"]
    assert (
        cli("heads", *run, "--save-means", "m.json", "--json").json["over"] == found["means_over"]
    )
    assert "at the mean" in cli("lens", "a", "-m", fake_raw, "--ablate", "1.1:mean=m.json").out
    assert "is also an input" in cli("heads", *run, "--save-means", "words.csv").err


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("heads hi --limit 3", "--limit needs --task"),
        ("heads hi --task sentiment", "TEXT is for one prompt"),
        ("lens --task sentiment --position 1", "--position is for one prompt"),
        ("patch hi", "Missing argument 'CORRUPT'"),
        ("patch --task sentiment --shots 0 --corruption labels", "needs two shots"),
    ],
)
def test_mistakes(cli, fake_raw, typed, why):
    assert why in cli(*typed.split(), "-m", fake_raw).err
