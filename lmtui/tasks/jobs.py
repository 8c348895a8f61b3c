"""The jobs that turn a question into a prompt."""

from collections.abc import Iterator

from msgspec import structs

from lmtui.jobs import Job, LoadedModel
from lmtui.tasks.building import Question, build_prompt
from lmtui.text.prompt import Prompt
from lmtui.util.errors import LmtuiError


class Render(Job[Prompt], frozen=True):
    question: Question

    def run(self, model: LoadedModel) -> Iterator[Prompt]:
        yield render(model, self.question)


class FindLeftOut(Job[list[int]], frozen=True):
    """The places, in the question's history, of the messages that the chat template drops."""

    question: Question

    def run(self, model: LoadedModel) -> Iterator[list[int]]:
        """Each message is replaced by a marker, which the prompt then holds or lacks."""
        from lmtui.text.prompt import Message

        history = self.question.history
        markers = [f"earlier{at}message" for at in range(len(history))]
        marked = tuple(
            Message(each.role, text) for each, text in zip(history, markers, strict=True)
        )
        text = render(model, structs.replace(self.question, history=marked, images=())).text
        yield [at for at, marker in enumerate(markers) if marker not in text]


def render(model: LoadedModel, question: Question) -> Prompt:
    """Builds the exact prompt that this model gets for a question."""
    vision = None
    if question.all_images:
        from lmtui.backends.vision import needs_pytorch

        if model.info.capabilities.is_remote:
            raise LmtuiError(needs_pytorch(model.info.capabilities.title))
        vision = model.local.backend.require_vision()
    prompt = build_prompt(model.tokenizer, question, vision)
    return structs.replace(prompt, vocabulary=model.info.vocabulary_key)
