"""Two sides that each write freely from one prompt."""

from collections.abc import Iterator

from msgspec import Struct, structs

from lmtui.comparison.comparison import Side
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.jobs import StandaloneJob
from lmtui.result import Provenance, Result, sha256
from lmtui.tasks.building import Question, build_prompt
from lmtui.util.progress import Report


class RaceStep(Struct, frozen=True, tag_field="event", tag="step"):
    side: int
    token: Token


class FreeRun(Result, frozen=True, tag_field="event", tag="free_run"):
    """What two sides wrote from one prompt."""

    first: list[Token]
    second: list[Token]
    divergence: int | None
    """The place of the first token that differs."""


class Race(StandaloneJob[FreeRun | RaceStep], frozen=True):
    """Gives each token as it is written, then the whole. Both sides draw with the same noise."""

    prompt: str | Question
    first: Side
    second: Side

    def run(self, report: Report) -> Iterator[FreeRun | RaceStep]:
        from lmtui.backends.loading import for_a_while
        from lmtui.decoding.runner import LocalRunner

        question = Question(text=self.prompt) if isinstance(self.prompt, str) else self.prompt
        seed, models = self.first.settings.seeded().seed, []
        written: tuple[list[Token], list[Token]] = ([], [])
        for number, side in enumerate((self.first, self.second)):
            with for_a_while(side.options, report) as model:
                runner = LocalRunner(model, report).with_intervention(side.intervention)
                models.append(runner.info)
                built = build_prompt(model.tokenizer, question)
                question = structs.replace(question, chat=built.chat)  # the first side decides
                request = Request.after(
                    built.ids,
                    side.settings.replace(seed=seed),
                    top=5,
                    stop=built.stop,
                    tools=built.tools,
                    chat_template=built.chat_template,
                )
                for event in runner.generate([request]):
                    if isinstance(event, Token):
                        written[number].append(event)
                        yield RaceStep(number, event)
        asked = built.text if question.conversation else question.text
        provenance = Provenance.of(*models, data={"prompt": sha256(asked)}, seeds=[seed])
        yield FreeRun(*written, divergence(*written), provenance=provenance)


def divergence(first: list[Token], second: list[Token]) -> int | None:
    """Returns the place of the first token at which two texts part."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a.candidate.piece != b.candidate.piece), None)
