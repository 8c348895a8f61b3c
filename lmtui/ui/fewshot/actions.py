from lmtui.ui.actions import Action

ACTIONS = (
    Action("edit_row", "enter", "Edit the chosen line", "edit", "prompt"),
    Action("toggle_shot", "space", "Switch the chosen shot off or on", "on/off", "prompt"),
    Action("relabel", "l", "Give the chosen shot the next label", "relabel", "prompt"),
    Action("add_shot", "a", "Add a shot", "add", "prompt"),
    Action("move_up", "[", "Move the chosen shot up", "up", "prompt"),
    Action("move_down", "]", "Move the chosen shot down", "down", "prompt"),
    Action("remove_shot", "d", "Delete the chosen shot", "", "prompt"),
    Action("undo", "u", "Undo the last change to the task", "undo", "prompt"),
    Action("draw_shots", "", "Add shots drawn from the data"),
    Action(
        "next_method", "m", "Score raw, normalized or calibrated", "method", "results", ("Results",)
    ),
    Action("mistakes", "enter", "Browse a run's mistakes", "mistakes", "results", ("Results",)),
    Action(
        "flips",
        "f",
        "List the items that flipped between two runs",
        "flips",
        "results",
        ("Results",),
    ),
    Action(
        "step", "ctrl+n", "Take the next test row as the query", "next row", views=("Workbench",)
    ),
    Action("step_back", "", "Take the previous test row as the query"),
    Action("run", "ctrl+r", "Run the experiment; in the Tuning view, fine-tune", "run"),
    Action("settings", "ctrl+g", "Change the sweep", "sweep"),
    Action("template", "ctrl+t", "Choose a task", "task"),
    Action("open", "ctrl+k", "Open a task file or a data file", "open"),
    Action("export", "ctrl+e", "Save the task; in the Results view, export them", "save"),
    Action("exact", "f6", "Show the exact tokens sent"),
    Action("toggle_chat", "f9", "Switch between chat and raw prompts"),
    Action(
        "toggle_thinking", "f12", "Switch a reasoning model's thinking on, off or to its default"
    ),
    Action("fix", "ctrl+x", "Apply the fix that the first warning offers"),
    Action("use_in_write", "", "Use this task as the template in Write"),
    Action("tune", "", "Fine-tune a model on this task, or on a text"),
)
