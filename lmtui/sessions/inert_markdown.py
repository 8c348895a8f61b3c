"""Outside Markdown, written out again so that no viewer finds HTML, a link or an image in it."""

import re
from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from lmtui.text.marks import keeping_inner_marks

_LIVE = ("html_block", "html_inline", "link_open", "image")
_DRAWN_LANGUAGES = ("mermaid", "math", "geojson", "topojson", "stl", "plantuml")
"""Some viewers run these, and do not show them as code."""
_ADDRESS = re.compile(r"([^\s()<>\[\]\"']*(?:://|www\.|\w@\w)[^\s()<>\[\]\"']*)")
_SPECIAL = re.compile(r"[\\`*_~\[\]<>&|#${}]")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=.):])", re.MULTILINE)
_MARKS = {"em": "*", "strong": "**", "s": "~~"}
_ALIGNMENTS = {"text-align:right": "--:", "text-align:center": ":-:"}
_DEEPEST = 16
"""markdown-it drops what is nested much deeper."""
_LONGEST_WORD = 500

_VIEWER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_READER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
keeping_inner_marks(_READER).disable(["link", "image", "autolink", "reference", "entity"])


def inert(text: str) -> str:
    """Makes Markdown safe to view. Where rewriting cannot be shown to be safe and whole, the text
    is fenced as it is."""
    tokens = _READER.parse(text)
    flat = [*tokens, *(child for token in tokens for child in token.children or ())]
    if any(token.level > _DEEPEST for token in flat):
        return fenced(text)
    written = _blocks(SyntaxTreeNode(tokens).children)
    for token in _VIEWER.parse(written):
        if any(each.type in _LIVE for each in (token, *(token.children or ()))):
            return fenced(text)
    return written


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def escaped(text: str) -> str:
    """Escapes Markdown. An address goes in a code span, since viewers make links of bare ones."""
    return "".join(map(_escaped_word, re.split(r"(\s+)", text)))


def _escaped_word(word: str) -> str:
    if len(word) > _LONGEST_WORD:
        return _code(word)
    parts = enumerate(_ADDRESS.split(word))
    return "".join(_code(part) if at % 2 else _SPECIAL.sub(r"\\\g<0>", part) for at, part in parts)


def _blocks(nodes: Iterable[SyntaxTreeNode], gap: str = "\n\n") -> str:
    return gap.join(map(_block, nodes))


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "heading":
            return f"{'#' * int(node.tag[1])} {_inline(node)}".replace("  \n", " ")
        case "fence" | "code_block":
            language = re.split(r"[^\w+#-]", node.info.strip())[0]
            if language.lower() in _DRAWN_LANGUAGES:
                language = "text"
            return fenced(node.content.removesuffix("\n"), language)
        case "blockquote":
            return _indented(_blocks(node.children), "> ", "> ")
        case "bullet_list" | "ordered_list":
            return _list(node)
        case "table":
            return _table(node)
        case "hr":
            return "___"
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _inline(node))


def _list(node: SyntaxTreeNode) -> str:
    parts = (part for item in node.children for part in item.children)
    gap = "\n" if all(part.hidden for part in parts if part.type == "paragraph") else "\n\n"
    items = []
    for item in node.children:
        marker = f"{item.info}{item.markup} "
        items.append(_indented(_blocks(item.children, gap), marker, " " * len(marker)))
    return gap.join(items)


def _table(node: SyntaxTreeNode) -> str:
    rows = [row.children for part in node.children for row in part.children]
    cells = [[re.sub(r"(?<!\\)\|", r"\\|", _inline(cell)) for cell in row] for row in rows]
    cells.insert(1, [_ALIGNMENTS.get(str(cell.attrs.get("style")), "---") for cell in rows[0]])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _inline(node: SyntaxTreeNode) -> str:
    match node.type:
        case "text":
            return escaped(node.content)
        case "code_inline":
            return _code(node.content)
        case "softbreak" | "hardbreak":
            return "  \n"
    mark = _MARKS.get(node.type, "")
    return mark + "".join(map(_inline, node.children)) + mark


def _code(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _indented(text: str, first: str, rest: str) -> str:
    head, *lines = text.split("\n")
    return "\n".join([first + head, *(rest + line if line else rest.rstrip() for line in lines)])
