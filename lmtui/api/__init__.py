"""The Python API. The commands and the app's model process are thin layers over it."""

from lmtui.api.comparison import compare, ladder, race
from lmtui.api.conversion import convert
from lmtui.api.experiments import evaluate, run_experiment
from lmtui.api.explanation import attribute, attributor, confidence, label_attributor
from lmtui.api.inspection import anatomy, inspect, tokens, tune, tuning_events
from lmtui.api.lm_eval_tasks import harness
from lmtui.api.model import Model, load
from lmtui.api.steering import vector

__all__ = [
    "Model",
    "anatomy",
    "attribute",
    "attributor",
    "compare",
    "confidence",
    "convert",
    "evaluate",
    "harness",
    "inspect",
    "label_attributor",
    "ladder",
    "load",
    "race",
    "run_experiment",
    "tokens",
    "tune",
    "tuning_events",
    "vector",
]
