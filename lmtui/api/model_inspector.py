"""An inspector for a model that is loaded already."""

from typing import Self

from lmtui.backends.loading import LocalModel
from lmtui.inspection.job import InspectionJob
from lmtui.interpret.inspector import Inspector
from lmtui.jobs import Event, LoadedModel
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report, ignore


class ModelInspector(Inspector):
    """Shares a `Model`'s weights. It follows a model object as its script changes it."""

    _owner: LoadedModel
    _local: LocalModel

    @classmethod
    def of_model(cls, model: LoadedModel) -> Self:
        if not model.info.capabilities.inspects:
            raise LmtuiError(NEEDS_WEIGHTS)
        model.catch_up()
        return cls._on(model)

    @classmethod
    def _on(cls, model: LoadedModel) -> Self:
        inspector = cls.of(model.local)
        inspector._owner, inspector._local = model, model.local
        return inspector

    def result(self, job: InspectionJob[Event], report: Report = ignore) -> Event:
        self._owner.catch_up()
        if self._owner.local is not self._local:
            fresh = self._on(self._owner)
            fresh.run_under(self.intervention)
            self.__dict__ = vars(fresh)
        return super().result(job, report)
