"""An exported answer renders as Markdown, and nothing in it is live."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lmtui.sessions.inert_markdown import inert

VIEWER = MarkdownIt("gfm-like")
HARMLESS = (
    "p h1 h2 h3 h4 h5 h6 em strong s code pre ul ol li blockquote hr br table thead tbody tr th td"
)
PIECES = [
    *("<img src=x>", "<b>", "![a](b)", "[a](b)", "[a]: b", "[a]", "<http://a.b>", "http://a.b"),
    *("me@a.com", "`", "``", "```", "~~~", "\n", "\n\n", " ", "    ", "*", "**", "> ", "- "),
    *("1. ", "|", "|-|\n", "\\", "&lt;", "#", "word"),
]
ANSWER = """## Steps

Use **bold**, *italic* and `a < b`.

1. first
   - inner
2. second

```python
if a < b and c[0]:
    print("<b>")
```

> quoted

| name | size |
| --- | --: |
| a | 1 |"""


def test_ordinary_markdown_renders_as_it_would_have():
    assert VIEWER.render(inert(ANSWER)) == VIEWER.render(ANSWER)


@pytest.mark.parametrize("text", ["<img src=x>", "![cat](cat.png)", "[here](javascript:run)"])
def test_html_images_and_links_stay_as_text(text):
    assert (
        VIEWER.render(inert(text)) == f"<p>{text.replace('<', '&lt;').replace('>', '&gt;')}</p>\n"
    )


def test_marks_inside_a_number_or_a_name_stay():
    assert VIEWER.render(inert("2*3*4 in __init__")) == "<p>2*3*4 in __init__</p>\n"


def test_a_bare_address_is_code():
    assert inert("See https://example.com/a_b now") == "See `https://example.com/a_b` now"


def test_an_unfinished_fence_does_not_swallow_what_follows():
    assert "<h1>next</h1>" in VIEWER.render(inert("```py\nx = 1") + "\n\n# next")


def test_deep_nesting_loses_no_text():
    assert "bottom" in inert(">" * 40 + " bottom")


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_nothing_is_live_in_any_mixture(text):
    html = VIEWER.render(inert(text))
    assert set(re.findall(r"<(\w+)", html)) <= set(HARMLESS.split())
