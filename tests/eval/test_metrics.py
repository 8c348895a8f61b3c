"""Each metric of written answers against the field's own code, on seeded cases."""

import math
import random
import re

import pytest
import sacrebleu
from experiments import run_of
from msgspec import structs

from lmtui import Results, Task
from lmtui.data.fields import as_row
from lmtui.eval import metrics
from lmtui.eval.grading import grade_text
from lmtui.eval.rescoring import rescore

WORDS = ["the", "a", "Cat", "cat,", "sat", "on", "mat.", "dog's", "42", "red", "café", "ran"]
TASK = Task(example="Q: {q}\nA: {gold}", answer="gold")


@pytest.mark.slow
def test_calibration_error_auroc_and_shares_are_the_plain_ones():
    import numpy as np
    from scipy.stats import binned_statistic, mannwhitneyu

    chance = random.Random(0)
    sure = np.array([chance.randint(50, 98) / 100 + 0.005 for _ in range(300)])  # with ties
    right = np.array([chance.random() < each - 0.1 for each in sure])
    run = run_of(right)
    for at, (item, p) in enumerate(zip(run.items, sure, strict=True)):
        other = ({*item.logprobs} - {item.predicted}).pop()
        logprobs = {item.predicted: math.log(p) - 3, other: math.log(1 - p) - 3}
        run.items[at] = structs.replace(item, logprobs=logprobs)
    Results([run]).tally()
    gaps = binned_statistic(sure, sure - right, "sum", bins=10, range=(0, 1)).statistic
    area = mannwhitneyu(sure[right], sure[~right]).statistic / right.sum() / (~right).sum()
    assert run.metrics["ece"] == pytest.approx(abs(gaps).sum() / 300)
    assert run.metrics["auroc"] == pytest.approx(area) and area > 0.6
    assert run.metrics["share_very bad"] == pytest.approx(right.mean())
    assert "auroc" not in metrics.of_run(run_of([1, 1]))


def cases(count=60):
    """An answer, and from one to three right ones, most of them near it."""
    chance = random.Random(0)
    for _ in range(count):
        words = chance.choices(WORDS, k=chance.randint(1, 9))
        golds = [
            " ".join(word if chance.random() < 0.8 else chance.choice(WORDS) for word in words)
            for _ in range(chance.randint(1, 3))
        ]
        yield " ".join(words), golds


def scored(metric, pairs):
    """A run with these answers, graded as stored answers are."""
    run = run_of([True] * len(pairs), template=TASK)
    rows = TASK.checked_rows(("", as_row({"q": "?", "gold": golds})) for _, golds in pairs)
    run.items = [
        structs.replace(item, row=row, answers=[answer], logprobs={})
        for item, row, (answer, _) in zip(run.items, rows, pairs, strict=True)
    ]
    return rescore(Results([run]), metric).runs[0]


@pytest.mark.parametrize("metric", ["chrf", "bleu"])
def test_chrf_and_bleu_are_sacrebleus(metric):
    pairs = [(answer, [*golds, *golds[:1] * 2][:3]) for answer, golds in cases()]
    run = scored(metric, list(cases()))
    by_row = [getattr(sacrebleu, f"sentence_{metric}")(*pair).score / 100 for pair in pairs]
    streams = list(zip(*(golds for _, golds in pairs), strict=True))
    whole = getattr(sacrebleu, f"corpus_{metric}")([answer for answer, _ in pairs], streams)
    assert [item.score for item in run.items] == pytest.approx(by_row)
    assert run.metrics[metric] == pytest.approx(whole.score) and 10 < whole.score < 95


@pytest.mark.slow
def test_f1_is_squads_as_lm_eval_computes_it():
    from lm_eval.tasks.mlqa.utils import f1_score, normalize_answer

    def f1(answer, gold):  # since SQuAD 2.0, two texts with no words agree
        has_words = normalize_answer(answer, "en") or normalize_answer(gold, "en")
        return f1_score(answer, gold, "en") if has_words else 1

    best = [max(f1(answer, gold) for gold in golds) for answer, golds in cases()]
    assert [item.score for item in scored("f1", list(cases())).items] == pytest.approx(best)


@pytest.mark.slow
def test_exact_match_is_lm_evals_without_case_and_closing_punctuation():
    from lm_eval.api.metrics import exact_match_hf_evaluate as theirs

    keys = {"ignore_case": True, "regexes_to_ignore": ["[.,]$"]}
    best = [max(theirs([a], [g], **keys)["exact_match"] for g in golds) for a, golds in cases()]
    assert [item.score for item in scored("exact", list(cases())).items] == best
    assert 0 < sum(best) < len(best)


@pytest.mark.slow
def test_the_last_number_and_the_vote_are_lm_evals_for_gsm8k():
    from lm_eval.filters.extraction import RegexFilter
    from lm_eval.filters.selection import MajorityVoteFilter

    chance, task = random.Random(0), structs.replace(TASK, metric="number")
    last = RegexFilter(r"(-?[$0-9.,]{2,})|(-?[0-9]+)", group_select=-1)
    forms = ["so {} remain", "#### {:,}", "It costs ${:,}.", "3 + 4 = 7, and then {}"]
    for _ in range(60):
        numbers = chance.choices([7, 18, 1200, 70_000], k=5)
        texts = [chance.choice(forms).format(number) for number in numbers]
        found = [re.sub(r"[,$]|\.$", "", each) for each in next(iter(last.apply([texts], [{}])))]
        ((voted,),) = MajorityVoteFilter().apply([found], [{}])
        assert list(map(metrics.last_number, texts)) == found
        assert grade_text(task, {"q": "?", "gold": "#### 18"}, texts).predicted == voted


@pytest.mark.slow
def test_macro_f1_is_that_of_scikit_learn_which_lm_eval_calls():
    from sklearn.metrics import f1_score

    chance = random.Random(0)
    for size in range(1, 30):
        gold, said = chance.choices("abc", k=size), chance.choices("abd", k=size)
        ours = metrics.macro_f1(list(zip(gold, said, strict=True)))
        assert ours == pytest.approx(f1_score(gold, said, average="macro"))


@pytest.mark.parametrize(
    ("answer", "gold", "found"),
    [
        ("The capital is Paris.", "paris", True),
        ("Parisian", "Paris", False),
        ("It is 15", "5", False),
        ("About 5.5 of them", "5", False),
        ("首都は東京です", "東京", True),
    ],
)
def test_contains_takes_whole_words(answer, gold, found):
    assert metrics.contains(answer, gold) is found


@pytest.mark.parametrize(
    ("text", "number"),
    [("$1,200.50.", "1200.5"), ("7-3", "3"), ("it is −4", "-4"), ("1, 2,3", "3"), ("none", "")],
)
def test_the_last_number_has_one_spelling(text, number):
    assert metrics.last_number(text) == number


def test_batch_calibration_takes_away_each_labels_mean():
    run = run_of([True, True, False, False])
    odds = [(-0.1, -3.0), (-0.2, -2.5), (-0.6, -0.9), (-0.5, -1.0)]
    run.items = [
        structs.replace(
            item,
            gold=item.predicted,
            predicted="very bad",
            logprobs=dict(zip(item.logprobs, own, strict=True)),
        )
        for item, own in zip(run.items, odds, strict=True)
    ]
    Results([run]).tally()
    assert (run.metrics["acc"], run.metrics["acc_batch"]) == (0.5, 1)
    assert run.metrics["macro_f1"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("answer", "gold", "is_right"),
    [
        ("3/4", "1/4", False),
        ("It is 6/8.", "0.75", True),
        (r"\boxed{\frac{3}{4}}", "3/4", True),
        ("1 1/2 cups", "1.5", True),
        ("1½", "3/2", True),
        ("at 5:30", "10:30", False),
        ("at 5:30 pm", "17:30", True),
        ("5:30 am", "5:30 pm", False),
        ("09:05", "9:05", True),
        ("2021-03-04", "2020-03-04", False),
        ("50%", "0.5", True),
        ("50%", "0.5%", False),
        ("2 million", "2,000,000", True),
        ("1e-3", "3", False),
        ("2 × 10^3", "2000", True),
        ("12 m²", "12", True),
        ("1.234,5", "1234.5", True),
        ("答案是-5", "5", False),
        ("٤٢", "42", True),
        ("1/0", "1", False),
    ],
)
def test_a_number_is_read_whole(answer, gold, is_right):
    assert scored("number", [(answer, [gold])]).accuracy == is_right


@pytest.mark.parametrize(
    "text", ["猫坐在垫子上。", "猫がマットの上に座った", "แมวนั่งบนเสื่อ", "Paris"]
)
def test_a_perfect_answer_gets_full_bleu_in_any_script(text):
    assert scored("bleu", [(text, [text])]).metrics["bleu"] == pytest.approx(100)


def test_chinese_is_matched_by_character():
    answer, gold = "猫坐在垫子上睡觉。", "猫坐在椅子上睡觉"
    theirs = sacrebleu.corpus_bleu([answer], [[gold]], tokenize="zh").score
    assert scored("bleu", [(answer, [gold])]).metrics["bleu"] == pytest.approx(theirs)
    assert scored("f1", [(answer, [gold])]).metrics["f1"] == pytest.approx(7 / 8)


@pytest.mark.slow
def test_squads_exact_match_is_lm_evals_and_comes_with_f1():
    from lm_eval.tasks.mlqa.utils import exact_match_score as theirs

    best = [max(theirs(answer, gold, "en") for gold in golds) for answer, golds in cases()]
    assert [item.score for item in scored("squad_em", list(cases())).items] == best
    with_f1 = scored("f1", [("The U.S. Navy", ["US navy"])]).metrics
    assert (with_f1["exact"], with_f1["squad_em"]) == (0, 1)
