"""Task vectors, graded as experiments are."""

import pytest
from experiments import SHOTS, reviews
from fake_model import ANSWER
from msgspec import structs

import lmtui
from lmtui import LmtuiWarning, Task

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Egypt": "Cairo"}
CAPITALS |= {"Spain": "Madrid", "Russia": "Moscow", "Greece": "Athens", "Germany": "Berlin"}


def recital(golds, **changes):
    rows = [{"q": str(at), "a": gold} for at, gold in enumerate(golds)]
    shots = [{"q": "x", "a": "y"}, {"q": "y", "a": "z"}]
    return Task(**{"example": "{q}: {a}", "answer": "a", "examples": shots, "test": rows} | changes)


@pytest.mark.parametrize(
    "changes",
    [{}, {"metric": "contains"}, {"metric": "f1"}, {"extract": r"The (\w+)"}],
    ids=str,
)
def test_the_score_is_that_of_an_experiment(loaded, fake_raw, changes):
    model, task = loaded(str(fake_raw), "llama"), recital([ANSWER, "cat", "The", "owl"], **changes)
    result = lmtui.task_vector(task, model)
    assert 0 < result.few_shot == pytest.approx(model.evaluate(task).runs[0].accuracy)
    assert result.by_layer == pytest.approx([result.few_shot] * 2)


def test_the_limit_is_a_seeded_sample_of_a_sorted_file(loaded, fake_raw):
    model, task = loaded(str(fake_raw), "llama"), recital([ANSWER] * 20 + ["owl"] * 20)
    first, again = (lmtui.task_vector(task, model, limit=10, layers=[1]) for _ in range(2))
    assert first.total == 10 and 0.2 <= first.few_shot == again.few_shot <= 0.8


def test_an_answer_in_its_query_is_warned_of(loaded, fake_raw):
    rows = [{"text": "it is very bad", "label": "0"}]
    with pytest.warns(LmtuiWarning, match="may measure copying"):
        result = lmtui.task_vector(reviews(rows, examples=SHOTS), loaded(str(fake_raw), "llama"))
    assert "may measure copying" in result.warnings[0]


def test_the_command_is_unquantized_unless_asked(cli, fake_raw):
    command = ("task-vector", "sentiment", "-m", fake_raw, "-b", "llama", "--limit", 2, "--seed", 3)
    provenance = cli(*command, "--json").json["provenance"]
    assert (provenance["models"][0]["precision"], provenance["seeds"]) == ("F16", [3])
    assert "Q8_0" in cli(*command, "-q", "Q8_0").out


@pytest.mark.slow
def test_a_real_models_vector_carries_the_task(gpt2):
    rows = [{"q": country, "a": city} for country, city in CAPITALS.items()]
    task = Task(example="{q}: {a}", answer="a", separator="\n", examples=rows[:5], test=rows[5:])
    result = lmtui.task_vector(task, gpt2, layers=[1, 8])
    bare = structs.replace(task, examples=[])
    assert result.zero_shot == gpt2.evaluate(bare, max_tokens=4).runs[0].accuracy == 0
    assert result.few_shot == gpt2.evaluate(task).runs[0].accuracy > 0.5
    assert result.by_layer[1] > result.by_layer[0]
