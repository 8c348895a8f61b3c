"""Two sides that each write freely from one prompt."""

from collections.abc import Iterator

from lmtui.backends.loading import for_a_while
from lmtui.comparison.results import FreeRun, RaceStep, Side, divergence
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.result import Provenance, measure, sha256
from lmtui.tasks.building import Question, build_prompt
from lmtui.util.progress import Report


def race(
    prompt: str, first: Side, second: Side, chat: bool | None, report: Report
) -> Iterator[RaceStep | FreeRun]:
    """Each token as it is written, then the whole. Both sides draw with the same noise."""
    seed, models = first.settings.seeded().seed, []
    written: tuple[list[Token], list[Token]] = ([], [])
    for number, side in enumerate((first, second)):
        with for_a_while(side.options, report) as model:
            runner = LocalRunner(model, report).with_intervention(side.intervention)
            models.append(runner.info)
            built = build_prompt(model.tokenizer, Question(text=prompt, chat=chat))
            chat = built.chat
            request = Request.after(built.ids, side.settings.replace(seed=seed), top=5)
            for event in runner.generate([request]):
                if isinstance(event, Token):
                    written[number].append(event)
                    yield RaceStep(number, event)
    provenance = Provenance.of(*models, data={"prompt": sha256(prompt)}, seeds=[seed])
    yield measure(lambda: FreeRun(*written, divergence(*written)), provenance)
