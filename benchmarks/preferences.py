"""DPO on our pairs that prefer short answers: the held-out accuracy, and the answers' lengths."""

import tempfile

from common import SMOL

import lmtui

QUESTIONS = (
    *("Why do cats purr?", "What is a volcano?", "How does a bicycle stay upright?"),
    *("Who was Cleopatra?", "What is the largest ocean?", "Why do we sleep?"),
    *("What does a compiler do?", "How is cheese made?"),
)


def mean_length(name):
    """Of greedy answers, up to 128 tokens."""
    settings = lmtui.Settings(temperature=0.0, max_tokens=128)
    with lmtui.load(name, backend="torch") as model:
        events = model.generate_many([(question, settings) for question in QUESTIONS])
        return sum(each.tokens for each in events if isinstance(each, lmtui.Done)) / len(QUESTIONS)


pairs = lmtui.read_preferences("short-answers")
tuned = lmtui.tune(
    SMOL, lmtui.Plan(output=tempfile.mkdtemp(), preferences=pairs, steps=20, batch=4)
)
print(f"first loss {tuned.steps[0].loss:.6f}, held-out accuracy {tuned.table[-1].score:.0%}")
print(f"{mean_length(SMOL):.1f} tokens an answer before, {mean_length(tuned.path):.1f} after")
print(tuned.path)
