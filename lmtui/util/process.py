"""Settings of the whole process. lmtui changes them in its own, and leaves a script's alone."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "DATASETS_VERBOSITY": "critical",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
}

is_ours = False
"""Whether this is a command, the app or its model process, and not a program that imports us."""


def claim() -> None:
    """Marks the process as ours, and silences the libraries that it has yet to import."""
    global is_ours
    is_ours = True
    os.environ.update(_QUIET)


@contextmanager
def restoring_random_state() -> Iterator[None]:
    """Puts the global generators of Python and NumPy back, after code that seeds them."""
    import numpy as np

    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
