"""Two sides that each write freely from one prompt."""

from collections.abc import Iterator

from lmtui.analysis.results import RaceStep, Side
from lmtui.backends.loading import for_a_while
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.progress import Report
from lmtui.prompts.building import Question, build_prompt


def race(
    prompt: str, first: Side, second: Side, chat: bool | None, report: Report
) -> Iterator[RaceStep]:
    """The noise depends on the seed and the place in the answer, so both get the same."""
    seed = first.settings.seeded().seed
    for number, side in enumerate((first, second)):
        with for_a_while(side.options, report) as model:
            built = build_prompt(model.tokenizer, Question(text=prompt, chat=chat))
            chat = built.chat
            request = Request.after(built.ids, side.settings.replace(seed=seed), top=5)
            for event in LocalRunner(model, report).generate([request]):
                if isinstance(event, Token):
                    yield RaceStep(number, event)
