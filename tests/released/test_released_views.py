"""The slash commands and the `[keys]` names of the release's views lead somewhere."""

import pytest

from lmtui.ui.actions import Tab
from lmtui.ui.commands import Commands
from lmtui.ui.keymap import actions_of

VIEWS = {
    "fewshot": "workbench results search history task_vector",
    "compare": "score contrast same_tokens free_running layers ladder",
    "inspect": "tokens vectors attention lens heads patching fill_mask model",
    "train": "pretrain tuning preferences gains",
}


@pytest.mark.parametrize("here", Tab)
def test_every_screen_knows_the_names_of_the_views(here):
    commands = Commands(here, actions_of(here, {}))
    for name in (f"{tab}_{view}" for tab, views in VIEWS.items() for view in views.split()):
        assert commands.find(name.replace("_", "-")).name == name
    assert commands.find("quantizations").name == "compare_ladder"
    assert commands.find("heads").name == "inspect_heads"
