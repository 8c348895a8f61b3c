"""What shapes the next answer: the decoding settings, the template and the system prompt."""

import asyncio

from msgspec import structs

from lmtui.decoding import notation
from lmtui.decoding.events import Candidate
from lmtui.decoding.presets import apply_preset, preset_name, presets, save_preset
from lmtui.decoding.settings import ORDERS, PARAMETERS, Settings, label
from lmtui.errors import LmtuiError
from lmtui.fewshot.task_file import library, load_task, with_shots
from lmtui.host import jobs
from lmtui.prompts.building import Question
from lmtui.prompts.task import Task
from lmtui.sessions.branch import Branch
from lmtui.text.figures import count
from lmtui.text.visible import token_label
from lmtui.ui.shared import Activity, Choice, Menu
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.writer import Writer

ROWS = ("preset", *PARAMETERS)
_MOST_SHOTS = 16
_NEXT_THINKING = {
    None: (True, "on"),
    True: (False, "off"),
    False: (None, "as the model's template has it"),
}


class Controls:
    def __init__(self, writer: Writer, explorer: Explorer) -> None:
        self._writer, self._explorer, self._front = writer, explorer, writer.front
        self._presets = presets()
        self._pricing = Activity(writer.shared)
        self._priced: object = None
        self._cost: int | None = None

    @property
    def cost(self) -> int | None:
        """What the template adds to a prompt, in tokens, once the model has told."""
        asking, engine = self._writer.asking, self._writer.engine
        if asking.template and engine.state == "ready" and self._priced != (asking, engine.info):
            self._priced, self._cost = (asking, engine.info), None
            self._pricing.start(self._price)
        return self._cost

    @property
    def preset(self) -> str:
        return preset_name(self._writer.chosen, self._presets) or "custom"

    def is_off_limits(self, name: str) -> bool:
        if name == "preset" or self._writer.engine.options.capabilities.full_logits:
            return False
        return not PARAMETERS[name].on_server

    def settings(self) -> None:
        self._front.focus_pane("decoding")

    def higher(self, name: str, step: int = 1) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            self._apply(apply_preset(chosen, _cycled(list(self._presets), self.preset, step)))
        elif name == "order":
            self._apply(chosen.replace(order=_cycled(list(ORDERS), chosen.order, step)))
        elif PARAMETERS[name].step:
            self._apply(notation.nudge(chosen, name, step))
        else:
            key = self._front.key_of("edit_setting")
            self._writer.shared.say(f"Press {key} to type the {label(name)}.")

    def lower(self, name: str) -> None:
        self.higher(name, -1)

    async def edit_setting(self, name: str) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            preset = await self._writer.shared.choose("Preset", {p: p for p in self._presets})
            self._apply(apply_preset(chosen, preset))
            return
        text, hint = notation.spell(name, getattr(chosen, name)), PARAMETERS[name].help
        while True:
            text = await self._front.ask(label(name), text, hint)
            try:
                self._apply(self._writer.chosen.replace(**{name: notation.parse(name, text)}))
                return
            except LmtuiError as error:
                hint = str(error)

    def set_setting(self, name: str, text: str) -> None:
        chosen = self._allowed(name)
        if name == "preset":
            self._apply(apply_preset(chosen, text))
            self._writer.shared.say(f"The preset is {text}.")
            return
        value = notation.parse(name, text)
        self._apply(chosen.replace(**{name: value}))
        self._writer.shared.say(f"Set {label(name)} to {notation.show(name, value)}.")

    async def keep_preset(self) -> None:
        name = (await self._front.ask("Name the preset")).strip()
        if name in self._presets:
            await self._writer.shared.confirm(f"There is a preset '{name}'", "Replace it")
        save_preset(name, self._writer.chosen)
        self._presets = presets()

    def favour(self, candidate: Candidate | None, amount: float = 1.0) -> None:
        chosen, token = self._writer.chosen, _id(candidate)
        bias = chosen.bias | {token: chosen.bias.get(token, 0) + amount}
        self._apply(chosen.replace(bias={each: value for each, value in bias.items() if value}))
        self._writer.shared.say(f"The bias of token {token} is {bias[token]:+g}.")

    def disfavour(self, candidate: Candidate | None) -> None:
        self.favour(candidate, -1.0)

    def ban(self, candidate: Candidate | None) -> None:
        chosen = self._writer.chosen
        self._apply(chosen.replace(ban=sorted(set(chosen.ban) ^ {_id(candidate)})))

    async def template(self) -> None:
        choices = [Choice([("none", "")], None)]
        for name in library():
            try:
                about = (load_task(name).description, "dim")
            except LmtuiError:
                about = ("broken: pick it to see why", "bad")
            choices.append(Choice([(f"{name:<16} ", ""), about], name))
        start = 0 if self._writer.asking.template else 1
        name, _ = await self._front.pick(Menu("Few-shot template", choices, start))
        if name is None:
            self.use_template(None)
            return
        task = load_task(name)
        most = min(len(task.examples), _MOST_SHOTS) or (_MOST_SHOTS if task.train else 0)
        counts = dict.fromkeys([len(task.examples) or most, *range(most, -1, -1)])
        shots = await self._writer.shared.choose("Shots", {count(n, "shot"): n for n in counts})
        self.use_template(with_shots(task, shots))

    def use_template(self, task: Task | None) -> None:
        self._writer.asking = structs.replace(self._writer.asking, template=task)

    async def system_prompt(self) -> None:
        """One from an earlier run is offered again, but applies only once it is confirmed."""
        writer = self._writer
        kept = writer.shared.store.keep("system-prompt", str, "")
        hint = "It applies from the next message."
        if kept.value and not writer.asking.system:
            hint = "None is set. This is the one that you used last."
        text = await self._front.ask("System prompt", writer.asking.system or kept.value, hint)
        self.set_system_prompt(text)

    def set_system_prompt(self, text: str) -> None:
        writer = self._writer
        writer.asking = structs.replace(writer.asking, system=text)
        writer.shared.store.keep("system-prompt", str, "").set(text)

    async def toggle_chat(self) -> None:
        writer = self._writer
        if not (await writer.engine.ready()).has_chat_template:
            raise LmtuiError("This model has no chat template, so it only continues text.")
        chat = None if writer.asking.chat is False else False
        writer.asking = structs.replace(writer.asking, chat=chat)

    def toggle_thinking(self) -> None:
        writer = self._writer
        thinking, told = _NEXT_THINKING[writer.asking.thinking]
        writer.asking = structs.replace(writer.asking, thinking=thinking)
        again = self._front.key_of("run")
        writer.shared.say(f"Thinking is {told} for the next message. {again} asks the last again.")

    async def _price(self) -> None:
        asking, ask = self._writer.asking, self._writer.engine.ask
        assert asking.template is not None
        filled = "\n".join("x" for _ in asking.template.inputs)
        questions = (
            structs.replace(asking, text=filled),
            Question(text=filled, chat=asking.chat, system=asking.system, thinking=asking.thinking),
        )
        with_it, without = [len((await ask(jobs.Render(each))).ids) for each in questions]
        self._cost = with_it - without

    def _allowed(self, name: str) -> Settings:
        if self.is_off_limits(name) and name not in self._writer.chosen.changed():
            raise LmtuiError(f"A server runs its own sampler, so {label(name)} cannot be set here.")
        return self._writer.chosen

    def _apply(self, settings: Settings) -> None:
        writer = self._writer
        writer.chosen = settings
        if not writer.reissue() and writer.transcript.nodes and writer.engine.state == "ready":
            writer.aside.start(self._reconsider)

    async def _reconsider(self) -> None:
        """The bars under the new settings, then the first token that they would have changed."""
        writer, spot = self._writer, self._explorer.spot
        info, writer.changed_from = await writer.own_model(), None
        if writer.request_at(spot.parent).ids:
            await writer.predict(spot.parent, spot.node.token if spot.node else None)
        answer = Branch(writer.session, writer.session.head).answer
        if (
            not answer
            or not answer.tokens
            or not info.capabilities.full_logits
            or writer.chosen.beams > 1
        ):
            return
        await asyncio.sleep(0.5)  # it reads the answer again, so it waits until the keys rest
        tokens = [(t.token, t.settings if t.origin == "drawn" else None) for t in answer.tokens]
        earlier = {key: writer.session.settings[key] for _, key in tokens if key is not None}
        settings = writer.chosen
        if settings.seed is None:
            settings = settings.replace(
                seed=writer.session.settings[answer.tokens[-1].settings or 0].seed
            )
        async for change in writer.engine.run(
            jobs.FindChange(
                Branch(writer.session, answer.turn.id).request(settings), tokens, earlier
            )
        ):
            writer.changed_from = answer.tokens[change.index].id
            instead = token_label(change.instead.piece) if change.instead else "the end"
            writer.shared.say(f"These settings would give {instead} at the marked token.", "warn")


def _cycled(names: list[str], now: str, step: int) -> str:
    return names[(names.index(now) + step) % len(names)] if now in names else names[0]


def _id(candidate: Candidate | None) -> int:
    if candidate is None:
        raise LmtuiError("There are no candidates yet. Send a message first.")
    return candidate.id
