"""What each Inspect view shows of its results, with the masked model beside the causal one."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lmtui.interpret.vectors import Neighbours
from lmtui.render import inspection as views
from lmtui.render.display import Display
from lmtui.render.lines import beside, paragraph
from lmtui.ui.inspect import circuit_maps
from lmtui.ui.inspect.attention import attention
from lmtui.ui.inspect.controller import InspectController
from lmtui.ui.views import InspectView


class Panel(NamedTuple):
    display: Callable[[InspectController, int, int], Display]
    """Given the width and the height, once there are results."""
    title: Callable[[InspectController], str]
    asks: str = "Text"
    """The field's title. With none, the field is hidden."""
    keys: tuple[tuple[str, str, str], ...] = ()
    """For the hint: the actions that go back and on, and what they move through."""


def _tokens(own: InspectController, width: int, height: int) -> Display:
    return Display(views.splits(own.found[0], width, own.detail))


def _vectors(own: InspectController, width: int, height: int) -> Display:
    first, half = own.found[0], width // len(own.found)
    if isinstance(first, Neighbours):
        return Display(beside([views.neighbours(each, half - 2) for each in own.found], half))
    names = views.sentences(first, width)
    plot_height = min(height - len(names) - len(first.cosine) - 3, 21)
    columns = [
        views.similarity(each, own.vector_layer, half - 2, plot_height) for each in own.found
    ]
    return Display([*names, *beside(columns, half)])


def _vectors_title(own: InspectController) -> str:
    if isinstance(own.found[0], Neighbours):
        return "The tokens whose embeddings are nearest"
    return f"How alike “{own.found[0].word}” is between the sentences (cosine)"


def _lens(own: InspectController, width: int, height: int) -> Display:
    found = own.found[0]
    lines = [*views.lens_context(found, width), *paragraph(views.lens_summary(found), width)]
    return Display(lines, views.lens_table(found, width))


def _fill_mask(own: InspectController, width: int, height: int) -> Display:
    found, causal = own.found[0], Path(own.engine.options.model).name
    return Display(views.filled(found, causal, width, max((height - 2) // len(found.masks) - 3, 3)))


def _model(own: InspectController, width: int, height: int) -> Display:
    return Display(views.anatomy(own.found[0], width))


_TOKEN = ("previous_token", "next_token", "token")
_LAYER = ("previous_layer", "next_layer", "layer")
_HEAD = ("previous_head", "next_head", "head")
_CELL = ("map_up", "map_down", "cell")

PANELS = {
    InspectView.TOKENS: Panel(
        _tokens, lambda own: "The text in tokens, with each one's id under it"
    ),
    InspectView.VECTORS: Panel(
        _vectors,
        _vectors_title,
        "A word, then a sentence on each line (^j); or the word alone",
        (_LAYER,),
    ),
    InspectView.ATTENTION: Panel(
        attention,
        lambda own: f"Attention: layer {own.found[0].layer}, head {own.found[0].head}",
        keys=(_TOKEN, _LAYER, _HEAD),
    ),
    InspectView.LENS: Panel(
        _lens, lambda own: "Logit lens: the next token, as each layer would guess", keys=(_TOKEN,)
    ),
    InspectView.HEADS: Panel(circuit_maps.display, circuit_maps.title, keys=(_CELL,)),
    InspectView.PATCHING: Panel(
        circuit_maps.display,
        circuit_maps.title,
        "The clean text, and on a second line (^j) the corrupt one",
        (_CELL,),
    ),
    InspectView.FILL_MASK: Panel(
        _fill_mask, lambda own: "Guesses for each gap", "Text with [MASK]"
    ),
    InspectView.MODEL: Panel(_model, lambda own: "The model's shape and size", ""),
}
