"""A session: a tree of tokens, which only ever grows, by one record at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Raw, structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Prediction, Reason, Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.sessions import records
from lmtui.sessions.records import (
    ROOT,
    Attachment,
    Node,
    Record,
    ReplyRecord,
    TokenNode,
    ToolSetup,
    Turn,
)
from lmtui.text.attachments import AttachedFile
from lmtui.text.prompt import Prompt
from lmtui.text.thinking import opens_thinking
from lmtui.text.tokenizer import common_prefix, spell_piece

_RECENT_SETTINGS = 64


class AskedMessage(Protocol):
    """What a session records of a `Question`, which belongs to a tier above it."""

    @property
    def text(self) -> str: ...
    @property
    def system(self) -> str: ...
    @property
    def template(self) -> Any: ...
    @property
    def thinking(self) -> bool | None: ...
    @property
    def date(self) -> str: ...


class Session:
    def __init__(self) -> None:
        self.title = ""
        self.head = ROOT
        """The last node of the branch on the screen."""
        self.nodes: dict[int, Node] = {}
        self.models: list[ModelInfo] = []
        self.settings: list[Settings] = []
        self.interventions: list[Intervention] = []
        """What was applied to the model beside each of `settings`."""
        self.setups = [ToolSetup()]
        self.replies: dict[int, ReplyRecord] = {}
        """By the last node of each."""
        self.names: dict[int, str] = {}
        self.deleted: list[int] = []
        """Oldest first."""
        self.on_record: Callable[[Record], None] = lambda record: None
        self._children: dict[int, list[int]] = {ROOT: []}

    def children(self, node: int) -> list[int]:
        return [child for child in self._children.get(node, ()) if child not in self.deleted]

    def lineage(self, node: int) -> Iterator[Node]:
        """Yields a node, its parent, and so on."""
        while node != ROOT:
            yield self.nodes[node]
            node = self.nodes[node].parent

    def tip(self, node: int) -> int:
        """Returns the end of the newest branch through a node."""
        while children := self.children(node):
            node = children[-1]
        return node

    def finish_at(self, node: int) -> Reason | None:
        """Returns why the answer ended at this node, if it did."""
        last = self.nodes.get(node)
        return last.finish if isinstance(last, TokenNode) else None

    def last_settings(self) -> Settings | None:
        """Returns the settings of the newest token that was written on the branch on the screen."""
        tokens = (node for node in self.lineage(self.head) if isinstance(node, TokenNode))
        return next((self.settings[t.settings] for t in tokens if t.settings is not None), None)

    def intervention_of(self, node: TokenNode) -> Intervention:
        """Returns what its probabilities were computed under. A prompt's are the plain model's."""
        return UNCHANGED if node.settings is None else self.interventions[node.settings]

    def can_redraw(self, node: TokenNode) -> bool:
        """Returns whether it was drawn, and its settings would draw it again from the same
        logits."""
        if node.origin != "drawn":
            return False
        return node.turn is not None or not self.settings[node.settings or 0].temperature

    def last_intervention(self) -> Intervention:
        """Returns the intervention of the newest token that was written on the branch on the
        screen."""
        tokens = (node for node in self.lineage(self.head) if isinstance(node, TokenNode))
        return next((self.intervention_of(t) for t in tokens if t.settings is not None), UNCHANGED)

    def apply(self, record: Record) -> None:
        """Raises LookupError for a record that refers to something that is not there."""
        match record:
            case records.ScoreRecord():
                node = self.nodes[record.id]
                self._check(record)
                if isinstance(node, TokenNode):
                    node.logprob, node.rank, node.bars = record.logprob, record.rank, record.bars
                    node.entropy_bits, node.model = record.entropy_bits, record.model
            case TokenNode() | Turn():
                self._check(record)
                is_orphan = record.parent == ROOT and isinstance(record, TokenNode)
                if record.id != len(self.nodes) + 1 or is_orphan:
                    raise LookupError(record.id)
                self.nodes[record.id], self.head = record, record.id
                self._children.setdefault(record.parent, []).append(record.id)
            case records.ModelUsed():
                self.models.append(record.model)
            case records.SettingsUsed():
                self.settings.append(record.settings)
                self.interventions.append(record.intervention)
            case records.SetupUsed():
                self.setups.append(record.setup)
            case ReplyRecord():
                self.replies[self.nodes[record.node].id] = record
            case records.HeadRecord():
                self.head = ROOT if record.node == ROOT else self.nodes[record.node].id
            case records.NameRecord():
                self.names[record.node] = record.name
            case records.Deletion():
                self.deleted = [node for node in self.deleted if node != record.node]
                if not record.undo:
                    self.deleted.append(self.nodes[record.node].id)
            case records.TitleRecord():
                self.title = record.title

    def record(self, record: Record) -> None:
        self.apply(record)
        self.on_record(record)

    def move_to(self, node: int) -> None:
        if node != self.head:
            self.record(records.HeadRecord(node))

    def add_question(
        self,
        parent: int,
        before: list[int],
        question: AskedMessage,
        prompt: Prompt,
        model: ModelInfo,
        left_out: tuple[int, ...] = (),
        dropped: int = 0,
        files: Sequence[AttachedFile] = (),
        rendered: bool = False,
    ) -> None:
        """Adds a message and the start of its answer. `before` are the ids up to `parent`.

        The question's text is as it was typed. The prompt holds `files` too.
        """
        if not self.title:
            self.record(records.TitleRecord(title_of(question.text, files)))
        start, end = prompt.span
        task = question.template
        self.add_message(
            parent,
            prompt,
            common_prefix(before, prompt.ids[:start]),
            prompt.span,
            model,
            files,
            role="user",
            text=question.text,
            message=prompt.message,
            rendered=rendered,
            system=question.system,
            template=task.name if task else "",
            shots=len(task.examples) if task else 0,
            thinking_switch=question.thinking,
            left_out=left_out,
            dropped=dropped,
            date=question.date if prompt.chat else "",
        )
        thinking = opens_thinking(prompt.text)
        self.add_answer(
            self.head,
            model,
            prompt.chat,
            end,
            prompt.ids[end:],
            stop=prompt.stop,
            thinking=thinking,
        )

    def add_message(
        self,
        parent: int,
        prompt: Prompt,
        keep: int,
        span: tuple[int, int],
        model: ModelInfo,
        files: Sequence[AttachedFile],
        **fields: Any,
    ) -> None:
        """Adds a turn whose tokens are a span of a prompt. The first `keep` ids are stored."""
        (start, end), used = span, self._model(model)
        setup = (
            ToolSetup(tools=prompt.tools, call_format=prompt.call_format)
            if prompt.tools
            else ToolSetup()
        )
        if setup not in self.setups:
            self.record(records.SetupUsed(len(self.setups), setup))
        self._add(
            Turn,
            parent,
            chat=prompt.chat,
            model=used,
            setup=self.setups.index(setup),
            keep=keep,
            lead=prompt.ids[keep:start],
            attachments=_locate(files, prompt.pieces[start:end]),
            **fields,
        )
        for token, piece in zip(prompt.ids[start:end], prompt.pieces[start:end], strict=True):
            text, hex = spell_piece(piece)
            self._add(
                TokenNode, self.head, token=token, text=text, hex=hex, origin="prompt", model=used
            )

    def add_answer(
        self, parent: int, model: ModelInfo, chat: bool, keep: int, lead: list[int], **more: Any
    ) -> None:
        used = self._model(model)
        self._add(
            Turn, parent, role="assistant", chat=chat, model=used, keep=keep, lead=lead, **more
        )

    def add_token(
        self,
        token: Token,
        model: ModelInfo,
        settings: Settings,
        parent: int | None = None,
        intervention: Intervention = UNCHANGED,
    ) -> None:
        """Adds a token after `parent`, or else after the head. It becomes the head.

        One that was already written there in the same way is reused.
        """
        used, intervention = self._model(model), intervention.with_images(())  # turns hold those
        if parent is None:
            parent = self.head
        for child in self.children(parent):
            sibling = self.nodes[child]
            if (
                isinstance(sibling, TokenNode)
                and (sibling.token, sibling.model, sibling.origin) == (token.id, used, token.origin)
                and sibling.finish == token.finish
                and self.settings[sibling.settings or 0].replace(seed=settings.seed) == settings
                and self.intervention_of(sibling) == intervention
            ):
                self.move_to(child)
                return
        own = token.candidate
        self._add(
            TokenNode,
            parent,
            token=token.id,
            text=own.text,
            hex=own.hex,
            origin=token.origin,
            model=used,
            settings=self._settings(settings, intervention),
            turn=token.turn,
            finish=token.finish,
            trim=token.trim,
            mu=token.mu,
            **_scores(token),
        )

    def add_score(self, node: TokenNode, token: Token, model: ModelInfo) -> None:
        fields: dict[str, Any] = (
            structs.asdict(node) | _scores(token) | {"model": self._model(model)}
        )
        self.record(records.ScoreRecord(**fields))

    def delete(self, node: int) -> None:
        on_screen = any(each.id == node for each in self.lineage(self.head))
        self.record(records.Deletion(node))
        if on_screen:
            self.move_to(self.tip(self.nodes[node].parent))

    def undelete(self) -> int | None:
        if not self.deleted:
            return None
        self.record(records.Deletion(node := self.deleted[-1], undo=True))
        return node

    def _add(self, kind: type[Node], parent: int, **fields: Any) -> None:
        self.record(kind(id=len(self.nodes) + 1, parent=parent, **fields))

    def _model(self, model: ModelInfo) -> int:
        if model not in self.models:
            self.record(records.ModelUsed(len(self.models), model))
        return self.models.index(model)

    def _settings(self, settings: Settings, intervention: Intervention) -> int:
        """Samples that are written together take turns, each with its own seed."""
        for at in range(len(self.settings))[: -_RECENT_SETTINGS - 1 : -1]:
            if (self.settings[at], self.interventions[at]) == (settings, intervention):
                return at
        self.record(records.SettingsUsed(len(self.settings), settings, intervention))
        return len(self.settings) - 1

    def _check(self, node: Node) -> None:
        known = 0 <= node.parent < node.id and 0 <= node.model < len(self.models)
        if isinstance(node, TokenNode):
            known &= node.settings is None or 0 <= node.settings < len(self.settings)
            bytes.fromhex(node.hex)
        else:
            known &= 0 <= node.setup < len(self.setups)
        if not known:
            raise LookupError(node.id)


def title_of(text: str, files: Sequence[AttachedFile]) -> str:
    """Returns what a session is called after its first message."""
    return " ".join(text.split() or [file.name for file in files])[:80] or "(empty prompt)"


def _locate(files: Sequence[AttachedFile], pieces: list[bytes]) -> tuple[Attachment, ...]:
    """Finds the files in the prompt. A file that a tokenizer or a template has altered is not
    found, and gets an empty stretch."""
    shown, end = b"".join(pieces).decode(errors="backslashreplace"), 0
    attachments = []
    for file in files:
        block = file.block.strip()  # a chat template may trim the message
        if file.image or (start := shown.find(block, end)) < 0:
            start = end
        else:
            end = start + len(block)
        attachments.append(Attachment(file.name, start, end, file.text, file.image))
    return tuple(attachments)


def _scores(token: Token) -> dict[str, Any]:
    bars = Prediction(**{name: getattr(token, name) for name in Prediction.__struct_fields__})
    return {
        "logprob": token.logprob,
        "rank": token.rank,
        "entropy_bits": token.entropy_bits,
        "bars": Raw(msgspec.json.encode(bars)),
    }
