"""The thinking block of a reasoning model, in each style of markers that models write."""

import re
from typing import Literal, NamedTuple


class Style(NamedTuple):
    """How one family of models marks its thoughts. The markers may be control tokens."""

    open: str
    close: str
    empty: str
    """What leads straight to the answer, with no thoughts."""
    padding: str = ""
    """What the model writes between each marker and its thoughts."""
    gap: str = ""
    """What it writes between the closing marker and its answer."""
    inline: bool = True
    """Whether chat templates accept the markers in the content of an earlier answer."""


THINK = Style("<think>", "</think>", "<think>\n\n</think>\n\n", padding="\n", gap="\n\n")
MISTRAL = Style("[THINK]", "[/THINK]", "[THINK][/THINK]")
GEMMA = Style("<|channel>thought\n", "<channel|>", "<|channel>thought\n<channel|>")
HARMONY = Style(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel|>final<|message|>",
    inline=False,
)
STYLES = (THINK, MISTRAL, GEMMA, HARMONY)

# gpt-oss writes a series of messages, each on a channel. All before the final one are thoughts.
_NEXT_MESSAGE = r"(?:<\|end\|><\|start\|>assistant)?<\|channel\|>"
_HEADER_END = r"[^<]{0,40}(?:<\|constrain\|>[^<]{0,20})?<\|message\|>"
_CHANNEL = re.compile(_NEXT_MESSAGE + _HEADER_END)

_STARTS = {style: style.open.strip() for style in STYLES} | {HARMONY: "<|channel|>"}
_ENDS = {style: re.compile(re.escape(style.close)) for style in STYLES} | {
    HARMONY: re.compile(f"{_NEXT_MESSAGE}final{_HEADER_END}")
}
_LONGEST_MARKER = 128


class Scan(NamedTuple):
    """Where an answer stands while it is streamed. Start from `Scan.start`."""

    phase: Literal["undecided", "thinking", "answer"]
    """An answer is undecided while all of it may yet turn out to be an opening marker."""
    recent: str = ""
    """All of the text while undecided, and its end while thinking."""
    style: Style | None = None

    @classmethod
    def start(cls, opened: bool) -> "Scan":
        return cls("thinking" if opened else "undecided")

    def after(self, text: str) -> "Scan":
        if self.phase == "answer":
            return self
        recent, style = self.recent + text, self.style
        if self.phase == "undecided":
            style = opening_style(recent)
            if style is None:
                if any(start.startswith(recent.lstrip()) for start in _STARTS.values()):
                    return Scan("undecided", recent)
                return Scan("answer")
        if _find_close(recent, style):
            return Scan("answer")
        return Scan("thinking", recent[-_LONGEST_MARKER:], style)


def opening_style(answer: str) -> Style | None:
    """Returns the style of the thinking block that an answer begins with."""
    text = answer.lstrip()
    return next((style for style, start in _STARTS.items() if text.startswith(start)), None)


def template_style(source: str) -> Style | None:
    """Returns the style whose markers a chat template mentions."""
    for style, start in _STARTS.items():
        if start in source or style.close in source:
            return style
    return None


def opens_thinking(prompt: str) -> bool:
    """Returns whether a prompt opens a thinking block. Some chat templates open the block
    themselves, so the answer only closes it."""
    return opened_style(prompt) is not None


def opened_style(prompt: str) -> Style | None:
    """Returns the style of the thinking block that a prompt opens."""
    return next((style for style in STYLES if prompt.rstrip().endswith(style.open.strip())), None)


def skipped_style(prompt: str) -> Style | None:
    """Returns the style of the closed thinking block that a prompt ends with."""
    return next((s for s in STYLES if prompt.rstrip().endswith((s.close, s.empty))), None)


def split_thinking(answer: str, opened: bool) -> tuple[str | None, str]:
    """Returns the thoughts, if there is a block, and the answer proper. An unclosed block has no
    answer."""
    style = opening_style(answer)
    if not opened and style is None:
        return None, answer
    close = _find_close(answer, style)
    thoughts, rest = (answer[: close.start()], answer[close.end() :]) if close else (answer, "")
    thoughts = _CHANNEL.sub("\n", thoughts).strip()
    if style:
        thoughts = thoughts.removeprefix(_STARTS[style])
    return thoughts.strip(), rest.lstrip()


def with_opening(answer: str, opened: bool) -> str:
    """Returns an answer as a message of the history: with the marker that its prompt had
    supplied."""
    if not opened or opening_style(answer):
        return answer
    style = next((style for style, end in _ENDS.items() if end.search(answer)), THINK)
    return style.open + style.padding + answer


def _find_close(text: str, style: Style | None) -> re.Match[str] | None:
    """Finds the end of a block. A block that the prompt opened is of unknown style, so the first
    marker of any closes it."""
    ends = [_ENDS[style]] if style else _ENDS.values()
    matches = [match for end in ends if (match := end.search(text))]
    return min(matches, key=lambda match: match.start(), default=None)
