from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from lmtui import LmtuiError, Task, load_task
from lmtui.tasks.task_file import WholeTask, library, load_whole
from lmtui.tasks.task_saving import save_task

MINE = '''\
# Reviews from the shop.
Instruction = """
# Not a comment, and
[[examples]]
is no table here."""  # after a long text
example = 'Review: {text} -> {label}'
answer = "label"  # the column
test = "./data/../rows.csv"

# The words matter.
[labels]
0 = "bad"  # or awful
1 = "good"

# The easy one.
[[examples]]
text = "Lovely #1"
label = "good"
source = "a card"

# The hard one,
# with irony.
[[examples]]
text = "Just what I needed: a leak."  # seen twice
label = 0
'''
EASY, HARD = MINE[MINE.index("# The easy") :].strip().split("\n\n")


def saved(change=lambda task: task, off=(), old=MINE, to="mine.toml"):
    Path("mine.toml").write_text(old)
    whole = WholeTask(change(load_whole(Path("mine.toml")).task), frozenset(off))
    save_task(whole, Path(to), old)
    assert load_whole(Path(to)) == whole
    return Path(to).read_text()


def test_an_unchanged_task_is_saved_as_it_was_written():
    assert saved() == MINE


def test_an_edit_changes_its_own_line_alone():
    text = saved(lambda task: structs.replace(task, labels={"0": "poor", "1": "good"}))
    assert text == MINE.replace('"bad"', '"poor"')


def test_a_moved_shot_takes_its_comments_along():
    assert saved(lambda task: task.with_examples(task.examples[::-1])).endswith(
        f"{HARD}\n\n{EASY}\n"
    )


def test_an_edited_shot_keeps_its_comments():
    edited = {"text": "Just what I needed: two leaks.", "label": "0"}
    text = saved(lambda task: task.with_examples([edited]))
    assert HARD.replace("a leak", "two leaks") in text


def test_a_deleted_shots_comments_go_to_the_end():
    text = saved(lambda task: task.with_examples(task.examples[1:]))
    assert text.endswith(f"{HARD}\n\n# The easy one.\n")


def test_a_switched_off_shot_is_kept_but_not_used():
    text = saved(off=[0])
    assert f"{EASY}\nswitched_off = true\n\n" in text
    assert [row["label"] for row in load_task("mine.toml").examples] == ["0"]
    assert saved(old=text) == MINE


def test_a_switch_that_is_neither_true_nor_false_is_refused():
    Path("mine.toml").write_text(MINE + 'switched_off = "maybe"')
    with pytest.raises(LmtuiError, match="Example 2 has switched_off = 'maybe'"):
        load_task("mine.toml")


def test_data_is_still_found_from_another_folder():
    assert 'test = "../rows.csv"' in saved(to="other/mine.toml")


@pytest.mark.parametrize(
    "tables",
    [
        'labels = {0 = "a", 1 = "b"} # one\nexamples = [ # two\n{x = "p", y = 0}, # three\n]\n',
        '# one\n[[Examples]]\nX = "p" # two\ny = 0\n# three\n[ Labels ]\n0 = "a"\n1 = "b"',
        'labels.0 = "a" # one\nlabels.1 = "b" # two\n[[examples]]\nx = "p"\ny = 0\n'
        "[examples.more] # three\nz = 1\n",
    ],
    ids=["inline", "labels last", "dotted"],
)
def test_other_layouts_keep_their_comments_through_edits(tables):
    def change(task):
        shots = [{"x": "new", "y": "2"}, *task.examples]
        labels = {"2": "c", "1": "b", "0": "a"}
        return structs.replace(task, instruction="Sort.", labels=labels, examples=shots)

    text = saved(change, off=[1], old=f'example = "{{x}} {{y}}"\nanswer = "y"\n{tables}')
    assert [text.count(f"# {word}") for word in ("one", "two", "three")] == [1, 1, 1]


@pytest.mark.parametrize("name", library())
def test_a_built_in_task_keeps_its_comments_and_its_data(name):
    old = library()[name].read_text()
    save_task(load_whole(library()[name]), Path(f"{name}.toml"), old)
    assert load_task(f"{name}.toml") == load_task(name)
    assert Path(f"{name}.toml").read_text().splitlines()[0] == old.splitlines()[0]


TEXT = st.text(st.sampled_from("a é\"'\\#[]=\n\t\x1b\x7f\u2028"), max_size=12)


@given(TEXT, TEXT, TEXT, st.sampled_from(["", MINE]))
def test_any_text_survives_saving(tmp_path_factory, instruction, separator, text, old):
    path = tmp_path_factory.mktemp("task") / "task.toml"
    shots = [{"a": f"<{text}>", "b": "yes"}]
    task = Task(
        example="{a} {b}", answer="b", instruction=instruction, separator=separator, examples=shots
    )
    save_task(WholeTask(task), path, old)
    assert load_task(path) == task
