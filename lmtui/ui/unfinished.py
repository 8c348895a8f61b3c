"""The note of the experiment that the app is running, so that a later start can go on with it."""

from lmtui.eval.design import Pending
from lmtui.ui.state import Persisted, StateStore


def unfinished_experiment(store: StateStore) -> Persisted[Pending | None]:
    """That of an app which is still open belongs to it, and is not found."""
    return store.persist("unfinished-experiment", Pending | None, None)
