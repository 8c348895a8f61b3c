"""What screens and widgets may ask of the app, which they so never import."""

from typing import Any, Protocol

from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext, AppProtocol
from lmtui.ui.llama_setup import LlamaSetup
from lmtui.ui.models import Models
from lmtui.ui.themes import Theme


class Shell(AppProtocol, Protocol):
    context: AppContext
    models: Models
    llama: LlamaSetup
    colours: Theme

    def perform(self, action: Action[Any], argument: str = "") -> None:
        """Runs an action of the screen that is up, as its key would."""

    async def perform_on(self, screen: Tab, action: Action[Any], argument: str) -> None:
        """Shows another screen, and runs one of its actions."""

    def apply_theme(self, theme: Theme) -> None: ...
