"""An experiment that is to be run, or to go on."""

from msgspec import Struct

from lmtui.eval.design import Design
from lmtui.models.options import ModelOptions


class Pending(Struct, frozen=True):
    design: Design
    models: list[ModelOptions]
