"""Chat with a language model and watch it think. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmtui.analysis.results import Comparison as Comparison
    from lmtui.analysis.results import Score as Score
    from lmtui.analysis.results import Side as Side
    from lmtui.api import Model as Model
    from lmtui.api import anatomy as anatomy
    from lmtui.api import attribute as attribute
    from lmtui.api import attributor as attributor
    from lmtui.api import compare as compare
    from lmtui.api import compare_results as compare_results
    from lmtui.api import confidence as confidence
    from lmtui.api import convert as convert
    from lmtui.api import delete_results as delete_results
    from lmtui.api import drift as drift
    from lmtui.api import evaluate as evaluate
    from lmtui.api import gains as gains
    from lmtui.api import harness as harness
    from lmtui.api import inspect as inspect
    from lmtui.api import label_attributor as label_attributor
    from lmtui.api import ladder as ladder
    from lmtui.api import list_results as list_results
    from lmtui.api import load as load
    from lmtui.api import open_results as open_results
    from lmtui.api import optimize as optimize
    from lmtui.api import pretrain as pretrain
    from lmtui.api import preview as preview
    from lmtui.api import race as race
    from lmtui.api import rerun as rerun
    from lmtui.api import task_vector as task_vector
    from lmtui.api import tokens as tokens
    from lmtui.api import tune as tune
    from lmtui.api import vector as vector
    from lmtui.api.evaluation import Evaluation as Evaluation
    from lmtui.decoding.events import Candidate as Candidate
    from lmtui.decoding.events import Done as Done
    from lmtui.decoding.events import Next as Next
    from lmtui.decoding.events import Token as Token
    from lmtui.decoding.settings import Settings as Settings
    from lmtui.errors import LmtuiError as LmtuiError
    from lmtui.errors import LmtuiWarning as LmtuiWarning
    from lmtui.fewshot.design import Design as Design
    from lmtui.fewshot.results import Results as Results
    from lmtui.fewshot.search.plan import Found as Found
    from lmtui.fewshot.significance import Difference as Difference
    from lmtui.fewshot.summary import Point as Point
    from lmtui.fewshot.task_file import load_task as load_task
    from lmtui.models.options import ModelOptions as ModelOptions
    from lmtui.progress import Progress as Progress
    from lmtui.prompts.task import Task as Task
    from lmtui.text.images import ImageFile as ImageFile
    from lmtui.text.images import read_image as read_image
    from lmtui.text.prompt import Message as Message
    from lmtui.text.prompt import Prompt as Prompt
    from lmtui.training.plan import Plan as Plan
    from lmtui.training.preferences import Preference as Preference
    from lmtui.training.preferences import read_preferences as read_preferences

# Each name is imported when it is first used, so that the app starts without NumPy.
_HOMES = {
    "api": (
        "Model",
        "anatomy",
        "attribute",
        "attributor",
        "compare",
        "confidence",
        "convert",
        "drift",
        "evaluate",
        "gains",
        "harness",
        "inspect",
        "label_attributor",
        "ladder",
        "load",
        "pretrain",
        "preview",
        "race",
        "task_vector",
        "tokens",
        "tune",
        "vector",
    ),
    "api.evaluation": ("Evaluation",),
    "api.optimizing": ("optimize",),
    "api.results": ("compare_results", "delete_results", "list_results", "open_results", "rerun"),
    "analysis.results": ("Comparison", "Score", "Side"),
    "decoding.events": ("Candidate", "Done", "Next", "Token"),
    "decoding.settings": ("Settings",),
    "errors": ("LmtuiError", "LmtuiWarning"),
    "fewshot.design": ("Design",),
    "fewshot.results": ("Results",),
    "fewshot.search.plan": ("Found",),
    "fewshot.significance": ("Difference",),
    "fewshot.summary": ("Point",),
    "prompts.task": ("Task",),
    "fewshot.task_file": ("load_task",),
    "models.options": ("ModelOptions",),
    "progress": ("Progress",),
    "text.images": ("ImageFile", "read_image"),
    "text.prompt": ("Message", "Prompt"),
    "training.plan": ("Plan",),
    "training.preferences": ("Preference", "read_preferences"),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lmtui.{module}"), name)
    raise AttributeError(f"module 'lmtui' has no attribute '{name}'")
