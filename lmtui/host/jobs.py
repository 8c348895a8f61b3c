"""The jobs that the model process takes. `handlers` does them."""

from lmtui.analysis.results import Comparison, Continuation, FreeRun, RaceStep, Score, Side
from lmtui.backends.intervention import UNCHANGED, Intervention, Steering
from lmtui.decoding.events import (
    BeamStep,
    Candidate,
    Change,
    Done,
    Explanation,
    Origin,
    Prediction,
    Token,
)
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.explain.results import Agreement, Attribution, Confidence
from lmtui.explain.subject import Options, Subject
from lmtui.fewshot.design import Design
from lmtui.fewshot.harness.plan import HarnessPlan, HarnessResults
from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.results import Method, Run
from lmtui.fewshot.search.plan import Found, Search, Trial
from lmtui.host.wire import Job
from lmtui.inspection.results import (
    Anatomy,
    Attention,
    Drift,
    Filled,
    Heads,
    Lens,
    Neighbours,
    Patching,
    Similarity,
    Split,
    TokenLens,
)
from lmtui.models.catalog import CachedModel, ServedModel
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.prompts.building import Question
from lmtui.prompts.task import Row, Task
from lmtui.steering.pairs import Pair
from lmtui.steering.results import TaskVectorPlan, TaskVectorResult
from lmtui.text.prompt import Prompt
from lmtui.training.plan import Plan, Pretraining
from lmtui.training.results import Gains, Outcome, Pretrained, Preview, Setup, Snapshot, Step, Tuned


class Load(Job[ModelInfo], frozen=True):
    options: ModelOptions


class Render(Job[Prompt], frozen=True):
    question: Question


class FindLeftOut(Job[list[int]], frozen=True):
    """The places, in the question's history, of the messages that the chat template drops."""

    question: Question


class Detokenize(Job[list[bytes]], frozen=True):
    ids: list[int]
    vocabulary: str = ""


class Generate(Job[Token | BeamStep | Done], frozen=True):
    requests: list[Request]
    limit: int | None = None
    """Pause each request after this many tokens. One that is paused sends no `Done`."""
    pace: float = 0.0
    """The fewest seconds between tokens."""


class TeacherForce(Job[Token], frozen=True):
    """Add the given tokens, then the given text, each token with its bars."""

    request: Request
    origin: Origin
    tokens: list[int] = []
    text: str = ""


class TeacherForceMany(Job[Token], frozen=True):
    """Several continuations of one request. A token's `sample` says which it belongs to."""

    request: Request
    origin: Origin
    continuations: list[list[int]]


class Predict(Job[Prediction], frozen=True):
    request: Request
    also: int | None = None


class SearchBeams(Job[BeamStep], frozen=True):
    request: Request


class SearchVocabulary(Job[list[Candidate]], frozen=True):
    request: Request
    query: str


class Explain(Job[Explanation], frozen=True):
    request: Request
    token: int


class FindChange(Job[Change], frozen=True):
    request: Request
    tokens: list[tuple[int, int | None]]
    """Each with the key, in `earlier`, of the settings that drew it."""
    earlier: dict[int, Settings]
    same_logits: bool = True
    """Whether they were all written under the request's intervention."""


class MakeVector(Job[bytes], frozen=True):
    """It gives the contents of a control-vector GGUF."""

    pairs: list[Pair]


class MeasureVector(Job[float], frozen=True):
    """The strength at which it is useful. It fails if the vector does not fit the model."""

    vector: Steering


class TryIntervention(Job[bool], frozen=True):
    """It fails if the model cannot run under it."""

    intervention: Intervention


class TryTaskVector(Job[TaskVectorResult], frozen=True):
    plan: TaskVectorPlan


class Attribute(Job[Attribution], frozen=True):
    subject: Subject
    options: Options


class AttributeLabel(Job[Attribution], frozen=True):
    task: Task
    row: Row
    chat: bool | None
    options: Options
    intervention: Intervention = UNCHANGED


class MeasureConfidence(Job[Confidence], frozen=True):
    request: Request
    question: str
    samples: int
    agreement: Agreement
    answer: str | None


class Probe(Job[PromptAnalysis], frozen=True):
    task: Task
    row: Row
    chat: bool | None
    thinking: bool | None = None
    max_tokens: int | None = None
    intervention: Intervention = UNCHANGED


class RunHarness(Job[HarnessResults], frozen=True):
    plan: HarnessPlan
    intervention: Intervention = UNCHANGED


class RunExperiment(Job[Run], frozen=True):
    design: Design


class Optimize(Job[Trial | Found], frozen=True):
    search: Search
    intervention: Intervention = UNCHANGED


class ScoreText(Job[Score], frozen=True):
    text: str
    detail: int
    intervention: Intervention


class Contrast(Job[Continuation], frozen=True):
    text: str
    seed: int
    intervention: Intervention


class FindNeighbours(Job[Neighbours], frozen=True):
    word: str
    masked: str | None
    """The masked model to look into, in place of the loaded one."""


class CompareVectors(Job[Similarity], frozen=True):
    word: str
    sentences: list[str]
    masked: str | None
    intervention: Intervention = UNCHANGED


class Attend(Job[Attention], frozen=True):
    text: str | list[int]
    layer: int | None
    """None for the first layer that attends."""
    head: int
    masked: str | None
    intervention: Intervention = UNCHANGED
    vocabulary: str = ""


class LookThroughLens(Job[Lens], frozen=True):
    text: str | list[int]
    position: int
    intervention: Intervention = UNCHANGED
    answer: int | None = None
    """The token to follow, in place of the likeliest."""
    vocabulary: str = ""


class ReadLens(Job[TokenLens], frozen=True):
    """How a token formed after the request's text, in `rows` of the layers."""

    request: Request
    token: int | None
    rows: int
    top: int


class PeekLens(Job[TokenLens], frozen=True):
    """The same for a late token of a text that is being written. It may send nothing."""

    is_aside = True

    ids: list[int]
    intervention: Intervention
    rows: int
    top: int
    vocabulary: str = ""


class CloseLens(Job[TokenLens], frozen=True):
    """The passes are tapped no more. It sends nothing."""

    is_aside = True


class MapHeads(Job[Heads], frozen=True):
    text: str
    answer: str | int | None
    versus: str | int | None
    intervention: Intervention
    vocabulary: str = ""


class PatchActivations(Job[Patching], frozen=True):
    clean: str
    corrupt: str
    answer: str | int | None
    versus: str | int | None
    by: str
    intervention: Intervention
    vocabulary: str = ""


class Fill(Job[Filled], frozen=True):
    text: str
    seed: int | None
    masked: str


# The rest load what they need, and run in a process that holds no model.


class SplitText(Job[list[Split]], frozen=True):
    text: str
    models: list[ModelOptions]


class Summarize(Job[Anatomy], frozen=True):
    options: ModelOptions


class RunExperimentOn(Job[Run], frozen=True):
    design: Design
    options: ModelOptions


class Compare(Job[Comparison], frozen=True):
    text: str
    first: Side
    second: Side
    ids: list[int] | None
    vocabulary: str


class CompareLayers(Job[Drift], frozen=True):
    text: str
    first: Side
    second: Side


class QuantizationSweep(Job[Comparison], frozen=True):
    """The ladder of quantizations."""

    text: str
    side: Side


class Race(Job[FreeRun | RaceStep], frozen=True):
    prompt: str
    first: Side
    second: Side


class Tune(Job[Step | Outcome | Tuned], frozen=True):
    options: ModelOptions
    plan: Plan


class Pretrain(Job[Setup | Snapshot | Pretrained], frozen=True):
    plan: Pretraining


class PreviewCheckpoint(Job[Preview], frozen=True):
    folder: str
    prompt: str
    seed: int
    excerpt: str


class MeasureGains(Job[Gains], frozen=True):
    prompt: str
    options: ModelOptions
    settings: Settings


class Rescore(Job[str], frozen=True):
    """Keeps a kept experiment again, graded anew, and gives the new one's id."""

    id: str
    metric: str
    extract: str


class SaveReport(Job[str], frozen=True):
    """A figure or a table, by the file's name."""

    runs: list[Run]
    method: Method
    path: str


class ListModels(Job[list[CachedModel]], frozen=True):
    pass


class ListServedModels(Job[list[ServedModel]], frozen=True):
    url: str
