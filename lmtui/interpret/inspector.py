"""The Python API of the Inspect views. Each engine is imported only when it is the one in use."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Self

from msgspec import UNSET, structs

from lmtui.backends import loading
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.inspection.network import InspectedModel, ModelHandle, Text, Word
from lmtui.interpret import attention, classes, heads, lens, masks, patching, vectors
from lmtui.interpret.results import (
    Attention,
    Classes,
    Filled,
    Heads,
    Lens,
    Neighbours,
    Patching,
    Similarity,
)
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.models.rounding import rounding
from lmtui.result import Provenance, measure, measured, sha256
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, needing, recording_warnings
from lmtui.util.progress import Report, ignore


class Inspector(InspectedModel):
    """A causal model on either backend, or a masked one on PyTorch. `lmtui.inspect` opens one."""

    def __init__(
        self, info: ModelInfo, tokenizer: Tokenizer, subject: ModelHandle, adapter: str | None
    ) -> None:
        super().__init__(info.name, tokenizer, subject, adapter)
        self._info = info

    @property
    def info(self) -> ModelInfo:
        """The model, with what is applied to it."""
        return self._info.with_applied(self.intervention)

    def provenance(self, *texts: object, seed: int | None = None) -> Provenance:
        return Provenance.of(self.info, data={"text": sha256(texts)}, seeds=[seed])

    @classmethod
    def open(cls, options: ModelOptions, report: Report) -> Self:
        """`auto` is PyTorch here, for the unquantized model's numbers, unless it is a GGUF."""
        if options.capabilities.is_remote:
            raise LmtuiError(NEEDS_WEIGHTS)
        options.check_backend()
        if not options.is_gguf:
            checkpoint, tokenizer = loading.open_checkpoint(options, report)
            if options.capabilities.trains:  # PyTorch is not ruled out
                with needing("torch"):
                    from lmtui.inspection.torch_subject import load_subject
                with recording_warnings([]) as raised:
                    subject = load_subject(checkpoint, options, report)
                info = loading.describe(
                    options,
                    tokenizer,
                    checkpoint.adapter,
                    revision=checkpoint.revision,
                    backend="torch",
                    device=str(subject.model.device),
                    precision=subject.engine.split()[-1],
                    context=subject.context,
                    warnings=tuple(raised) or UNSET,
                )
                adapter = checkpoint.adapter.name if checkpoint.adapter else None
                return cls(info, tokenizer, subject, adapter)
            if checkpoint.is_masked:
                raise LmtuiError(
                    f"{checkpoint.name} is a masked model, and those run only on PyTorch. "
                    "Use --backend torch."
                )
        # The view has a context of its own, so the backend's is as small as can be.
        loaded = loading.load(structs.replace(options, context=2, draft=None), report)
        with closing(loaded.backend):
            return cls.of(loaded)

    @classmethod
    def of(cls, loaded: loading.LocalModel) -> Self:
        """The model that is loaded already, with no second copy."""
        subject = _SUBJECTS[loaded.info.backend](loaded)
        return cls(loaded.info, loaded.tokenizer, subject, loaded.info.adapter or None)

    def apply(self, *, steer: Steer = (), ablate: Ablate = ()) -> None:
        """Look at the model with these vectors added and these heads off, until the next call."""
        self.run_under(Intervention.of(steer, ablate))

    def neighbours(self, word: str, *, top: int = 10) -> Neighbours:
        return measure(lambda: vectors.neighbours(self, word, top), self.provenance(word))

    def similar(
        self, word: str, sentences: Sequence[str], *, layer: int | None = None
    ) -> Similarity:
        return measure(
            lambda: vectors.similarity(self, word, sentences, layer),
            self.provenance(word, *sentences),
        )

    def attention(
        self, text: str | list[int], *, layer: int | None = 1, head: int = 1
    ) -> Attention:
        """With `layer=None`, in the first layer that has attention."""
        return measure(lambda: attention.attention(self, text, layer, head), self.provenance(text))

    def lens(self, text: Text, *, position: int = -1, top: int = 5, answer: Word = None) -> Lens:
        """It follows `answer` through the layers: by default, what the model predicts."""
        return measure(lambda: lens.lens(self, text, position, top, answer), self.provenance(text))

    def heads(
        self, text: Text, *, answer: Word = None, versus: Word = None, report: Report = ignore
    ) -> Heads:
        """Each head's direct effect on the logit of `answer` less that of `versus`, and its
        induction and previous-token scores. The two default to the likeliest next tokens."""
        return measure(
            lambda: heads.head_map(self, text, answer, versus, rounding(self.info), report),
            self.provenance(text),
        )

    def patch(
        self,
        clean: Text,
        corrupt: Text,
        *,
        answer: Word = None,
        versus: Word = None,
        by: Sequence[str] = ("head",),
        report: Report = ignore,
    ) -> Patching:
        """Activation patching, by "head", by "position" in each layer, or both.

        `answer` defaults to the clean text's likeliest next token, and `versus` to the other's.
        """
        return deque(self.patches(clean, corrupt, answer, versus, by, report), 1)[0]

    def patches(
        self,
        clean: Text,
        corrupt: Text,
        answer: Word,
        versus: Word,
        by: Sequence[str],
        report: Report,
    ) -> Iterator[Patching]:
        """The same maps as they fill in."""
        maps = patching.patch(self, clean, corrupt, answer, versus, by, rounding(self.info), report)
        return measured(maps, self.provenance(clean, corrupt))

    def fill(self, text: str, *, top: int = 10, seed: int | None = None) -> Filled:
        """Guess each [MASK]. With a seed, mask 15% of the text at random and score the guesses."""
        fill = masks.fill if seed is None else partial(masks.fill_at_random, seed=seed)
        return measure(lambda: fill(self, text, top), self.provenance(text, seed=seed))

    def classify(self, text: str) -> Classes:
        return measure(lambda: classes.classify(self, text), self.provenance(text))


def _torch_subject(loaded: loading.LocalModel) -> ModelHandle:
    from lmtui.inspection.torch_subject import subject_of
    from lmtui.inspection.torch_view import HookedTorchModel

    backend: Any = loaded.backend
    name, model = loaded.info.name, backend.model

    def with_adapter() -> None:
        """The last request may have turned it off."""
        backend.apply(structs.replace(backend.intervention, adapter=True))

    subject = subject_of(name, model, causal=True)
    return subject._replace(open_view=partial(HookedTorchModel, name, model, with_adapter))


def _llama_subject(loaded: loading.LocalModel) -> ModelHandle:
    import llama_cpp

    from lmtui.backends.llama.interventions import target_of
    from lmtui.inspection.llama_view import HookedLlamaModel

    backend: Any = loaded.backend
    model, threads = backend.model, llama_cpp.llama_n_threads(backend.pointer)
    return ModelHandle(
        model,
        partial(HookedLlamaModel, loaded.info.name, model, threads),
        partial(target_of, loaded.info.name, model),
        engine=loaded.info.engine,
        context=llama_cpp.llama_model_n_ctx_train(model.pointer),
    )


_SUBJECTS = {"torch": _torch_subject, "llama": _llama_subject}
