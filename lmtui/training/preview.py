"""What one checkpoint makes of a prompt: its bars, and a sample. They come from its folder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.comparison.windows import sample_text
from lmtui.decoding.events import Guess, Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.training.plan import Recipe
from lmtui.training.results import PRETRAINING_RECORD, Preview
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner
    from lmtui.interpret.inspector import Inspector

_TOP = 20
_SAMPLE_TOKENS = 160
_MIN_P = 0.02
"""A young model still gives a little to each of the bytes that its text never had."""
_MASK = "[MASK]"


class PreviewCheckpoint(StandaloneJob[Preview], frozen=True):
    """Runs a pretrained checkpoint on one CPU thread, since training may have the rest."""

    folder: str
    prompt: str = ""
    seed: int = 0
    excerpt: str = ""
    """A text in which a BERT guesses at hidden tokens, and the source of the default prompt."""
    intervention: Intervention = UNCHANGED
    quiet: bool = True
    """Whether to report no progress, as when training has the status line."""

    def run(self, report: Report) -> Iterator[Preview]:
        from lmtui.backends.loading import for_a_while
        from lmtui.decoding.runner import LocalRunner
        from lmtui.interpret.inspector import Inspector
        from lmtui.models.checkpoint import Checkpoint
        from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer

        report = ignore if self.quiet else report
        checkpoint = Checkpoint(self.folder, report)
        try:
            recipe = msgspec.convert(checkpoint.read(PRETRAINING_RECORD).get("recipe"), Recipe)
        except msgspec.ValidationError:
            raise LmtuiError(
                f"{self.folder} was not made by `lmtui pretrain`: it has no {PRETRAINING_RECORD}."
            ) from None
        tokenizer = CheckpointTokenizer(checkpoint)
        ids = tokenizer.encode(self.excerpt or sample_text())[: recipe.context - 2]
        excerpt = tokenizer.decode(ids).rstrip("\N{REPLACEMENT CHARACTER}")
        options = ModelOptions(model=self.folder, backend="torch", device="cpu", threads=1)
        if checkpoint.is_masked:
            inspector = Inspector.open(options, report)
            inspector.apply(steer=self.intervention.steering, ablate=self.intervention.ablated)
            yield _fill(inspector, self.prompt, excerpt, self.seed)
            return
        with for_a_while(options, report) as model:
            runner = LocalRunner(model, report).with_intervention(self.intervention)
            shown = _write(runner, self.prompt or excerpt[: len(excerpt) // 2], self.seed)
        yield shown


def _write(runner: "Runner", prompt: str, seed: int) -> Preview:
    """Samples a continuation. When the context is full, it goes on from the later half."""
    context, tokenizer = runner.info.context, runner.tokenizer
    given = tokenizer.encode(prompt or "\n")[1 - context :]
    likeliest = runner.predict(Request.after(given, top=_TOP)).candidates
    window, written = given, list[int]()
    while len(written) < _SAMPLE_TOKENS:
        left = _SAMPLE_TOKENS - len(written)
        settings = Settings(seed=seed + len(written), max_tokens=left, min_p=_MIN_P)
        events = runner.generate([Request.after(window, settings, top=1)])
        written += [each.id for each in events if isinstance(each, Token)]
        window = (given + written)[-context // 2 :]
    prompt, sample = tokenizer.decode(given), tokenizer.join(written).decode(errors="replace")
    candidates = [Guess(each.id, each.text, each.p) for each in likeliest]
    return Preview(prompt, candidates, [(prompt, "given"), (sample, "written")])


def _fill(inspector: "Inspector", prompt: str, excerpt: str, seed: int) -> Preview:
    """Fills the masks of the prompt and the excerpt. A prompt with none gets one at its end."""
    excerpt = excerpt.replace(_MASK, "")
    if not prompt:
        middle = len(excerpt) // 2
        prompt = excerpt[middle // 2 : middle] + _MASK + excerpt[middle + 1 : middle * 3 // 2]
    elif _MASK not in prompt.upper():
        prompt += _MASK
    shown = Preview(prompt, inspector.fill(prompt, top=_TOP).masks[0].candidates, [])
    if excerpt.strip():
        filled = inspector.fill(excerpt, seed=seed)
        for mask in filled.masks:
            best = mask.candidates[0]
            is_right = mask.hidden is not None and best.id == mask.hidden.id
            shown.sample.append((mask.before, "given"))
            shown.sample.append((best.text, "right" if is_right else "wrong"))
        shown.sample.append((filled.after, "given"))
    return shown
