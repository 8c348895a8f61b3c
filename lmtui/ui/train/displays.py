"""What each view of the Train screen shows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from lmtui.render import bars, experiments, training
from lmtui.render.display import Contents, Display
from lmtui.render.lines import Line, beside, fit, paragraph
from lmtui.result import Result
from lmtui.training.results import upturn_warning
from lmtui.ui.train.controller import TrainController
from lmtui.ui.train.pretraining import PretrainingController, PretrainingRun
from lmtui.ui.train.tuning import PreferencesController, TuningController
from lmtui.ui.views import TrainView

KeyOf = Callable[[str], str]
_SAMPLE_ROWS = 4
_WIDEST_BARS = 44


def contents(own: TrainController) -> Contents:
    """Returns what the open view shows."""
    key_of = own.app.key_of
    if own.view is TrainView.PRETRAIN:
        return _pretraining(own.pretraining, key_of)
    if own.view is TrainView.TUNING:
        return _tuning(own.tuning, key_of)
    return _preferences(own.preferences, key_of, own.context.preferences_dir)


def _advice(title: str, told: str, role: str = "dim") -> Contents:
    return Contents(title, "", None, told, lambda width, _: Display(paragraph(told, width, role)))


def _offer(title: str, deed: str, more: str) -> Contents:
    """Returns an empty view: the one thing to run, and a word on the rest."""

    def build(width: int, height: int) -> Display:
        return Display([*paragraph(f"Press {deed}", width, ""), [], *paragraph(more, width)])

    return Contents(title, "", None, deed, build)


def _caveats(result: Result, width: int) -> list[Line]:
    lines = [line for each in result.warnings for line in paragraph(f"! {each}", width, "warn")]
    summary = result.provenance.summary
    return lines + paragraph(summary, width) if summary else lines


def _pretraining(own: PretrainingController, key_of: KeyOf) -> Contents:
    run, is_running = own.last, own.is_running
    if run is None or run.setup is None:
        if is_running:
            return _advice("Pretraining", "Starting PyTorch…")
        source = Path(own.form["text"]).name or "a page of text"
        kind = "BERT" if own.form["objective"] == "masked" else "GPT"
        return _offer(
            "Pretraining",
            f"{key_of('run_empty')} to train a small {kind} from nothing, on {source}.",
            "Its bars begin flat, and sharpen as it learns. "
            f"{key_of('settings')} chooses the text and the recipe.",
        )
    kind = "GPT" if run.recipe.objective == "causal" else "BERT"
    title = f"A {kind} on {Path(run.source).name or 'the sample text'}"
    notes = _notes(run, is_running, key_of("run"))
    key = (len(run.checkpoints), own.checkpoint, own.preview, own.preview_problem, notes)
    build = partial(_pretraining_display, own, run, notes)
    return Contents(title, training.setup_line(run.setup), run.folder, key, build)


def _notes(run: PretrainingRun, is_running: bool, key: str) -> list[tuple[str, str]]:
    notes = []
    if run.result.warnings:
        notes += [(f"! {each}", "warn") for each in run.result.warnings]
    elif warning := upturn_warning(run.checkpoints):
        notes.append((f"! {warning}", "warn"))
    if run.setup and run.validation:
        notes.append((training.validation_summary(run.setup, run.validation), ""))
        if summary := run.result.provenance.summary:
            notes.append((summary, "dim"))
    elif not is_running:
        notes.append((f"! {run.problem or f'It was stopped. {key} goes on.'}", "warn"))
    return notes


def _pretraining_display(
    own: PretrainingController,
    run: PretrainingRun,
    notes: list[tuple[str, str]],
    width: int,
    height: int,
) -> Display:
    foot = [line for text, role in notes for line in paragraph(text, width, role)]
    if own.checkpoint is None or run.setup is None:
        return Display(foot)
    rows = max(min(height - len(foot) - _SAMPLE_ROWS - 2, height * 3 // 5), 6)
    side = min(width * 2 // 5, _WIDEST_BARS)
    size = (width - side - 2, rows)
    curves = training.loss_curves(run.setup, run.checkpoints, size, own.checkpoint.step)
    right: list[Line] = paragraph(own.preview_problem or "Opening the checkpoint…", side)
    text: list[Line] = []
    if own.preview:
        checkpoint, preview = own.preview
        lead = bars.lead_in(preview.prompt, side)
        if run.recipe.objective == "masked":
            lead = [(fit(preview.prompt, side), "dim italic")]
        right = [lead, *bars.guesses(preview.candidates[: rows - 2], side, axis=1.0)]
        text = [[(training.checkpoint_line(checkpoint), "title")], *training.sample(preview, width)]
    room = max(height - rows - len(foot), 2)
    return Display([*beside([curves, right], width - side), *foot, *text[:room]])


def _tuning(own: TuningController, key_of: KeyOf) -> Contents:
    last, is_running = own.last, own.is_running
    if not last.outcomes and is_running:
        return _advice("Fine-tuning", "Loading the model…")
    if not last.outcomes:
        return _offer(
            "Fine-tuning",
            f"{key_of('run_empty')} to fine-tune the model on the workbench's task.",
            "You get its accuracy beside zero-shot and few-shot prompts. "
            f"{key_of('run')} also offers a text, conversations or preferences.",
        )

    def build(width: int, height: int) -> Display:
        if last.folder:
            state = paragraph(f"{last.model}, saved in {last.folder}", width)
        elif is_running:
            state = paragraph(last.model, width)
        else:
            told = last.problem or f"The run on {last.model} was stopped before its end."
            state = paragraph(f"! {told}", width, "warn")
        lines = [
            *state,
            *experiments.outcome_table(last.outcomes, width),
            *_caveats(last.result, width),
            [],
        ]
        room = max(min(height - len(lines), 16), 5)
        return Display([*lines, *training.tuning_plot(last.steps, width, room)])

    key = (id(last), len(last.steps), len(last.outcomes), last.result, is_running)
    return Contents(last.subject, "", None, key, build)


def _preferences(own: PreferencesController, key_of: KeyOf, folder: Path) -> Contents:
    pairs, title = own.pairs, "Your preferences"
    if own.problem:
        return _advice(title, own.problem, "bad")
    if not pairs:
        return _offer(
            title,
            f"{key_of('run_empty')} to teach the model by DPO to prefer short answers.",
            "In Write, make a second branch or answer, and press p on the better one. Each such "
            "choice is kept here, as a pair of your own.",
        )

    def build(width: int, height: int) -> Display:
        return Display(table=training.preference_table(pairs, width))

    return Contents(title, str(folder), len(pairs), pairs, build)
