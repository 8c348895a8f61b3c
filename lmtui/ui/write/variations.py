"""A change to how an answer comes about, as /what-if and /versus parse it or ask for it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from lmtui.backends.intervention import AblatedHead, Intervention, Steering, heads_named
from lmtui.comparison.replay import Change
from lmtui.data.fields import as_text
from lmtui.decoding import notation
from lmtui.decoding.presets import SAMPLING, apply_preset, presets
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.models.options import QUANTS, ModelOptions
from lmtui.render.lines import fit
from lmtui.sessions.branch import Branch, Passage
from lmtui.sessions.conversations import NewMessage
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import with_shots
from lmtui.text.figures import count
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.models import pick_model
from lmtui.ui.write.controls import ask_setting
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.steering import SteeringControls
from lmtui.util.errors import LmtuiError, did_you_mean, shortened
from lmtui.util.files import user_path

_NONE = ("none", "off")
_BACKENDS = {"torch": "torch", "pytorch": "torch", "llama": "llama", "llama.cpp": "llama"}
_ROLES = {"system": "system", "user": "question", "assistant": "answer", "tool": "result"}


class Edit(NamedTuple):
    """Another text for a message."""

    turn: int | None
    """None for the last message, which may be still to send."""
    text: str


@dataclass(frozen=True, kw_only=True)
class Variation:
    """What is to be different. All that it leaves out stays as the answer had it."""

    about: str = ""
    """What differs in the prompt or the model, in a few words."""
    system: str | None = None
    edit: Edit | None = None
    template: Task | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    steering: tuple[Steering, ...] | None = None
    ablated: tuple[AblatedHead, ...] | None = None
    adapter: bool | None = None
    model: ModelOptions | None = None

    @property
    def changes_prompt(self) -> bool:
        return any(each is not None for each in (self.system, self.edit, self.template))

    @property
    def change(self) -> Change:
        """The same as a replay takes it, but for the prompt."""
        return Change(
            settings=self.settings,
            steering=self.steering,
            ablated=self.ablated,
            adapter=self.adapter,
            model=self.model,
        )

    @property
    def title(self) -> str:
        parts = [self.about]
        parts += [f"{label(n)} {notation.show(n, value)}" for n, value in self.settings.items()]
        if self.steering is not None:
            parts.append(Intervention(steering=self.steering).summary or "no steering")
        if self.ablated is not None:
            parts.append(Intervention(ablated=self.ablated).summary or "all heads on")
        return " · ".join(filter(None, parts)) or "no change"


class _Origin(NamedTuple):
    """What a change starts from: the last answer, or the one that a typed message would get."""

    settings: Settings
    intervention: Intervention
    system: str
    question: str
    messages: list[Passage]
    """Those that the model sees, without a message that is still to send."""


_Way = Callable[[_Origin, str], Awaitable[Variation]]
"""Makes one kind of change from the text after its word. Without a text, it asks."""


class Variations:
    """Parses a change, or lets the user pick one."""

    def __init__(
        self,
        context: AppContext,
        document: WriteState,
        setup: WriteSetup,
        steering: SteeringControls,
    ) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._document, self._setup, self._steering = document, setup, steering
        self._ways: dict[str, tuple[str, _Way]] = {
            "system": ("The system prompt", self._system),
            "question": ("The question", self._question),
            "message": ("Any message: an earlier turn, or a tool's result", self._message),
            "result": ("The last tool result", self._result),
            "shot": ("A shot of the few-shot template", self._shot),
            "shots": ("The number of shots", self._shots),
            "setting": ("Another value of one setting", self._setting),
            "preset": ("A preset", self._preset),
            "steer": ("A steering vector, or its strength", self._steer),
            "ablate": ("Heads to switch off", self._ablate),
            "quant": ("The quantization", self._quant),
            "backend": ("The other of PyTorch and llama.cpp", self._backend),
            "adapter": ("An adapter, or none", self._adapter),
            "model": ("Another model", self._model),
        }

    def names(self) -> list[str]:
        """Returns the arguments of /what-if and /versus, for completion."""
        words = [*self._ways, *(name.replace("_", "-") for name in PARAMETERS)]
        return [*(f"{word} " for word in words), *presets(), *QUANTS]

    async def read(self, title: str, text: str, typed: str | None = None) -> Variation:
        """Parses `text`, or without one offers every kind of change under `title`.

        `typed` is a message that is still to send. Without one, the last answer is to change.
        """
        origin, text = self._origin(typed), text.strip()
        if not text:
            return await self._pick(title, origin)
        word, *rest = text.split(maxsplit=1)
        value = "".join(rest)
        if way := self._ways.get(word.lower()):
            return await way[1](origin, value)
        if word.lower().replace("-", "_") in PARAMETERS:
            return await self._setting(origin, text)
        if text in presets():
            return await self._preset(origin, text)
        if text.upper() in QUANTS:
            return await self._quant(origin, text)
        if text.lower() in _BACKENDS:
            return await self._backend(origin, text)
        if value and not user_path(text).exists():
            words = [name.strip() for name in self.names()]
            raise LmtuiError(
                f"'{shortened(word)}' is nothing to change. {did_you_mean(word, words)}"
            )
        return await self._model(origin, text)

    def _origin(self, typed: str | None) -> _Origin:
        setup, branch = self._setup, self._document.branch
        session, answer, applied = branch.session, branch.answer, self._context.applied.intervention
        if typed is not None or answer is None:
            seen = branch.conversation()[branch.question.dropped :] if branch.passages else []
            return _Origin(setup.chosen, applied, setup.asking.system, typed or "", seen)
        settings, asked, before = setup.chosen, branch.question, Branch(session, answer.turn.parent)
        if answer.tokens:
            settings = session.settings[answer.tokens[-1].settings or 0]
            applied = session.intervention_of(answer.tokens[-1])
        seen = [
            each
            for at, each in enumerate(before.conversation() or before.passages[-1:])
            if at >= asked.dropped or each.turn.role == "system"
        ]
        return _Origin(settings, applied, asked.system, asked.text, seen)

    async def _pick(self, title: str, origin: _Origin) -> Variation:
        has_shots = self._setup.asking.template is not None
        applies = {
            "message": len(origin.messages) > 1,
            "result": any(each.turn.role == "tool" for each in origin.messages),
            "shot": has_shots,
            "shots": has_shots,
        }
        choices = [
            Choice([(fit(word, 10), "accent"), (about, "")], way)
            for word, (about, way) in self._ways.items()
            if applies.get(word, True)
        ]
        way: _Way = (await self._app.pick(Menu(title, choices)))[0]
        return await way(origin, "")

    async def _system(self, origin: _Origin, text: str) -> Variation:
        own = next((each.turn for each in origin.messages[:1] if each.turn.role == "system"), None)
        if not text:
            now = origin.system or (own.text if own else "")
            text = await self._app.ask("Another system prompt", now, "Leave it empty for none.")
        text = "" if text.strip() in ("", *_NONE) else text
        about = f"system {_quoted(text)}" if text else "no system prompt"
        if own and not (origin.system and text):
            return Variation(about=about, system="", edit=Edit(own.id, text))
        return Variation(about=about, system=text)

    async def _question(self, origin: _Origin, text: str) -> Variation:
        last = origin.messages[-1].turn if origin.messages else None
        if last and last.role == "tool" and last.text == origin.question:
            return await self._last_of("user", origin, text)
        text = text or await self._ask_text("Another question", origin.question)
        return Variation(about=_edited("question", origin.question, text), edit=Edit(None, text))

    async def _result(self, origin: _Origin, text: str) -> Variation:
        return await self._last_of("tool", origin, text)

    async def _last_of(self, role: str, origin: _Origin, text: str) -> Variation:
        if not (found := [each for each in origin.messages if each.turn.role == role]):
            raise LmtuiError(f"This conversation has no message from a {role}.")
        return await self._edit(found[-1], text)

    async def _message(self, origin: _Origin, text: str) -> Variation:
        if not origin.messages:
            raise LmtuiError("There is no earlier message to change.")
        session = self._document.session
        listed = {
            f"{number} {each.turn.role}: {_excerpt(NewMessage.again(session, each).text, 60)}": each
            for number, each in enumerate(origin.messages, 1)
        }
        passage = await self._context.choose("Change a message", listed, len(listed) - 1)
        return await self._edit(passage, text)

    async def _edit(self, passage: Passage, text: str) -> Variation:
        name, old = (
            _ROLES[passage.turn.role],
            NewMessage.again(self._document.session, passage).text,
        )
        text = text or await self._ask_text(f"Another {name}", old)
        return Variation(about=_edited(name, old, text), edit=Edit(passage.turn.id, text))

    async def _ask_text(self, title: str, now: str) -> str:
        def check(text: str) -> str:
            if not text.strip():
                raise LmtuiError("A message cannot be empty.")
            return text

        return await self._context.ask_until_valid(
            title, check, now, "Change a word, or all of it."
        )

    async def _shot(self, origin: _Origin, text: str) -> Variation:
        task = self._task()
        if text and text not in map(str, range(1, len(task.examples) + 1)):
            raise LmtuiError(f"Give a shot's number. The template has {len(task.examples)}.")
        listed = {
            f"{at + 1} {name}: {_excerpt(as_text(value), 60)}": (at, name)
            for at, row in enumerate(task.examples)
            for name, value in row.items()
            if text in ("", str(at + 1))
        }
        if not listed:
            raise LmtuiError("The template has no shots.")
        at, name = await self._context.choose("Change a shot", listed)
        old = as_text(task.examples[at][name])

        def changed(value: str) -> Variation:
            rows = [
                *task.examples[:at],
                {**task.examples[at], name: value},
                *task.examples[at + 1 :],
            ]
            template = structs.replace(task, examples=rows).with_checked_examples()
            return Variation(about=_edited(f"shot {at + 1}", old, value), template=template)

        return await self._context.ask_until_valid(f"Shot {at + 1}: {name}", changed, old)

    async def _shots(self, origin: _Origin, text: str) -> Variation:
        task = self._task()

        def changed(number: str) -> Variation:
            if not (number := number.strip()).isdecimal() or len(number) > 6:
                raise LmtuiError(f"Give a number of shots, not '{shortened(number)}'.")
            template = with_shots(task, int(number))
            return Variation(about=count(len(template.examples), "shot"), template=template)

        return await self._given(text, changed, "Shots", str(len(task.examples)))

    def _task(self) -> Task:
        if (task := self._setup.asking.template) is None:
            key = self._app.key_of("template")
            raise LmtuiError(f"No few-shot template is in use. {key} chooses one.")
        return task

    async def _setting(self, origin: _Origin, text: str) -> Variation:
        word, _, value = text.partition(" ")
        name = word.lower().replace("-", "_")
        if not name:
            name = await self._context.choose("Setting", {label(n): n for n in PARAMETERS})
        elif name not in PARAMETERS:
            raise LmtuiError(
                f"There is no setting '{shortened(word)}'. {did_you_mean(name, PARAMETERS)}"
            )
        if value:
            settings = origin.settings.replace(**{name: notation.parse(name, value.strip())})
        else:
            settings = await ask_setting(self._context, origin.settings, name)
        return Variation(settings={name: getattr(settings, name)})

    async def _preset(self, origin: _Origin, text: str) -> Variation:
        name = text or await self._context.choose("Preset", {each: each for each in presets()})
        old, new = origin.settings, apply_preset(origin.settings, name)
        differing = [each for each in SAMPLING if getattr(old, each) != getattr(new, each)]
        return Variation(settings={each: getattr(new, each) for each in differing})

    async def _steer(self, origin: _Origin, text: str) -> Variation:
        if text in _NONE:
            return Variation(steering=())
        now = origin.intervention.steering
        vector = await self._steering.vector_for(text, now)
        others = [e for e in now if (e.digest, e.layers) != (vector.digest, vector.layers)]
        return Variation(steering=Intervention().with_steering([*others, vector]).steering)

    async def _ablate(self, origin: _Origin, text: str) -> Variation:
        def changed(names: str) -> Variation:
            heads = origin.intervention.ablated
            return Variation(ablated=() if names.strip() in _NONE else heads_named(names, heads))

        now = " ".join(each.name for each in origin.intervention.ablated)
        return await self._given(text, changed, "Heads to switch off, as LAYER.HEAD", now)

    async def _quant(self, origin: _Origin, text: str) -> Variation:
        now = self._engine.options
        if now.is_gguf:
            raise LmtuiError("A GGUF has its own quantization. Name another file as the model.")
        quant = text or await self._context.choose("Quantization", {q: q for q in QUANTS})
        return self.on_model(now.on("llama", quant.upper()))

    async def _backend(self, origin: _Origin, text: str) -> Variation:
        if not text:
            return self.on_model(self._engine.other_backend())
        if text.lower() not in _BACKENDS:
            raise LmtuiError(f"Give torch or llama as the backend, not '{shortened(text)}'.")
        return self.on_model(self._engine.options.on(_BACKENDS[text.lower()]))

    async def _adapter(self, origin: _Origin, text: str) -> Variation:
        def changed(name: str) -> Variation:
            if (name := name.strip()) not in ("", *_NONE):
                return self.on_model(structs.replace(self._engine.options, adapter=name))
            if self._engine.info and not self._engine.info.adapter_revision:
                raise LmtuiError("The model has no adapter to take off. Name a folder or a Hub id.")
            return Variation(about="no adapter", adapter=False)

        return await self._given(text, changed, "Adapter: a folder, a Hub id, or none", "")

    async def _model(self, origin: _Origin, text: str) -> Variation:
        now = self._engine.options
        options = (
            now.with_model(text)
            if text
            else await pick_model(self._context, now, "The other model")
        )
        return self.on_model(options.on("llama") if options.is_gguf else options)

    def on_model(self, options: ModelOptions) -> Variation:
        """Returns the change to another model, adapter, backend or quantization."""
        now = self._engine.options
        options.check_backend()
        parts = [
            Path(options.model).name if options.model != now.model else "",
            f"adapter {Path(options.adapter).name}"
            if options.adapter not in (None, now.adapter)
            else "",
            options.capabilities.title if options.backend != now.backend else "",
            options.quant if options.capabilities.quantizes and options.quant != now.quant else "",
        ]
        return Variation(about=" ".join(filter(None, parts)), model=options)

    async def _given(
        self, text: str, parse: Callable[[str], Variation], title: str, now: str
    ) -> Variation:
        return parse(text) if text else await self._context.ask_until_valid(title, parse, now)


def _edited(name: str, old: str, new: str) -> str:
    """Names an edit by the words that differ."""
    before, after = old.split(), new.split()
    for end in (0, -1):
        while before and after and before[end] == after[end]:
            del before[end], after[end]
    if not (before or after):
        return f"the same {name}" if old == new else f"{name} with other spacing"
    gone, come = (_quoted(" ".join(words)) for words in (before, after))
    if before and after:
        return f"{name} {gone} → {come}"
    return f"{name} with {come}" if after else f"{name} without {gone}"


def _quoted(text: str) -> str:
    return f"“{_excerpt(text, 24)}”"


def _excerpt(text: str, width: int) -> str:
    return fit(" ".join(text[: 4 * width].split()), width).rstrip()
