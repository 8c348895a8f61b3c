from lmtui.ui.actions import Action

ACTIONS = (
    Action(
        "next_token",
        "right",
        "Move the cursor to the next token",
        "token",
        "main",
        ("Attention", "Lens"),
    ),
    Action("previous_token", "left", "Move the cursor to the previous token", "", "main"),
    Action("next_layer", "]", "Next layer", "layer", "main", ("Attention", "Vectors")),
    Action("previous_layer", "[", "Previous layer", "", "main"),
    Action("next_head", ".", "Next head", "head", "main", ("Attention",)),
    Action("previous_head", ",", "Previous head", "", "main"),
    Action(
        "settings",
        "ctrl+g",
        "Show bytes, or in Attention, all the heads",
        "detail",
        views=("Tokens", "Attention"),
    ),
    Action(
        "run",
        "ctrl+r",
        "In Fill-mask, mask 15% at random and score the guesses",
        "mask 15%",
        views=("Fill-mask",),
    ),
    Action("switch_backend", "ctrl+l", "Switch between PyTorch and llama.cpp", "backend"),
    Action("choose_masked", "", "Choose the masked model beside the causal one, or none"),
)
