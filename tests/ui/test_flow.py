"""Markdown in a flow of tokens: what is shown, whose it is, and what it costs."""

import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lmtui.render import highlight
from lmtui.render.lines import length, plain
from lmtui.ui.flow import Flow, Kind

PIECES = [
    *("```", "```py", "~~~", "\n", "\n\n", " ", "    ", "\t", "*", "**", "`", "> ", "- ", "1. "),
    *("|", "|-|-|\n", "| a | b |\n", "\\", "# ", "word", " long words", "鬱", "\x1b", '"""', ""),
    "[a](b)",
]
mixtures = st.lists(st.sampled_from(PIECES), max_size=40)


def tokens_of(text):
    return re.findall(r" ?\w+|\*\*|```|.|\n", text)


def flow_of(tokens, width=41):
    flow = Flow()
    flow.resize(width)
    for token in tokens_of(tokens) if isinstance(tokens, str) else tokens:
        flow.append(token, Kind.MARKDOWN)
    return flow


def lines_of(flow, cursor=None):
    flow.reveal(cursor)
    return [flow.line(row, lambda at: f"#{at}", cursor) for row in flow.positions()]


def roles_of(flow, word):
    return next(role for line in lines_of(flow) for text, role in line if text.strip() == word)


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("a **b** *c* `d*e*` ~~f~~", "a b c d*e* f"),
        ("## Title", "Title"),
        ("- one\n  * two\n3. three", "• one\n  • two\n3. three"),
        ("> said", "▎ said"),
        ("2 * 3 * 4, snake_case_name, \\*", "2 * 3 * 4, snake_case_name, *"),
        ("2*3*4, 2**3**4, (a+b)*(c+d), 1~~2~~3", "2*3*4, 2**3**4, (a+b)*(c+d), 1~~2~~3"),
        ("__init__ or **a.__len__()**, __Note__", "__init__ or a.__len__(), Note"),
        ("*2*3*, (**a**)(b), 这是**重点**内容", "2*3, (a)(b), 这是重点内容"),
        ("[here](a.b) <b>[/x]", "here (a.b) <b>[/x]"),
        ("```py\n**a** = 1\n```\n**b**", "╭ py\n│ **a** = 1\n╰\nb"),
        ("|a|long|\n|-|-|\n|**xyz**|1|", "a   │ long\n────┼─────\nxyz │ 1"),
        ("| no table", "| no table"),
    ],
)
def test_markdown_is_rendered(source, shown):
    assert plain(lines_of(flow_of(source))) == shown


def test_a_wide_table_wraps_within_its_cells():
    shown = plain(lines_of(flow_of("|a|b|\n|-|-|\n|one two three|x|", width=13)))
    assert shown.split("\n")[2:] == ["one two │ x", "three   │"]


def test_a_token_keeps_its_own_role_over_its_style():
    flow = flow_of("a **bold** word\n```python\nreturn 1")
    assert roles_of(flow, "bold") == f"title #{flow.texts.index('bold')}"
    assert roles_of(flow, "return") == f"series2 #{flow.texts.index('return')}"


def test_raw_shows_the_source():
    flow = flow_of(source := "# a **b**\n```py\nc\n```")
    flow.raw = True
    assert plain(lines_of(flow)) == source


def test_a_long_string_is_still_a_string_at_its_end():
    flow = flow_of('```python\nx = """\n' + "text\n\n" * 20 + 'return\n"""\n\npass\n' + "y\n" * 70)
    assert roles_of(flow, "return").startswith("series3")
    assert roles_of(flow, "pass").startswith("series2")


@pytest.mark.parametrize(
    "source",
    [
        "```py\na\n\tb\n```\ntext\n~~~\n```\n~~~",
        "1. step\n   ```sh\n   ls\n     -l\n   ```\n2. next",
        "````md\n```\ninner\n```\n````\n```c\nopen",
    ],
)
def test_code_blocks_are_those_of_commonmark(source):
    fences = [each for each in MarkdownIt().parse(source) if each.type == "fence"]
    expected = [(each.info, each.content.removesuffix("\n")) for each in fences]
    assert [block[:2] for block in flow_of(source).code_blocks()] == expected


def test_a_note_neither_breaks_a_mark_nor_enters_the_code():
    flow = flow_of("**a")
    flow.append(" b**\n```\nx", Kind.MARKDOWN, "changed")
    flow.append("y", Kind.MARKDOWN, "again")
    assert plain(lines_of(flow)) == "a ‹changed› b\n╭\n│ x ‹again›y"
    assert flow.code_blocks()[0].text == flow.text_between((2, 0), None) == "xy"


@given(mixtures, mixtures, st.integers(0, 40))
def test_streaming_and_branching_end_as_a_fresh_flow_would(first, second, keep):
    flow = flow_of([], 17)
    for token in first:
        flow.append(token, Kind.MARKDOWN)
        lines_of(flow)
    flow.truncate(keep)
    for token in second:
        lines_of(flow)
        flow.append(token, Kind.MARKDOWN)
    lines = lines_of(flow)
    assert lines == lines_of(flow_of(first[:keep] + second, 17))
    assert max(map(length, lines)) <= 16 and "\x1b" not in plain(lines)


@given(mixtures)
def test_the_cursor_shows_on_every_token(tokens):
    flow = flow_of(tokens, 17)
    for cursor in range(len(tokens)):
        flow.reveal(cursor)
        assert any(role == "cursor" for _, role in flow.line(flow.position_of(cursor), str, cursor))


@given(mixtures)
def test_no_word_is_lost(tokens):
    shown = "".join(plain(lines_of(flow_of(tokens, 400))).split())
    assert shown.count("word") == "".join(tokens).count("word")


def test_a_growing_block_of_code_is_lexed_only_near_its_end():
    flow = flow_of("```python\n" + "def f():\n    return 1\n\n" * 300)
    flow.line(flow.end, str, None)
    with patch.object(highlight, "_lex", wraps=highlight._lex) as lex:
        flow.append("x", Kind.MARKDOWN)
        flow.line(flow.end, str, None)
    assert 0 < sum(len(call.args[1]) for call in lex.call_args_list) < 15


def test_only_the_lines_that_are_looked_at_are_rendered():
    flow = flow_of("some **bold** words\n" * 2000)
    with patch.object(flow, "_styled", wraps=flow._styled) as styled:
        flow.step(flow.end, -20)
    assert styled.call_count == 21
