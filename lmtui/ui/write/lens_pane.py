"""The live lens's pane."""

from lmtui.render.lines import paragraph
from lmtui.render.token_lens import token_lens
from lmtui.ui.widgets.pane import Pane
from lmtui.ui.write.lens import LensController


class LensPane(Pane):
    def draw(self, lens: LensController) -> None:
        width, height = self.size
        if isinstance(found := lens.shown, str):
            self.entitle("Lens")
            self.paint(paragraph(found, width))
        else:
            is_whole = len(found.rows) == found.layers
            self.entitle(
                "Lens" if is_whole else f"Lens: {len(found.rows)} of {found.layers} layers"
            )
            self.paint(token_lens(found, width))
        if height > 1:
            self.call_next(lens.painted, height - 1)
