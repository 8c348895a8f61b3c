"""`/command`: the shell command that repeats the open view's latest job.

The model's processes log each job, so a screen needs no code for this. A new kind of job takes a
case in `_command_for`, and a place in `_JOBS`.
"""

from functools import partial
from pathlib import Path

from lmtui.comparison.comparison import Compare, QuantizationSweep, Side
from lmtui.comparison.contrast import Contrast
from lmtui.comparison.drift import CompareLayers
from lmtui.comparison.perplexity import ScoreText
from lmtui.comparison.windows import Measured
from lmtui.eval.design import Design, Pending
from lmtui.eval.probe import Probe
from lmtui.eval.search import Search
from lmtui.eval.study.jobs import PlanStudy, RunStudy
from lmtui.inspection.job import Text, Word
from lmtui.interpret.anatomy import Summarize
from lmtui.interpret.attention import Attend
from lmtui.interpret.averaged.jobs import LookThroughTaskLens, MapTaskHeads, PatchTask
from lmtui.interpret.heads import MapHeads
from lmtui.interpret.lens import LookThroughLens
from lmtui.interpret.masks import Fill
from lmtui.interpret.patching import PatchActivations
from lmtui.interpret.steering.task_vectors import TryTaskVector
from lmtui.interpret.tokens import SplitText
from lmtui.interpret.vectors import CompareVectors, FindNeighbours
from lmtui.models.options import ModelOptions
from lmtui.render.lines import Line, paragraph
from lmtui.training.plan import Recipe
from lmtui.training.train import Pretrain, Tune
from lmtui.ui.actions import BaseView
from lmtui.ui.context import AppContext
from lmtui.ui.job_log import Logged
from lmtui.ui.repeating_answers import repeat_answer
from lmtui.ui.shell_command import ON_PYTORCH, ShellCommand
from lmtui.ui.views import CompareView, FewShotView, InspectView, TrainView
from lmtui.util import paths
from lmtui.util.errors import LmtuiError

_JOBS: dict[BaseView, tuple[type, ...]] = {
    FewShotView.WORKBENCH: (Probe,),
    FewShotView.RESULTS: (Pending,),
    FewShotView.HISTORY: (Pending,),
    FewShotView.STUDY: (PlanStudy, RunStudy),
    FewShotView.SEARCH: (Search,),
    FewShotView.TASK_VECTOR: (TryTaskVector,),
    CompareView.SCORE: (ScoreText,),
    CompareView.CONTRAST: (Contrast,),
    CompareView.SAME_TOKENS: (Compare, QuantizationSweep),
    CompareView.LAYERS: (CompareLayers,),
    CompareView.LADDER: (Compare, QuantizationSweep),
    InspectView.TOKENS: (SplitText,),
    InspectView.VECTORS: (CompareVectors, FindNeighbours),
    InspectView.ATTENTION: (Attend,),
    InspectView.LENS: (LookThroughLens, LookThroughTaskLens),
    InspectView.HEADS: (MapHeads, MapTaskHeads),
    InspectView.PATCHING: (PatchActivations, PatchTask),
    InspectView.FILL_MASK: (Fill,),
    InspectView.MODEL: (Summarize,),
    TrainView.PRETRAIN: (Pretrain,),
    TrainView.TUNING: (Tune,),
    TrainView.PREFERENCES: (Tune,),
}
_TO_INSPECT = (*ON_PYTORCH, "quant", "chat_template")
_OF_A_DESIGN = (
    *("shots", "orders", "variants", "balanced", "limit", "limit_seed", "first", "chat"),
    *("max_tokens", "thinking", "system", "thinking_tokens", "retrieve", "formats", "metric"),
    *("extract", "samples", "temperature", "rotate", "corrupt"),
)
_OF_A_PLAN = ("steps", "batch", "learning_rate", "seed", "shots", "limit", "first", "beta", "chat")


def show_command(context: AppContext, view: BaseView | None) -> None:
    """Shows the command, and copies it. `view` is None in Write."""
    folder = context.scratch or paths.inputs_dir()
    command = ShellCommand(folder)
    if view is None:
        repeat_answer(command, context)
    else:
        _command_for(command, _latest(context, view))
    if command.has_saved:
        command.notes.append(f"Its input is saved under {folder}, which only you can read.")
    context.app.copy_to_clipboard(str(command))
    context.app.show(
        "The command for the latest job, sent to your clipboard", partial(_page, command)
    )


def _page(command: ShellCommand, width: int) -> list[Line]:
    notes = [line for note in command.notes for line in ([], *paragraph(note, width))]
    return [*command.lines(width), *notes]


def _latest(context: AppContext, view: BaseView) -> Logged:
    """Returns the view's latest job. Where BERT stands beside the model, that is the model's."""
    for logged in context.jobs.latest(*_JOBS.get(view, ())):
        if isinstance(logged.job, Fill) or not getattr(logged.job, "masked", None):
            return logged
    raise LmtuiError("This view has run no job since the app started. Run one first.")


def _command_for(command: ShellCommand, logged: Logged) -> None:
    job, options = logged.job, logged.options
    inspecting = partial(command.model, options, _TO_INSPECT)
    match job:
        case Probe(task=task):
            command.named("next").text(task.text_of(job.row))
            command.flags(template=command.task_file(task), chat=job.chat, thinking=job.thinking)
            command.model(options).notes.append("It lists the next tokens, and not whole labels.")
        case Pending(design, [first, *others]):
            _experiment(command, design, options if first == logged.asked else first, others)
        case PlanStudy() | RunStudy():
            command.named("study", job.file).flags(dry_run=isinstance(job, PlanStudy) or None)
            command.fields(job.machine, ("device", "threads", "url"))
        case Search():
            command.named("optimize", command.task_file(job.task)).model(options)
            command.fields(job, ("shots", "budget", "limit", "seed", "vary", "chat", "thinking"))
            command.flags(system=job.system, words=[",".join(each) for each in job.words])
        case TryTaskVector():
            command.named("task-vector", command.task_file(job.task)).model(options)
            command.fields(job, ("shots", "seed", "limit", "chat"))
            command.flags(layers=tuple(job.layers) if job.layers else None)
        case ScoreText():
            _measuring(command, "score", job.text).model(options).fields(job, ("window", "stride"))
        case Contrast():
            _measuring(command, "score", job.text).flags(contrast=True).model(options)
        case Compare():
            _two_sides(_measuring(command, "compare", job.text), job.first, job.second)
            command.fields(job, ("window", "stride"))
            if job.ids:
                command.notes.append("The app read a session's tokens, and this reads their text.")
        case CompareLayers():
            _measuring(command, "compare", job.text).flags(layers=True)
            _two_sides(command, job.first, job.second)
        case QuantizationSweep(side=side):
            _measuring(command, "compare", job.text).flags(ladder=True).model(side.options)
            command.fields(job, ("window", "stride")).intervention(side.intervention)
        case SplitText(models=[first, *others]):
            command.named("tokens").text(job.text).model(first)
            command.flags(vs_model=[each.model for each in others])
        case FindNeighbours():
            inspecting().named("similar", job.word).flags(top=job.top)
        case CompareVectors():
            inspecting().named("similar", job.word, *job.sentences).flags(layer=job.layer)
        case Attend():
            inspecting().named("attention").text(_typed(job.text))
            command.flags(layer=job.layer, head=job.head)
        case LookThroughLens():
            inspecting().named("lens").text(_typed(job.text)).fields(job, ("position", "top"))
            _following(command, answer=job.answer)
        case MapHeads():
            inspecting().named("heads").text(_typed(job.text))
            _following(command, answer=job.answer, versus=job.versus)
        case PatchActivations(by=by):
            inspecting().named("patch", _typed(job.clean), _typed(job.corrupt))
            command.flags(by=[by] if isinstance(by, str) else list(by))
            _following(command, answer=job.answer, versus=job.versus)
        case LookThroughTaskLens(design):
            _over_task(inspecting().named("lens"), design)
        case MapTaskHeads(design, effects):
            _over_task(inspecting().named("heads"), design).flags(effect=list(effects))
        case PatchTask(design, by):
            _over_task(inspecting().named("patch"), design).flags(by=list(by))
        case Fill():
            command.named("fill").text(job.text).flags(random=job.seed, top=job.top)
            command.flags(model=job.masked or options.model)
            command.flags(vs_model=options.model if job.masked else None)
        case Summarize():
            command.named("model").model(job.options, ON_PYTORCH)
        case Pretrain():
            command.named("pretrain", command.saved("text.txt", job.text))
            command.flags(output=_another(job.output)).fields(job.recipe, Recipe.__struct_fields__)
            command.fields(job, ("device", "threads"))
        case Tune():
            _tuning(command, job)
    if hasattr(job, "intervention") and not isinstance(job, Fill):
        command.intervention(job.intervention)


def _typed(text: Text) -> str:
    if isinstance(text, str):
        return text
    raise LmtuiError(
        "These are a session's tokens. In Write, /export them as .openai.json, and give that "
        "file to the command with --messages."
    )


def _over_task(command: ShellCommand, design: Design) -> ShellCommand:
    return command.flags(task=command.task_file(design.task)).fields(design, ("chat", "thinking"))


def _following(command: ShellCommand, **tokens: Word) -> None:
    for name, token in tokens.items():
        if isinstance(token, int):
            command.notes.append(f"Add --{name} with the token that you chose, number {token}.")
        else:
            command.flags(**{name: token})


def _measuring(command: ShellCommand, name: str, text: Measured) -> ShellCommand:
    if isinstance(text, str):
        return command.named(name, command.saved("text.txt", text))
    return command.named(name).flags(messages=command.saved_chats(text.conversations))


def _two_sides(command: ShellCommand, first: Side, second: Side) -> None:
    one, other = first.options, second.options
    is_same = (one.model, one.adapter, one.revision) == (other.model, other.adapter, other.revision)
    command.model(one).intervention(first.intervention)
    command.flags(vs_model=None if is_same else other.model)
    command.flags(vs_backend=other.backend, vs_quant=other.quant)
    if not is_same and (other.adapter or other.revision):
        command.notes.append("The command gives side B no adapter and no revision.")
    if first.intervention != second.intervention:
        command.notes.append("The command steers and ablates both sides as side A.")


def _experiment(
    command: ShellCommand, design: Design, first: ModelOptions, others: list[ModelOptions]
) -> None:
    command.named("eval", command.task_file(design.task)).fields(design, _OF_A_DESIGN)
    if design.seeds != 1:  # a comma makes a list of seeds
        command.flags(seeds=design.seeds if isinstance(design.seeds, int) else (*design.seeds, ""))
    command.flags(pattern=[",".join(each) for each in design.patterns])
    command.flags(shot_rows=[",".join(map(str, each)) for each in design.shot_rows])
    command.flags(vs_template=list(map(command.task_file, design.templates)))
    command.model(first).flags(vs_model=[each.model for each in others])
    command.steering(design.steer, design.ablate)
    if others:
        command.notes.append("The command runs every model on the backend of the first.")


def _tuning(command: ShellCommand, job: Tune) -> None:
    plan = job.plan
    if plan.task:
        command.named("tune", command.task_file(plan.task))
    elif plan.preferences:
        pairs = command.saved_rows("pairs.jsonl", (each.as_row() for each in plan.preferences))
        command.named("tune", pairs).flags(preferences=True)
    elif plan.conversations:
        command.named("tune", command.saved_chats(plan.conversations)).flags(messages=True)
    else:
        command.named("tune", command.saved("text.txt", plan.text))
    command.flags(output=_another(plan.output)).fields(plan, _OF_A_PLAN)
    command.model(job.options, (*ON_PYTORCH, "chat_template", "bits"))


def _another(folder: str) -> str:
    """Returns a folder for the repeated run, since the first run's is taken."""
    return f"{Path(folder).name}-again"
