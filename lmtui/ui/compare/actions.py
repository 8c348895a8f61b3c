from lmtui.ui.actions import Action

ACTIONS = (
    Action("send", "enter", "Measure the typed text", "measure", "field"),
    Action("next_doubt", "]", "Jump to the next largest surprise or disagreement", "worst", "text"),
    Action("previous_doubt", "[", "Jump back to the one before", "back", "text"),
    Action(
        "take", "enter", "Switch to the chosen quantization", "switch to it", "main", ("Ladder",)
    ),
    Action("run", "ctrl+r", "Run this view", "run"),
    Action("settings", "ctrl+g", "Choose the two sides", "sides"),
    Action("open", "ctrl+k", "Take the text from a file or the session", "open"),
    Action("export", "ctrl+e", "Export the result", "export"),
)
