import pytest

from lmtui.text.thinking import (
    Scan,
    opens_thinking,
    split_thinking,
    with_opening,
)

FINAL = "<|end|><|start|>assistant<|channel|>final"
BLOCKS = {
    "think": ("<think>\n", "\n</think>"),
    "mistral": ("[THINK]", "[/THINK]"),
    "gemma": ("<|channel>thought\n", "<channel|>"),
    "harmony": ("<|channel|>analysis<|message|>", FINAL + "<|message|>"),
    "constrained": ("<|channel|>analysis<|message|>", FINAL + " <|constrain|>json<|message|>"),
}
each_style = pytest.mark.parametrize(("start", "end"), BLOCKS.values(), ids=BLOCKS)


@each_style
def test_a_block_is_split_from_its_answer(start, end):
    assert split_thinking(f"{start}hmm{end}\nyes", opened=False) == ("hmm", "yes")


@each_style
def test_a_block_that_the_prompt_opened(start, end):
    assert opens_thinking(f"Hello{start}") and not opens_thinking(f"Hello{start}{end}")
    assert split_thinking(f"hmm{end}yes", opened=True) == ("hmm", "yes")
    assert with_opening(f"hmm{end}yes", opened=True) == f"{start}hmm{end}yes"


@each_style
def test_an_unclosed_block_has_no_answer(start, end):
    assert split_thinking(f"{start}hmm", opened=False) == ("hmm", "")


@each_style
@pytest.mark.parametrize("size", [1, 3, 7])
def test_a_stream_thinks_until_the_piece_that_closes_its_block(start, end, size):
    block = f"{start}{'hmm ' * 60}{end}"
    text, scan = block + "yes, <think> is a tag", Scan.start(opened=False)
    for at in range(0, len(text), size):
        scan = scan.after(text[at : at + size])
        assert (scan.phase == "answer") == (at + size >= len(block))


def test_a_stream_is_undecided_while_it_may_be_a_marker():
    scan = Scan.start(opened=False).after("\n[TH")
    assert (scan.phase, scan.after("INK]").phase) == ("undecided", "thinking")
    assert scan.after("E END]").phase == "answer"


def test_a_marker_inside_an_answer_is_text():
    assert split_thinking("Use <think> tags", opened=False) == (None, "Use <think> tags")


def test_another_styles_marker_does_not_close_a_block():
    assert split_thinking("<think>[/THINK]?</think>no", opened=False) == ("[/THINK]?", "no")


def test_harmony_may_answer_at_once():
    assert split_thinking("<|channel|>final<|message|>yes", opened=False) == ("", "yes")


def test_harmonys_commentary_is_among_the_thoughts():
    text = (
        "<|channel|>analysis<|message|>one<|end|><|start|>assistant"
        f"<|channel|>commentary<|message|>two{FINAL}<|message|>yes"
    )
    assert split_thinking(text, opened=False) == ("one\ntwo", "yes")
