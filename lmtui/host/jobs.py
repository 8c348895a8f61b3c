"""Jobs that only the app asks for: loading a model, and listing models."""

from collections.abc import Iterator

from lmtui.jobs import BaseJob, StandaloneJob
from lmtui.models.catalog import CachedModel, ServedModel
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.util.progress import Report


class Load(BaseJob[ModelInfo], frozen=True):
    options: ModelOptions


class ListModels(StandaloneJob[list[CachedModel]], frozen=True):
    def run(self, report: Report) -> Iterator[list[CachedModel]]:
        from lmtui.models.catalog import cached_models

        yield cached_models()


class ListServedModels(StandaloneJob[list[ServedModel]], frozen=True):
    url: str

    def run(self, report: Report) -> Iterator[list[ServedModel]]:
        from lmtui.remote.connecting import served_models

        yield served_models(self.url, report)
