"""The jobs of this package."""

from collections.abc import Iterator

from lmtui.backends.intervention import Steering
from lmtui.interpret.jobs import inspector_of
from lmtui.interpret.steering.pairs import ContrastPair
from lmtui.interpret.steering.results import TaskVectorPlan, TaskVectorResult
from lmtui.jobs import Job, LoadedModel


class MakeVector(Job[bytes], frozen=True):
    """It gives the contents of a control-vector GGUF."""

    pairs: list[ContrastPair]

    def run(self, model: LoadedModel) -> Iterator[bytes]:
        from lmtui.backends import control_vector
        from lmtui.interpret.steering.making import make_vector

        network, target = inspector_of(model), model.local.backend.target
        made, _ = make_vector(network, target, self.pairs, None, model.report)
        yield control_vector.encode(made)


class MeasureVector(Job[float], frozen=True):
    """The strength at which it is useful. It fails if the vector does not fit the model."""

    vector: Steering

    def run(self, model: LoadedModel) -> Iterator[float]:
        from lmtui.interpret.steering.calibration import strength_for

        network, target = inspector_of(model), model.local.backend.target
        yield strength_for(network, target, self.vector, model.report)


class TryTaskVector(Job[TaskVectorResult], frozen=True):
    plan: TaskVectorPlan

    def run(self, model: LoadedModel) -> Iterator[TaskVectorResult]:
        from lmtui.interpret.steering.task_vectors import TaskVectorExperiment

        yield from TaskVectorExperiment(self.plan).run(
            inspector_of(model), model.info, model.report
        )
