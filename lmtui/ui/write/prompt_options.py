"""What shapes the next answer besides decoding: the system prompt, template, mode and speed."""

from pathlib import Path

from msgspec import structs

from lmtui.render.lines import fit
from lmtui.tasks.building import Question, Render
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import library, load_task, with_shots
from lmtui.text.figures import count
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import FULL_SPEED, SPEEDS, WriteSetup
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_MOST_SHOTS = 16
_NEXT_THINKING = {
    None: (True, "on"),
    True: (False, "off"),
    False: (None, "as the model's template has it"),
}


class PromptOptions:
    """The actions that change how the next message is sent."""

    def __init__(self, context: AppContext, setup: WriteSetup, writer: Writer) -> None:
        self._context, self._app, self._engine = context, context.app, context.engine
        self._setup, self._writer = setup, writer
        self._last_system = context.store.persist("system-prompt", str, "")
        self._counting = WorkerGroup(context)
        self._cost: int | None = None
        """What the template adds to a prompt, in tokens, once the model has told."""

    @property
    def is_chat(self) -> bool:
        info = self._engine.info
        return self._setup.asking.chat is not False and (info is None or info.has_chat_template)

    def labels(self, room: int) -> list[str]:
        """Returns a label for each option in force. The system prompt is cut to fit `room`."""
        asking, labels = self._setup.asking, ["Chat" if self.is_chat else "Raw text"]
        if task := asking.template:
            cost = "" if self._cost is None else f", +{self._cost:,} tokens"
            labels.append(f"{task.name}: {count(len(task.examples), 'shot')}{cost}")
        if asking.tools:
            choice = self._setup.chosen.tool_choice
            rule = {"auto": "", "none": ", no call", "required": ", must call one"}
            labels.append(
                count(len(asking.tools), "tool") + rule.get(choice, f", must call {choice}")
            )
        if template := self._engine.options.chat_template:
            labels.append(f"chat template {Path(template).name}")
        if asking.thinking is not None:
            labels.append("thinking on" if asking.thinking else "thinking off")
        if self._setup.speed_name != FULL_SPEED:
            labels.append(f"at most {self._setup.speed_name}")
        if adapter := self._engine.options.adapter:
            labels.append(f"adapter {Path(adapter).name}")
        if asking.system:
            left = room - len(" · ".join([*labels, "system: "]))
            labels.insert(1, f"system: {fit(asking.system, max(left, 6)).rstrip()}")
        return labels

    async def template(self) -> None:
        choices = [Choice([("none", "")], None)]
        for name in library():
            try:
                about = (load_task(name).description, "dim")
            except LmtuiError:
                about = ("broken: pick it to see why", "bad")
            choices.append(Choice([(f"{name:<16} ", ""), about], name))
        start = 0 if self._setup.asking.template else 1
        name, _ = await self._app.pick(Menu("Few-shot template", choices, start))
        await self.template_named(name or "none")

    def template_names(self) -> list[str]:
        return ["none", *library()]

    async def template_named(self, name: str) -> None:
        if name in ("none", "off"):
            self.use_template(None)
            return
        task = load_task(name)
        most = min(len(task.examples), _MOST_SHOTS) or (_MOST_SHOTS if task.train else 0)
        counts = dict.fromkeys([len(task.examples) or most, *range(most, -1, -1)])
        shots = await self._context.choose("Shots", {count(n, "shot"): n for n in counts})
        self.use_template(with_shots(task, shots))

    def use_template(self, task: Task | None) -> None:
        self._change(template=task)

    async def system_prompt(self) -> None:
        """Asks for the system prompt. One from an earlier run is offered, and must be confirmed."""
        now, last = self._setup.asking.system, self._last_system.value
        hint = "It applies from the next message. Leave it empty for none."
        if last and not now:
            hint = "None is set. This is the one that you used last."
        self.set_system_prompt(await self._app.ask("System prompt", now or last, hint))

    def set_system_prompt(self, text: str) -> None:
        self._change(system=text)
        self._last_system.set(text)
        again = self._app.key_of("run")
        self._context.say(f"It applies to the next message. {again} asks the last again.")

    async def chat_template(self, name: str = "") -> None:
        """Loads the model again under another chat template."""
        options = self._engine.options
        if not name:
            hint = "A Jinja file; hermes, which shows tools; or none, for the model's own."
            name = await self._app.ask("Chat template", options.chat_template or "hermes", hint)
        chosen = None if name.strip() in ("", "none", "off") else name.strip()
        self._writer.stop()
        await self._engine.switch(structs.replace(options, chat_template=chosen))
        exact, again = self._app.key_of("exact"), self._app.key_of("run")
        self._context.say(f"{exact} shows the new prompt. {again} asks the last message again.")

    async def toggle_chat(self) -> None:
        if not (await self._engine.ready()).has_chat_template:
            raise LmtuiError("This model has no chat template, so it only continues text.")
        self._change(chat=None if self._setup.asking.chat is False else False)

    def toggle_thinking(self) -> None:
        thinking, told = _NEXT_THINKING[self._setup.asking.thinking]
        self._change(thinking=thinking)
        again = self._app.key_of("run")
        self._context.say(f"Thinking is {told} for the next message. {again} asks the last again.")

    def next_speed(self) -> None:
        names = list(SPEEDS)
        self._setup.speed_name = names[(names.index(self._setup.speed_name) + 1) % len(names)]
        self._context.say(f"Writing at {self._setup.speed_name}.")
        self._writer.restart()

    def count_tokens(self) -> None:
        """Counts, in the background, the tokens that the few-shot template adds."""
        self._cost = None
        self._counting.cancel()
        if self._setup.asking.template:
            self._counting.start(self._count)

    def _change(self, **changes: object) -> None:
        self._setup.asking = structs.replace(self._setup.asking, **changes)
        self.count_tokens()

    async def _count(self) -> None:
        await self._writer.wait()
        asking, ask = self._setup.asking, self._engine.ask
        if asking.template is None:
            return
        filled = "\n".join("x" for _ in asking.template.inputs)
        questions = (
            structs.replace(asking, text=filled),
            Question(text=filled, chat=asking.chat, system=asking.system, thinking=asking.thinking),
        )
        with_it, without = [len((await ask(Render(each))).ids) for each in questions]
        self._cost = with_it - without
