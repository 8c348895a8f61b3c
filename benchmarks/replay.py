"""Replaying a 200-token answer whose baseline is there, beside writing it again under the change.

python benchmarks/replay.py [llama|torch] [ROUNDS]
"""

import sys
from itertools import count

from common import SMOL, show

import lmtui
from lmtui.bench.peers import alternate, rate

PROMPT = "Write a long story about a lighthouse keeper."
TOKENS = 200
BACKEND = sys.argv[1] if len(sys.argv) > 1 else "llama"
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 3

with lmtui.load(SMOL, backend=BACKEND) as model:
    never_ends = sorted(model.tokenizer.end_ids)
    own = {"seed": 1, "temperature": 0.7, "top_p": 0.95, "max_tokens": TOKENS, "ban": never_ends}
    replayer = lmtui.replayer(model, PROMPT, **own)
    assert len(replayer.replay().tokens) == TOKENS
    numbers = count(1)

    def contest(work, change):
        """Each call has a change of its own, so that no side finds its rows from the last."""

        def replay():
            return rate(lambda: replayer.replay(**change(next(numbers))), TOKENS)

        def write():
            return rate(lambda: list(model.generate(PROMPT, **own | change(next(numbers)))), TOKENS)

        show(alternate(f"{model.info.engine}, {work}", "writing again", (replay, write), ROUNDS))

    contest("a setting", lambda number: {"temperature": 0.8 + number / 100})
    contest("the system prompt", lambda number: {"system": f"You are storyteller {number}."})
