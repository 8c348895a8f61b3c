"""The Python API. The commands and the app's model process are thin layers over it."""

from lmtui.api.comparison import compare, drift, ladder, race
from lmtui.api.conversion import convert
from lmtui.api.experiments import evaluate, run_experiment
from lmtui.api.explanation import attribute, attributor, confidence, label_attributor
from lmtui.api.inspection import anatomy, inspect, tokens
from lmtui.api.lm_eval_tasks import harness
from lmtui.api.model import Model, load
from lmtui.api.optimizing import optimize
from lmtui.api.results import compare_results, delete_results, list_results, open_results, rerun
from lmtui.api.steering import task_vector, vector
from lmtui.api.training import gains, pretrain, pretraining_events, preview, tune, tuning_events

__all__ = [
    "Model",
    "anatomy",
    "attribute",
    "attributor",
    "compare",
    "compare_results",
    "confidence",
    "convert",
    "delete_results",
    "drift",
    "evaluate",
    "gains",
    "harness",
    "inspect",
    "label_attributor",
    "ladder",
    "list_results",
    "load",
    "open_results",
    "optimize",
    "pretrain",
    "pretraining_events",
    "preview",
    "race",
    "rerun",
    "run_experiment",
    "task_vector",
    "tokens",
    "tune",
    "tuning_events",
    "vector",
]
