"""The tools that the model is offered, and forcing a call of one. lmtui never runs a tool."""

import json
from functools import partial

from msgspec import structs

from lmtui.render.lines import Line, fit, flat
from lmtui.text.figures import count
from lmtui.text.prompt import Tool
from lmtui.ui.context import REMOVE_KEY, AppContext, Choice, Menu
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.headings import tool_names
from lmtui.util.errors import LmtuiError, did_you_mean
from lmtui.util.files import check_not_a_stream

_RULES = {"required": "any tool", "auto": "the model decides", "none": "no call"}


class ToolControls:
    """The actions that set the tools, and the rule for calling them."""

    def __init__(
        self, context: AppContext, document: WriteState, setup: WriteSetup, composer: Composer
    ) -> None:
        self._context, self._app = context, context.app
        self._document, self._setup, self._composer = document, setup, composer

    def choices(self) -> list[str]:
        return [*tool_names(self._setup.asking.tools), *_RULES]

    async def choose(self) -> None:
        """Lists the tools to read, edit or take out, or asks for a file of them."""
        if tools := self._setup.asking.tools:
            choices = [Choice(_line(tool), tool) for tool in tools]
            choices.append(Choice([("Read another file…", "accent")], None))
            menu = Menu("Tools: pick one to edit", choices, keys={REMOVE_KEY: "take out"})
            tool, key = await self._app.pick(menu)
            if tool:
                text = json.dumps(tool["function"], ensure_ascii=False)
                ask = partial(self._context.ask_until_valid, "Edit the tool", _parse, text)
                edited = await ask() if key == "enter" else ()
                at = tools.index(tool)
                self._offer((*tools[:at], *edited, *tools[at + 1 :]))
                return
        hint = "A JSON list of tools, or a request that has them. Or none, for no tools."
        await self._context.ask_until_valid("Tools", self.read, hint=hint)

    def read(self, name: str) -> None:
        from lmtui.data.conversations import read_tools

        if (name := name.strip()) in ("", "none", "off"):
            self._offer(())
        else:
            check_not_a_stream(name)
            self._offer(read_tools(name))

    async def force(self, name: str = "") -> None:
        """Sets `tool_choice`, and answers the last message again under it."""
        if not (tools := self._setup.asking.tools):
            raise LmtuiError("The model has no tools. Give it some with /tools FILE.")
        if not name:
            choices = [Choice(_line(tool), tool["function"]["name"]) for tool in tools]
            choices += [Choice([(label, "accent")], rule) for rule, label in _RULES.items()]
            name, _ = await self._app.pick(Menu("Force a call of", choices))
        if name not in self.choices():
            raise LmtuiError(f"No tool is named '{name}'. {did_you_mean(name, self.choices())}")
        self._setup.chosen = self._setup.chosen.replace(tool_choice=name)
        if self._document.branch.answer:
            self._composer.regenerate()

    async def reply_as_user(self, text: str = "") -> None:
        self._composer.send(text or await self._app.ask("Your message"), as_user=True)

    def _offer(self, tools: tuple[Tool, ...]) -> None:
        self._setup.asking = structs.replace(self._setup.asking, tools=tools)
        if not tools or self._setup.chosen.tool_choice not in self.choices():
            self._setup.chosen = self._setup.chosen.replace(tool_choice="auto")
        told, again = count(len(tools), "tool"), self._app.key_of("run")
        self._context.say(f"The next message has {told}. {again} asks the last again.")


def _line(tool: Tool) -> Line:
    function = tool["function"]
    about = fit(str(function.get("description") or ""), 60).rstrip()
    return [(f"{flat(function['name']):<20} ", ""), (about, "dim")]


def _parse(text: str) -> tuple[Tool, ...]:
    from lmtui.data.conversations import parse_tools

    try:
        return parse_tools([json.loads(text)], "The tool")
    except (ValueError, RecursionError) as error:
        raise LmtuiError(f"This must stay a tool in JSON: {error}.") from None
