"""The Write screen's actions."""

from typing import TYPE_CHECKING

from lmtui.decoding.presets import presets
from lmtui.decoding.settings import PARAMETERS, label
from lmtui.ui.actions import Action, Argument
from lmtui.ui.write.token_actions import TOKEN_ACTIONS

if TYPE_CHECKING:
    from lmtui.ui.write.screen import WriteScreen


def _setter(name: str) -> Action["WriteScreen"]:
    """Returns the action for one decoding setting, such as `/temperature 0.3`."""
    return Action(
        f"set_{name}",
        "",
        f"Set {label(name)}",
        lambda s: s.controller.controls.edit_setting(name),
        slash=_COMMANDS.get(name, name.replace("_", "-")),
        argument=Argument("VALUE", lambda s, text: s.controller.controls.set_setting(name, text)),
    )


_COMMANDS = {"stop": "stop-at", "ban": "banned"}
"""For the settings whose own names are other actions' commands."""
ACTIONS: tuple[Action["WriteScreen"], ...] = (
    Action(
        "send",
        "enter",
        "Send; with nothing typed, go on writing",
        lambda s: s.submit(),
        "send",
        "field",
        synonyms="continue",
    ),
    Action(
        "explore",
        "tab shift+up",
        "Put the cursor on the text",
        lambda s: s.controller.explorer.explore(),
        "explore",
        "field",
        when=lambda s: (
            bool(s.controller.document.transcript.nodes) and not s.controller.document.pair
        ),
    ),
    *TOKEN_ACTIONS,
    Action("page_up", "pageup", "Scroll the text up", lambda s: s.page(-1), panes="field"),
    Action("page_down", "pagedown", "Scroll the text down", lambda s: s.page(1), panes="field"),
    Action(
        "lens",
        "alt+l",
        "Show or hide the lens: each layer's guess at the token",
        lambda s: s.controller.lens.toggle(),
        synonyms="logit lens, layers",
    ),
    Action(
        "show_attention",
        "a",
        "Show this token's attention and logit lens",
        lambda s: s.controller.explorer.show_attention(),
        "",
        "text candidates",
    ),
    Action(
        "lower",
        "left",
        "Lower the chosen setting",
        lambda s: s.setting.nudge(-1),
        "less",
        "decoding",
    ),
    Action(
        "higher",
        "right",
        "Raise the chosen setting",
        lambda s: s.setting.nudge(1),
        "more",
        "decoding",
    ),
    Action(
        "edit_setting",
        "enter",
        "Type the chosen setting",
        lambda s: s.setting.edit(),
        "type",
        "decoding",
    ),
    Action("pause", "ctrl+s", "Pause or resume", lambda s: s.controller.writer.pause(), "pause"),
    Action("step", "ctrl+n", "Write one token", lambda s: s.controller.writer.resume(1)),
    Action(
        "settings",
        "ctrl+g",
        "Change the decoding settings",
        lambda s: s.open_settings(),
        "settings",
        synonyms="sampler, sampling, parameters, options",
    ),
    Action(
        "switch_backend",
        "ctrl+l",
        "Switch between PyTorch and llama.cpp",
        lambda s: s.shell.models.switch_backend(),
        "backend",
        slash="backend",
    ),
    Action(
        "template",
        "ctrl+t",
        "Choose a few-shot template, or switch it off",
        lambda s: s.controller.prompt_options.template(),
        "template",
        argument=Argument(
            "NAME",
            lambda s, name: s.controller.prompt_options.template_named(name),
            lambda s: s.controller.prompt_options.template_names(),
        ),
        then_type=True,
    ),
    Action(
        "run",
        "alt+r ctrl+r",
        "Regenerate the answer with the next seed",
        lambda s: s.controller.composer.regenerate(),
        "again",
        slash="retry",
        synonyms="regenerate, again, redo",
    ),
    Action(
        "speed",
        "alt+s",
        "Change the speed, so as to watch",
        lambda s: s.controller.prompt_options.next_speed(),
        "speed",
        synonyms="slow",
    ),
    Action(
        "side_panes",
        "alt+p",
        "Fold the side panes to a strip, then away; or bring them back",
        lambda s: s.next_layout(),
        "panes",
        slash="panes",
        synonyms="sidebar, hide bars, wide, zen",
    ),
    Action(
        "attach",
        "",
        "Attach a file to the next message, as @path does",
        lambda s: s.controller.tray.attach(),
        synonyms="file, upload",
        argument=Argument("PATH", lambda s, path: s.controller.tray.attach(path)),
        then_type=True,
    ),
    Action(
        "tiles",
        "",
        "Read images whole, which is quicker, or in tiles",
        lambda s: s.controller.tray.toggle_tiles(),
        synonyms="image detail",
    ),
    Action(
        "detach",
        "",
        "Take an attached file out",
        lambda s: s.controller.tray.detach(),
        then_type=True,
    ),
    Action(
        "versus",
        "alt+v",
        "Answer two ways, side by side: by another model, quantization or setting",
        lambda s: s.answer_twice(),
        synonyms="vs, side by side, arena, two models",
        argument=Argument(
            "OTHER", lambda s, text: s.answer_twice(text), lambda s: s.controller.versus.names()
        ),
    ),
    Action(
        "exact",
        "alt+t",
        "Show the exact prompt",
        lambda s: s.controller.library.exact(s.field.text),
    ),
    Action(
        "toggle_chat",
        "f9",
        "Switch between chat and raw completion",
        lambda s: s.controller.prompt_options.toggle_chat(),
        slash="raw",
        synonyms="chat mode, completion",
        then_type=True,
    ),
    Action(
        "toggle_thinking",
        "f12",
        "Switch a reasoning model's thinking on, off or to its default",
        lambda s: s.controller.prompt_options.toggle_thinking(),
        slash="thinking",
        synonyms="think, reasoning",
    ),
    Action(
        "system_prompt",
        "",
        "Set the system prompt",
        lambda s: s.controller.prompt_options.system_prompt(),
        slash="system",
        synonyms="persona, instructions",
        argument=Argument(
            "TEXT", lambda s, text: s.controller.prompt_options.set_system_prompt(text)
        ),
        then_type=True,
    ),
    Action(
        "keep_preset",
        "",
        "Save these decoding settings as a preset",
        lambda s: s.controller.controls.save_preset(),
        slash="save-preset",
    ),
    Action(
        "new",
        "",
        "Start a new session",
        lambda s: s.controller.library.new(),
        synonyms="new chat, clear, reset, new conversation",
        then_type=True,
    ),
    Action(
        "open",
        "alt+o",
        "Browse the saved sessions",
        lambda s: s.controller.library.open(),
        slash="sessions",
        synonyms="open, resume, chats",
        then_type=True,
    ),
    Action(
        "export",
        "alt+x",
        "Export the session, or save it to a file",
        lambda s: s.controller.library.export(),
        synonyms="save, share",
    ),
    Action(
        "copy",
        "alt+c",
        "Copy the answer to the clipboard",
        lambda s: s.controller.library.copy(),
        synonyms="yank, clipboard",
    ),
    Action(
        "copy_code",
        "alt+k",
        "Copy a block of code: the last, or the one under the cursor",
        lambda s: s.controller.library.copy_code(),
        synonyms="code, snippet",
    ),
    Action(
        "preset",
        "",
        "Choose a preset of decoding settings",
        lambda s: s.controller.controls.edit_setting("preset"),
        argument=Argument(
            "NAME",
            lambda s, text: s.controller.controls.set_setting("preset", text),
            lambda s: presets(),
        ),
    ),
    Action(
        "steer",
        "",
        "Steer the model with a vector: mood, formality, brevity or your own",
        lambda s: s.controller.steering.add(),
        synonyms="steering, control vector, vector",
        argument=Argument(
            "NAME [STRENGTH]",
            lambda s, text: s.controller.steering.steer(text),
            lambda s: s.controller.steering.names(),
        ),
    ),
    Action(
        "ablate",
        "",
        "Switch attention heads off",
        lambda s: s.controller.steering.ablate(),
        synonyms="ablation, heads off",
        argument=Argument("LAYER.HEAD…", lambda s, text: s.controller.steering.ablate_named(text)),
    ),
    *map(_setter, PARAMETERS),
)
