"""Makes and manages many branches at once: the tree, samples, lookahead and beams."""

from msgspec import structs

from lmtui.decoding.jobs import Generate, SearchBeams, TeacherForceMany
from lmtui.render import bars
from lmtui.sessions.records import ROOT, NameRecord, TokenNode
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.write.document import NO_TEXT, BeamSearch, VersusSide, WriteSetup, WriteState
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_SAMPLE_TOKENS = 32
_LOOKAHEAD_BEAMS = 8


class Branches:
    """The actions that add, compare and delete branches of the session."""

    def __init__(
        self, context: AppContext, document: WriteState, setup: WriteSetup, writer: Writer
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup, self._writer = document, setup, writer

    async def tree(self) -> None:
        from lmtui.ui.write.tree_dialog import BranchAction, TreeDialog

        document, session = self._document, self._document.session
        self._writer.stop()
        node = ROOT
        while True:
            node, action = await self._app.open(TreeDialog(session, document.folded, node))
            if action is BranchAction.UNDO:
                node = session.undelete() or ROOT
                if node != ROOT and session.head == ROOT:
                    session.move_to(session.tip(node))
            elif node == ROOT:
                return
            elif action is BranchAction.DELETE:
                session.delete(node)
                document.search = BeamSearch()  # its beams may have grown from there
            elif action is BranchAction.NAME:
                name = await self._app.ask("Name the branch", session.names.get(node, ""))
                session.record(NameRecord(node, name))
            elif action is BranchAction.COMPARE:
                self._compare(node)
                return
            else:
                session.move_to(session.tip(node))
                self._app.focus_pane("field")
                return

    async def samples(self) -> None:
        writer, session, root = self._writer, self._document.session, self._root()
        count = await self._context.ask_number("How many continuations?", 4, 64)

        async def work() -> None:
            session.move_to(root)
            info, requests = await writer.prepare_branch(), []
            request = writer.request_at(session.head)
            for _ in range(count):
                self._setup.next_seed()
                settings = self._setup.effective.replace(beams=1)
                requests.append(structs.replace(request, settings=settings))
            events = self._engine.run(Generate(requests, _SAMPLE_TOKENS))
            await writer.add_branches(info, events, requests)
            self._offer_tree()

        writer.begin(work)

    async def lookahead(self) -> None:
        """Adds the likeliest continuations, found by beam search, as branches."""
        writer, session, root = self._writer, self._document.session, self._root()
        depth = await self._context.ask_number("How many tokens of lookahead?", 4, 64)

        async def work() -> None:
            session.move_to(root)
            info = await writer.prepare_branch()
            request = writer.request_at(session.head)
            settings = request.settings.replace(
                beams=_LOOKAHEAD_BEAMS, length_penalty=0.0, max_tokens=request.spent + depth
            )
            search = SearchBeams(structs.replace(request, settings=settings))
            steps = [step async for step in self._engine.run(search)]
            if steps:
                best_last = [beam.ids for beam in reversed(steps[-1].beams)]
                events = self._engine.run(TeacherForceMany(request, "beam", best_last))
                await writer.add_branches(info, events, [request] * len(best_last))
            self._offer_tree()

        writer.begin(work)

    async def choose_beam(self) -> None:
        writer, search = self._writer, self._document.search
        if not search.beams:
            key = self._app.key_of("settings")
            raise LmtuiError(f"No beam search has run. Set beams above 1 in Settings ({key}).")
        lines = bars.beams(search.beams, 68)
        choices = [Choice(line, beam) for line, beam in zip(lines, search.beams, strict=True)]
        beam, _ = await self._app.pick(Menu("Beams", choices, typing=False))

        async def work() -> None:
            await writer.require_author()
            self._document.session.move_to(search.root)
            await writer.teacher_force(beam.ids, origin="beam")

        writer.begin(work)

    def _compare(self, node: int) -> None:
        """Shows a branch beside the current one. Each side's cursor starts where the two part."""
        session = self._document.session
        sides = (
            VersusSide("the current branch", session.head),
            VersusSide("the other", session.tip(node)),
        )
        paths = [[each.id for each in session.lineage(side.tip)][::-1] for side in sides]
        common = sum(a == b for a, b in zip(*paths, strict=False))
        if common == len(paths[1]) or not paths[0]:
            raise LmtuiError("That is the current branch. Pick another to set beside it.")
        for side, path in zip(sides, paths, strict=True):
            tokens = (each for each in path[common:] if isinstance(session.nodes[each], TokenNode))
            side.cursor = next(tokens, path[-1])
            names = [session.names[each] for each in path[common:] if session.names.get(each)]
            side.title = names[-1] if names else side.title
        self._document.pair = sides

    def _offer_tree(self) -> None:
        """Opens the tree, unless the user has moved on: it would take their typing for commands."""
        if self._app.has_focus_in(Tab.WRITE, "text", "candidates"):
            self._app.act(self.tree)
        else:
            self._context.say("The new branches are in the tree: /tree shows it.")

    def _root(self) -> int:
        """Returns the node that new branches grow from.

        They take the place of the cursor's token, or of one that ended the answer.
        """
        session, cursor = self._document.session, self._document.cursor
        if session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        root = cursor.parent if cursor else session.head
        if not cursor and session.finish_at(root) not in (None, "max_tokens"):
            root = session.nodes[root].parent
        self._writer.check_open(root)
        return root
