"""Many branches at once: the tree, samples, lookahead and beams."""

from functools import partial

from msgspec import structs

from lmtui.errors import LmtuiError
from lmtui.host import jobs
from lmtui.sessions.branch import Branch, Stretch, join, outline
from lmtui.sessions.records import Name, Node, Turn
from lmtui.ui.actions import Tab
from lmtui.ui.shared import Choice, Menu
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.writer import Writer
from lmtui.views import bars
from lmtui.views.lines import Line, Span, beside, flat, wrap

_SAMPLE_TOKENS = 32
_LOOKAHEAD_BEAMS = 8
_TREE_KEYS = {"c": "compare", "n": "name", "d": "delete", "u": "undo"}


class Branches:
    def __init__(self, writer: Writer, explorer: Explorer) -> None:
        self._writer, self._explorer, self._front = writer, explorer, writer.front

    async def tree(self) -> None:
        writer, session = self._writer, self._writer.session
        writer.stop()
        node = None
        while True:
            on_screen, stretches = writer.transcript.places, list(outline(session))
            choices = [Choice(self._line(each), each.nodes[0].id) for each in stretches]
            start = max(
                (at for at, each in enumerate(choices) if each.value in on_screen), default=0
            )
            start = next((at for at, each in enumerate(choices) if each.value == node), start)
            choices = choices or [Choice([("No branch yet. Send a message.", "dim")], None)]
            node, key = await self._front.pick(
                Menu("Branches and their log p", choices, start, _TREE_KEYS, typing=False)
            )
            if key == "u":
                if (node := session.undelete()) and not on_screen:
                    session.move_to(session.tip(node))
            elif node is None:
                return
            elif key == "enter":
                session.move_to(session.tip(node))
                return
            elif key == "d":
                session.delete(node)
                writer.beams = []  # they may have grown from there
            elif key == "n":
                name = await self._front.ask("Name the branch", session.names.get(node, ""))
                session.record(Name(node, name))
            else:
                self._front.show(
                    "On the screen, and the one you picked",
                    partial(self._pair, session.head, session.tip(node)),
                )
                return

    async def samples(self) -> None:
        writer, root = self._writer, self._root()
        count = await writer.shared.ask_number("How many continuations?", 4, 64)

        async def work() -> None:
            writer.session.move_to(root)
            info, requests = await writer.adopt(), []
            request = writer.request_at(writer.session.head)
            for _ in range(count):
                writer.next_seed()
                settings = writer.effective.replace(beams=1)
                requests.append(structs.replace(request, settings=settings))
            events = writer.engine.run(jobs.Generate(requests, _SAMPLE_TOKENS))
            await writer.add_branches(info, events, [each.settings for each in requests])
            self._offer_tree()

        writer.begin(work)

    async def futures(self) -> None:
        """Lookahead: a beam search finds the likeliest continuations, and each becomes a branch."""
        writer, root = self._writer, self._root()
        depth = await writer.shared.ask_number("How many tokens of lookahead?", 4, 64)

        async def work() -> None:
            writer.session.move_to(root)
            info = await writer.adopt()
            request = writer.request_at(writer.session.head)
            settings = request.settings.replace(
                beams=_LOOKAHEAD_BEAMS, length_penalty=0.0, max_tokens=request.spent + depth
            )
            search = jobs.SearchBeams(structs.replace(request, settings=settings))
            steps = [step async for step in writer.engine.run(search)]
            if steps:
                best_last = [beam.ids for beam in reversed(steps[-1].beams)]
                events = writer.engine.run(jobs.TeacherForceMany(request, "beam", best_last))
                await writer.add_branches(info, events, [request.settings for _ in best_last])
            self._offer_tree()

        writer.begin(work)

    async def choose_beam(self) -> None:
        writer = self._writer
        if not (beams := writer.beams):
            key = self._front.key_of("settings")
            raise LmtuiError(f"No beam search has run. Set beams above 1 in Decoding ({key}).")
        choices = [
            Choice(line, beam) for line, beam in zip(bars.beams(beams, 68), beams, strict=True)
        ]
        beam, _ = await self._front.pick(Menu("Beams", choices, typing=False))

        async def work() -> None:
            await writer.own_model()
            writer.session.move_to(writer.beam_root)
            await writer.teacher_force(beam.ids, origin="beam")

        writer.begin(work)

    def _offer_tree(self) -> None:
        """If the user has moved on, the tree would take their typing for its commands."""
        if self._front.has_focus_in(Tab.WRITE, "text", "candidates"):
            self._front.act(self.tree)
        else:
            self._writer.shared.say("The new branches are in the tree.")

    def _root(self) -> int:
        """New branches take the place of the cursor's token, or of one that ended the answer."""
        writer, session = self._writer, self._writer.session
        self._explorer.passage()  # it refuses an empty session
        root = writer.cursor.parent if writer.cursor else session.head
        if not writer.cursor and session.finish_at(root) not in (None, "max_tokens"):
            root = session.nodes[root].parent
        writer.check_open(root)
        return root

    def _line(self, stretch: Stretch) -> Line:
        first, writer = stretch.nodes[0], self._writer
        guides = "".join("  " if last else "│ " for last in stretch.last_child[1:-1])
        if stretch.depth:
            guides += "└ " if stretch.last_child[-1] else "├ "
        name = writer.session.names.get(first.id)
        return [
            ("● " if first.id in writer.transcript.places else "  ", "accent"),
            (f"{stretch.total:7.1f} {guides}", "dim"),
            (f"{name}: " if name else "", "title"),
            (flat(_excerpt(stretch.nodes[:48])).lstrip() or "(end)", ""),
        ]

    def _pair(self, first: int, second: int, width: int) -> list[Line]:
        paths = [list(self._writer.session.lineage(end))[::-1] for end in (first, second)]
        shared = sum(a is b for a, b in zip(*paths, strict=False))
        columns = []
        for number, path in enumerate(paths):
            lead = _excerpt(path[max(shared - 24, 0) : shared])
            spans: list[Span] = [(lead, "dim"), (_excerpt(path[shared:]), f"series{number}")]
            answer = Branch(self._writer.session, path[-1].id).passages[-1].tokens if path else []
            logprob = sum(node.logprob or 0 for node in answer)
            columns.append(
                [[(f"last answer: log p {logprob:.1f}", "title")], *wrap(spans, width // 2 - 2)]
            )
        return beside(columns, width // 2)


def _excerpt(nodes: list[Node]) -> str:
    cuts = [
        at
        for at, node in enumerate(nodes)
        if isinstance(node, Turn) and (node.chat or node.role == "user")
    ]
    parts = (join(nodes[a:b]) for a, b in zip([0, *cuts], [*cuts, len(nodes)], strict=True))
    return " → ".join(filter(None, parts))
