"""The session's branches, as a tree that folds."""

import math
from collections.abc import Sequence
from enum import StrEnum

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.widgets import Tree
from textual.widgets.tree import TreeNode

from lmtui.render.lines import Line, fit, length
from lmtui.sessions.branch import Stretch, join, outline
from lmtui.sessions.records import ROOT, Node, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.figures import percent
from lmtui.ui.dialogs import Dialog
from lmtui.ui.widgets.pane import app_of, style_of

_INDENT, _ICON = 3, 2
_DEEPEST = 100
"""Textual lays a tree out by recursion, so forks below this are listed at one depth."""
_EXCERPT_NODES = 48


class BranchAction(StrEnum):
    """What is to be done with a branch. Each one's value is its key."""

    OPEN = "enter"
    COMPARE = "c"
    NAME = "n"
    DELETE = "d"
    UNDO = "u"


class BranchTree(Tree[int]):
    """A tree of branches. Each node's data is the first session node that it stands for."""

    DEFAULT_CSS = """
    BranchTree { height: auto; background: $background; scrollbar-size: 0 1; }
    BranchTree:focus { background-tint: transparent; }
    BranchTree:focus > .tree--cursor { background: $primary 25%; color: $foreground; }
    BranchTree:ansi:focus > .tree--cursor { text-style: bold reverse; }
    BranchTree > .tree--guides, BranchTree:focus > .tree--guides { color: $text-muted; }
    """
    ICON_NODE, ICON_NODE_EXPANDED = "▸ ", "▾ "
    BINDINGS = [("left", "fold"), ("right", "unfold")]

    def action_fold(self) -> None:
        if (node := self.cursor_node) and node.children and node.is_expanded:
            node.collapse()
        elif node and node.parent is not self.root:
            self.action_cursor_parent()

    def action_unfold(self) -> None:
        if self.cursor_node:
            self.cursor_node.expand()


class TreeDialog(Dialog):
    """Asks for a node and a `BranchAction`. It keeps `folded` up to date."""

    def __init__(self, session: Session, folded: set[int], start: int) -> None:
        super().__init__()
        self._session, self._folded, self._start = session, folded, start
        self._current = {node.id for node in session.lineage(session.head)}
        self._tree = BranchTree("", id="tree")
        self._tree.show_root, self._tree.auto_expand = False, False
        self._tree.guide_depth = _INDENT

    def compose(self) -> ComposeResult:
        keys = "enter open  ←→ fold  c compare  n name  d delete  u undo  esc close"
        with self.frame(
            "Branches (● current): first token's probability, text, and log p so far",
            keys,
            "picker",
        ):
            yield self._tree

    def on_mount(self) -> None:
        tree, above = self._tree, [self._tree.root]
        start: TreeNode[int] | None = None
        for stretch in outline(self._session):
            first, depth = stretch.nodes[0].id, min(stretch.depth, _DEEPEST)
            node = above[depth].add(
                self._label(stretch, self.room - _INDENT * depth),
                first,
                expand=first not in self._folded,
                allow_expand=not stretch.is_leaf,
            )
            above[depth + 1 :] = [node]
            is_in_view = all(each.is_expanded for each in above[1:-1])
            is_found = start is not None and start.data == self._start
            if is_in_view and not is_found and (first == self._start or first in self._current):
                start = node
        if not tree.root.children:
            tree.root.add_leaf("No branch yet. Send a message.", ROOT)
        tree.root.expand()
        self.draw()
        tree.get_node_at_line(0)  # which has it number its lines
        tree.cursor_line = start.line if start else 0
        self.call_after_refresh(tree.scroll_to_line, tree.cursor_line, animate=False)

    def draw(self) -> None:
        self.fit_to(self.room)
        self._tree.styles.max_height = max(self.app.size.height - 4, 3)

    def on_key(self, event: events.Key) -> None:
        if event.key in tuple(BranchAction) and (node := self._tree.cursor_node):
            event.stop()
            self.action_leave((node.data, BranchAction(event.key)))

    def on_tree_node_selected(self, event: Tree.NodeSelected[int]) -> None:
        self.action_leave((event.node.data, BranchAction.OPEN))

    def on_tree_node_collapsed(self, event: Tree.NodeCollapsed[int]) -> None:
        self._folded.add(event.node.data or ROOT)

    def on_tree_node_expanded(self, event: Tree.NodeExpanded[int]) -> None:
        self._folded.discard(event.node.data or ROOT)

    def _label(self, stretch: Stretch, width: int) -> Text:
        """Returns a branch's row, led by the model's probability of its first token."""
        first, line = stretch.nodes[0], Line()
        if first.id in self._current:
            line.append(("● ", "accent"))
        if isinstance(first, TokenNode) and first.logprob is not None:
            line.append((f"{percent(math.exp(first.logprob))} ", "bar"))
        if name := self._session.names.get(first.id):
            line.append((f"{fit(name, 24).rstrip()}: ", "title"))
        total = f" {stretch.total:7.1f}" if stretch.total else ""
        room = width - length(line) - len(total) - (0 if stretch.is_leaf else _ICON)
        excerpt = _excerpt(stretch.nodes[:_EXCERPT_NODES]).lstrip() or "(the answer ends)"
        line += [(fit(excerpt, max(room, 12)), ""), (total, "dim")]
        theme = app_of(self).colours
        return Text.assemble(*((text, style_of(role, theme)) for text, role in line))


def _excerpt(nodes: Sequence[Node]) -> str:
    cuts = [
        at
        for at, node in enumerate(nodes)
        if isinstance(node, Turn) and (node.chat or node.role == "user")
    ]
    parts = (join(nodes[a:b]) for a, b in zip([0, *cuts], [*cuts, len(nodes)], strict=True))
    return " → ".join(filter(None, parts))
