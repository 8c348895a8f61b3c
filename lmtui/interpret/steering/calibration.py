"""How strong a vector has to be on a model, measured by what it does to that model's predictions.

The size of a hidden state says little: it differs a thousandfold between models.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from lmtui.backends.rows import Rows
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

USEFUL_KL = 0.3
"""In nats a token: enough to turn a text plainly, and little enough to keep it fluent."""
_TOLERANCE = 0.03
_ROUNDS = 10
_TEXT = (
    "On Tuesday I walked to the station and took the train into town. The weather was about as "
    "usual for the time of year. I thought that the day had been"
)


def useful_strength(
    network: InspectedModel, directions: Mapping[int, Array], report: Report
) -> float:
    """Finds the strength whose KL on a neutral text, averaged over both signs, is `USEFUL_KL`."""
    view, ids = network.view, network.encode(_TEXT).ids[: network.limit]
    positions = range(1, len(ids))
    plain = Rows(view.run(ids, {}, positions)).log_softmax()

    def divergence(strength: float) -> float:
        found = []
        for signed in (strength, -strength):
            hooks = {
                Point(Site.RESIDUAL, layer): partial(np.add, np.float32(signed) * direction)
                for layer, direction in directions.items()
            }
            found += Rows(view.run(ids, hooks, positions)).divergence_from(plain)
        return float(np.mean(found))

    strength, weak, strong = _first_guess(network, ids, directions), 0.0, math.inf
    for done in range(_ROUNDS):
        report(Progress("Finding a useful strength", done, _ROUNDS, "rounds"))
        ratio = divergence(strength) / USEFUL_KL
        if abs(ratio - 1) < _TOLERANCE:
            return strength
        if ratio < 1:
            weak = strength
        else:  # or NaN
            strong = strength
        # The divergence grows about with the square of the strength.
        strength *= min(max(max(ratio, 1e-9) ** -0.5, 0.125), 8)
        if not weak < strength < strong:
            strength = (weak + strong) / 2
    if math.isinf(strong):
        raise LmtuiError(f"This vector hardly changes {network.name}, however strong it is made.")
    return strength


def _first_guess(network: InspectedModel, ids: list[int], directions: Mapping[int, Array]) -> float:
    """Returns the strength at which the directions together are a third of a typical state."""
    (states,) = network.view.read(ids, [Point(Site.RESIDUAL, max(directions))])
    if not (length := sum(float(np.linalg.norm(each)) for each in directions.values())):
        raise LmtuiError("This vector is all zeros, so it changes nothing.")
    return float(np.median(np.linalg.norm(states, axis=1))) / length / 3
