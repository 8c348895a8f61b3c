"""The Few-shot screen's views and actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action, Argument, BaseView
from lmtui.ui.fewshot.harness import run_harness

if TYPE_CHECKING:
    from lmtui.ui.fewshot.screen import FewShotScreen


class View(BaseView):
    WORKBENCH = "Workbench"
    RESULTS = "Results"
    TUNING = "Tuning"


ACTIONS: tuple[Action["FewShotScreen"], ...] = (
    Action(
        "edit_row",
        "enter",
        "Edit the chosen line",
        lambda s: s.editing.edit_row(s.line),
        "edit",
        "prompt",
    ),
    Action(
        "toggle_shot",
        "space",
        "Switch the chosen shot off or on",
        lambda s: s.editing.toggle_shot(s.line),
        "on/off",
        "prompt",
    ),
    Action(
        "relabel",
        "l",
        "Give the chosen shot the next label",
        lambda s: s.editing.relabel(s.line),
        "relabel",
        "prompt",
    ),
    Action(
        "add_shot",
        "a",
        "Add a shot",
        lambda s: s.editing.add_shot(),
        "add",
        "prompt",
        synonyms="add example",
    ),
    Action(
        "move_up",
        "[",
        "Move the chosen shot up",
        lambda s: s.editing.move_up(s.line),
        "up",
        "prompt",
    ),
    Action(
        "move_down",
        "]",
        "Move the chosen shot down",
        lambda s: s.editing.move_down(s.line),
        "down",
        "prompt",
    ),
    Action(
        "remove_shot",
        "d",
        "Delete the chosen shot",
        lambda s: s.editing.remove_shot(s.line),
        "",
        "prompt",
    ),
    Action(
        "undo", "u", "Undo the last change to the task", lambda s: s.lab.undo(), "undo", "prompt"
    ),
    Action(
        "scoring",
        "s",
        "Set how answers are scored: options, metric, reasoning",
        lambda s: s.editing.edit_scoring(),
        "",
        "prompt",
        synonyms="metric, multiple choice, letters, chain of thought",
    ),
    Action(
        "columns",
        "c",
        "Say which column of the data is what",
        lambda s: s.editing.edit_columns(),
        "",
        "prompt",
    ),
    Action(
        "harness",
        "",
        "Run lm-eval's own tasks",
        lambda s: run_harness(s.lab),
        synonyms="lm-eval, benchmark",
        argument=Argument("TASKS", lambda s, names: run_harness(s.lab, names)),
    ),
    Action("draw_shots", "", "Add shots drawn from the data", lambda s: s.editing.draw_shots()),
    Action(
        "next_method",
        "m",
        "Score raw, normalized or calibrated",
        lambda s: s.lab.next_method(),
        "method",
        "results",
        (View.RESULTS,),
        slash="method",
    ),
    Action(
        "mistakes",
        "enter",
        "Browse a run's mistakes",
        lambda s: s.items.mistakes(),
        "mistakes",
        "results",
        (View.RESULTS,),
        synonyms="errors",
    ),
    Action(
        "flips",
        "f",
        "List the items that flipped between two runs",
        lambda s: s.items.flips(),
        "flips",
        "results",
        (View.RESULTS,),
    ),
    Action(
        "step",
        "ctrl+n",
        "Take the next test row as the query",
        lambda s: s.lab.step(),
        "next row",
        views=(View.WORKBENCH,),
    ),
    Action("step_back", "", "Take the previous test row as the query", lambda s: s.lab.step_back()),
    Action(
        "run",
        "ctrl+r",
        "Run the experiment; in the Tuning view, fine-tune",
        lambda s: s.lab.run(),
        "run",
        synonyms="eval, evaluate",
    ),
    Action(
        "settings",
        "ctrl+g",
        "Change the sweep",
        lambda s: s.lab.settings(),
        "sweep",
        synonyms="sweep",
    ),
    Action(
        "template",
        "ctrl+t",
        "Choose a task",
        lambda s: s.lab.library.template(),
        "task",
        slash="task",
    ),
    Action(
        "open",
        "alt+o",
        "Open a task file or a data file",
        lambda s: s.lab.library.open(),
        "open",
        synonyms="import, dataset",
    ),
    Action(
        "export",
        "alt+x",
        "Save the task; in the Results view, export them",
        lambda s: s.lab.export(),
        "save",
        synonyms="save",
    ),
    Action("exact", "f6", "Show the exact tokens sent", lambda s: s.lab.exact()),
    Action(
        "toggle_chat",
        "f9",
        "Switch between chat and raw prompts",
        lambda s: s.lab.toggle_chat(),
        slash="raw",
    ),
    Action(
        "toggle_thinking",
        "f12",
        "Switch a reasoning model's thinking on, off or to its default",
        lambda s: s.lab.toggle_thinking(),
        slash="thinking",
        synonyms="think, reasoning",
    ),
    Action(
        "fix", "ctrl+x", "Apply the fix that the first warning offers", lambda s: s.editing.fix()
    ),
    Action(
        "use_in_write", "", "Use this task as the template in Write", lambda s: s.lab.use_in_write()
    ),
    Action(
        "tune",
        "",
        "Fine-tune a model on this task, or on a text",
        lambda s: s.lab.tuner.tune(),
        synonyms="train, lora",
    ),
)
