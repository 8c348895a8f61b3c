"""What one checkpoint makes of a prompt: its bars, and a sample. They come from its folder."""

import msgspec

from lmtui.backends.loading import for_a_while
from lmtui.comparison.results import Guess, sample_text
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.interpret.inspector import Inspector
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.training.plan import Recipe
from lmtui.training.results import PRETRAINING_RECORD, Preview
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

_TOP = 20
_SAMPLE_TOKENS = 160
_MASK = "[MASK]"


def preview(folder: str, prompt: str, seed: int, excerpt: str, report: Report) -> Preview:
    """Runs a checkpoint on one CPU thread, since training may have the rest."""
    checkpoint = Checkpoint(folder, report)
    try:
        recipe = msgspec.convert(checkpoint.read(PRETRAINING_RECORD).get("recipe"), Recipe)
    except msgspec.ValidationError:
        raise LmtuiError(
            f"{folder} was not made by `lmtui pretrain`: it has no {PRETRAINING_RECORD}."
        ) from None
    tokenizer = CheckpointTokenizer(checkpoint)
    excerpt = tokenizer.decode(
        tokenizer.encode(excerpt or sample_text())[: recipe.context - 2]
    ).rstrip("\N{REPLACEMENT CHARACTER}")
    options = ModelOptions(model=folder, backend="torch", device="cpu", threads=1)
    if checkpoint.is_masked:
        return _fill(Inspector.open(options, report), prompt, excerpt, seed)
    with for_a_while(options, report) as model:
        return _write(LocalRunner(model, report), prompt or excerpt[: len(excerpt) // 2], seed)


def _write(runner: LocalRunner, prompt: str, seed: int) -> Preview:
    """When the context is full, the sample goes on from the later half of it."""
    context, tokenizer = runner.info.context, runner.tokenizer
    given = tokenizer.encode(prompt or "\n")[1 - context :]
    likeliest = runner.predict(Request.after(given, top=_TOP)).candidates
    window, written = given, list[int]()
    while len(written) < _SAMPLE_TOKENS:
        settings = Settings(seed=seed + len(written), max_tokens=_SAMPLE_TOKENS - len(written))
        events = runner.generate([Request.after(window, settings, top=1)])
        written += [each.id for each in events if isinstance(each, Token)]
        window = (given + written)[-context // 2 :]
    prompt, sample = tokenizer.decode(given), tokenizer.join(written).decode(errors="replace")
    candidates = [Guess(each.id, each.text, each.p) for each in likeliest]
    return Preview(prompt, candidates, [(prompt, "given"), (sample, "written")])


def _fill(inspector: Inspector, prompt: str, excerpt: str, seed: int) -> Preview:
    """A prompt that has no mask gets one at its end."""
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
