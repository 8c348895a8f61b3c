"""The hidden states of a text, numbered as transformers numbers them."""

from collections.abc import Iterator

import numpy as np

from lmtui.inspection.job import InspectionJob
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report


class ReadHiddenStates(InspectionJob[Array], frozen=True):
    """Gives (layers, tokens, width). Layer 0 is the embeddings, and -1 is the last."""

    ids: list[int]
    layers: list[int] | None = None
    final_norm: bool = True
    """Whether the last layer's states have been through the final norm."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Array]:
        view = network.view
        numbers = range(view.layers + 1)
        points = []
        for layer in numbers if self.layers is None else self.layers:
            if not -len(numbers) <= layer <= view.layers:
                raise LmtuiError(f"{view.name} has layers from 0 to {view.layers}, not {layer}.")
            is_final = self.final_norm and numbers[layer] == view.layers
            points.append(Point(Site.FINAL if is_final else Site.RESIDUAL, numbers[layer]))
        if not points:
            raise LmtuiError("layers is empty. Name at least one, or leave it out for all.")
        states = view.read(self.ids, points)
        if len({each.shape for each in states}) > 1:
            raise LmtuiError(
                f"The final states of {view.name} have another width than its layers'. "
                "Ask for the last layer apart, or pass final_norm=False."
            )
        yield np.stack(states)
