"""Derived fields: what expressions give, what they may not do, and how they are saved."""

import json
import tracemalloc
from pathlib import Path

import jinja2
import pytest
from msgspec import structs

from lmtui import LmtuiError, Task, load_task
from lmtui.data.fields import as_row
from lmtui.eval import checkpoint
from lmtui.eval.design import Design
from lmtui.tasks.derived import DerivedFields
from lmtui.tasks.task_file import WholeTask, load_whole, read_rows
from lmtui.tasks.task_saving import save_task

ROW = {
    "text": "The cat sat ",
    "n": 2,
    "half": 0.5,
    "words": ["b", "A", "c", "a"],
    "quiz": {"stem": "Who?", "choices": [{"text": "Ann", "ok": 1}, {"text": "Bo", "ok": 0}]},
}


def rows_of(fields, rows=(ROW, ROW), name="rows.jsonl"):
    if not Path(name).exists():
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    task = Task(example="{out}: {gold}", answer="gold", fields=fields | {"gold": "1"}, test=name)
    return [row["out"] for row in read_rows(Path(name), task)]


@pytest.mark.parametrize(
    "source",
    [
        "text.rsplit(' ', 1)[0]",
        "text.split(' ')[:-1] | join('-') | upper",
        "text | trim | replace('cat', 'dog') ~ '!' * n",
        "words | sort | unique | reverse | join",
        "words[n] if n > 1 and 'cat' in text else 'no'",
        "words.index('c') + n ** 3 // 3 - -1 + half",
        "quiz.choices | selectattr('ok') | map(attribute='text') | first",
        "quiz['choices'] | rejectattr('ok', 'eq', 1) | join(', ', attribute='text')",
        "'%s has %03d' % (quiz.stem, n) ~ '{}{x:>4}'.format(n, x='y') ~ '%.1f' | format(half)",
        "range(1, n + 2) | select('odd') | sum",
        "missing | default(text[::-1] | title) ~ (quiz.other is defined) ~ (1 < n <= 2)",
        "{'a': 1}.get('b', words | length) ~ (words | max) ~ (half | round(0, 'ceil') | int)",
        "', '.join(words | map('lower')).capitalize().center(20, '*')",
    ],
)
def test_an_expression_gives_what_jinja_gives(source):
    theirs = jinja2.Environment().from_string(f"{{{{ {source} }}}}").render(ROW)
    assert rows_of({"out": source}) == [theirs] * 2


def test_lm_evals_braces_and_filter_work_and_a_field_may_use_an_earlier_one():
    fields = {
        "Parts": "{{text.split()}}",
        "out": "{{parts[1] | regex_replace('c(.)', '\\\\1\\\\1')}} and {{parts | length}}\n",
    }
    assert rows_of(fields) == ["aat and 3\n"] * 2


def test_a_table_gives_what_json_gives_and_a_text_that_looks_like_a_number_stays_text():
    rows = [
        {"label": 0, "key": "1", "ok": False, "words": ["x", "y"], "text": "12"},
        {"label": 1, "key": "2", "ok": True, "words": ["v", "w"], "text": "a"},
    ]
    Path("rows.csv").write_text(
        "Label,key,ok,words,text\n0,1,False,\"['x', 'y']\",12\n1,2,True,\"['v', 'w']\",a\n"
    )
    source = "words[label] ~ ('+' if ok else '-') ~ (key == '1') ~ {'1': 5, '2': 6}[key]"
    fields = {"out": f"{source} ~ (label + 1) ~ (text + text)"}
    wanted = ["x-True511212", "w+False62aa"]
    assert rows_of(fields, rows) == rows_of(fields, name="rows.csv") == wanted


@pytest.mark.parametrize(
    "source",
    [
        "9**9**9",
        "2**60 * 2**60",
        "'a' * 10**10",
        "[[text] * 5000] * 5000",
        "range(10**9)",
        "range(50000) | map('string') | map('center', 10**6)",
        "range(20000) | map('string') | map('replace', '', 'x' * 9000)",
        "text.ljust(10**10)",
        "text.zfill(10**10)",
        "text | center(10**10)",
        "'%9999999999s' % text",
        "'%.9999999999f' | format(half)",
        "'%*s' % (10**10, text)",
        "('%(a)s' * 9000) % {'a': 'x' * 90000}",
        "'{:9999999999}'.format(text)",
        "'{:{}}'.format(text, 10**10)",
        "('{0}' * 9000).format('x' * 90000)",
        "('a' * 90000).replace('a', 'b' * 90000)",
        "('a' * 90000) | join('b' * 90000)",
        "('a' * 900000).rfind('a' * 9000 ~ 'b' ~ 'a' * 9000)",
        "('a' * 90000) | regex_replace('(?=(.*))', '\\\\1' * 900)",
        "text | regex_replace('((a{999}){999}){999}', '')",
        "('a' * 80 ~ 'b') | regex_replace('^(a|aa)+$', '')",
        "n | round(-10**9)",
        "(" * 2000 + "1" + ")" * 2000,
        "1" + " + 1" * 1200,
        "9" * 4999,
        "text.__class__",
        "text.upper.__self__",
        "text.__reduce__()",
        "'{0.__class__}'.format(text)",
        "text | attr('upper')",
        "words | map('attr', 'upper')",
        "words.append(1)",
        "lipsum(10**9)",
        "cycler.__init__.__globals__",
        "{% for a in words %}x{% endfor %}",
        "'\\ud800'",
    ],
    ids=lambda source: source[:40],
)
def test_a_strangers_expression_is_refused_by_name_in_little_memory(source, monkeypatch):
    monkeypatch.setattr("lmtui.tasks.expressions.functions._PATTERN_SECONDS", 0.02)
    tracemalloc.start()
    try:
        with pytest.raises(LmtuiError, match="field 'out'"):
            DerivedFields({"out": source}).added_to([("Row 1", as_row(ROW))], ["out"])
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_what_one_row_may_cost_many_rows_may_not(monkeypatch):
    fields = {"out": "('a' * 400000) | length"}
    assert rows_of(fields) == ["400000"] * 2
    with pytest.raises(LmtuiError, match=r"line \d: the field 'out' failed: it takes too much"):
        rows_of(fields, [ROW] * 50, "many.jsonl")
    monkeypatch.setattr("lmtui.tasks.derived.MAX_MEGABYTES", 0.01)
    with pytest.raises(LmtuiError, match="derived text passes"):
        rows_of({"out": "text * 50"}, name="many.jsonl")


def test_a_pattern_that_would_fill_the_memory_is_no_extract():
    with pytest.raises(LmtuiError, match="extract repeats too much"):
        Task(example="{q} {a}", answer="a", extract="(?x)(a{9 999}) {9 999}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"out": "text.split()[1]"}, "rows.csv, row 3: the field 'out' failed: there is no item 1"),
        ({"out": "text | int"}, "row 2: the field 'out' failed: 'a b' is not a number"),
        ({"out": "txet"}, "no column 'txet'. Did you mean 'text'. The field 'out' reads it"),
        ({"out": "text | uper"}, "'out' is not valid: there is no filter 'uper'. Did you mean"),
        ({"out": "text.split("}, "'out' is not valid: it is not a Jinja expression"),
        ({"out": "out + 1"}, "uses its own name"),
        ({"out": "late", "late": "text"}, "'out' uses 'late', so it must come after it"),
    ],
)
def test_a_bad_expression_names_its_field_and_its_row(fields, message):
    Path("rows.csv").write_text("text,n\na b,1\nc,2\n")
    with pytest.raises(LmtuiError, match=message):
        rows_of(fields, name="rows.csv")


TASK = """\
example = "{context} {word}"
answer = "word"
stop = "\\n"
test = "rows.jsonl"

[fields]
# All but the last word.
context = "text.rsplit(' ', 1)[0]"
word = "text.rsplit(' ', 1)[1]"

# A shot as the data has it.
[[examples]]
text = " A dog ran"

[[examples]]
context = "As it is"
word = "shown"
"""


def test_a_task_saves_back_with_its_new_keys_and_its_shots_stay_underived():
    (path := Path("task.toml")).write_text(TASK)
    whole = load_whole(path)
    assert list(map(whole.task.shot, whole.task.examples)) == [" A dog ran", "As it is shown"]
    save_task(whole, path, TASK)
    assert path.read_text() == TASK
    fields = whole.task.fields | {"word": "text.split()[-1] | upper"}
    changed = structs.replace(
        whole.task, fields=fields, stop=("Q:",), raw=True, examples=whole.task.underived_examples()
    ).with_checked_examples()
    for old in (TASK, ""):
        save_task(WholeTask(changed), path, old)
        assert load_task(path) == changed and changed.examples[0]["word"] == "RAN"
        assert "RAN" not in path.read_text() and ("# All but" in path.read_text()) == bool(old)


@pytest.mark.parametrize("line", ["channel = true", 'choices = "options"', 'train = "a/1.csv"'])
def test_a_key_under_the_table_of_fields_is_pointed_out(line):
    Path("task.toml").write_text(TASK.replace("# All but the last word.", line))
    with pytest.raises(LmtuiError, match=rf"'{line.split()[0]}' stands under \[fields\]"):
        load_task("task.toml")


def test_a_stopped_run_is_known_by_each_new_key():
    task = Task(example="{q} {a}.", answer="a", test="rows.jsonl")
    labelled = structs.replace(task, labels={"0": "no", "1": "yes"})
    changes = [{"fields": {"q": "x"}}, {"fields": {"q": "y"}}, {"stop": ["."]}, {"raw": True}]
    tasks = [task, labelled, structs.replace(labelled, channel=True)]
    tasks += [structs.replace(task, **each) for each in changes]
    assert len({checkpoint._name(Design(task=each)) for each in tasks}) == len(tasks)


def test_a_shot_keeps_the_line_end_before_its_scored_answer_when_it_is_saved():
    shots = [{"q": "Think!", "a": "\nThe cat"}]
    task = Task(example="{q}{a}", answer="a", metric="likelihood", examples=shots)
    save_task(WholeTask(task.with_checked_examples()), Path("task.toml"))
    assert task.shot(load_task("task.toml").examples[0]) == "Think!\nThe cat"
