"""The passes and tokens that a few-shot experiment takes on each model, on PyTorch.

python benchmarks/sharing.py MODEL...

Only a model's architecture and tokenizer matter here, so tiny random checkpoints will do.
"""

import sys

import lmtui

for name in sys.argv[1:]:
    with lmtui.load(name, backend="torch") as model:
        backend = model.local.backend
        for task in ("sentiment", "topic"):
            backend.reset()
            passes, tokens = backend.passes, backend.tokens_read
            (run,) = model.evaluate(task, first=40, chat=False).runs
            print(
                f"{model.info.short_name}, {task}, {len(run.items)} items: "
                f"{backend.passes - passes} passes, {backend.tokens_read - tokens:,} tokens"
            )
