"""The tuning rows of `lmtui bench gpu`: `tune`'s own job, on a checkpoint with random weights."""

import gc
import json
import random
import shutil
import string
import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from itertools import pairwise
from math import isfinite
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from lmtui.bench.budget import BenchFinding
from lmtui.models.options import ModelOptions
from lmtui.text.prompt import Conversation, Message
from lmtui.util import storage
from lmtui.util.progress import file_size, ignore

ROW_TOKENS, BATCH, STEPS = 512, 16, 4
_TEMPLATE = (
    "{% for each in messages %}<s>{{ each.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>{% endif %}"
)


def time_tuning(build: Callable[[], Any], device: str, scratch: Path) -> BenchFinding:
    """Times the steps of a LoRA on conversations, at the default batch."""
    if find_spec("peft") is None:
        return BenchFinding("PEFT is not installed", status="skipped")
    from lmtui.training.plan import Plan
    from lmtui.training.results import Step
    from lmtui.training.train import Tune

    is_card = device.startswith("cuda")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        model = build()
        size, dtype = model.get_memory_footprint(), str(model.dtype).removeprefix("torch.")
        if 1.2 * size > shutil.disk_usage(folder).free:
            return BenchFinding(f"it needs {file_size(size)} in {scratch.parent}", status="skipped")
        save_with_tokenizer(model, base := Path(folder) / "base")
        del model
        if is_card:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        # A long plan has no checkpoint among its first steps, and only those are run.
        chats = chats_of(ROW_TOKENS, 2 * BATCH)
        plan = Plan(output=f"{folder}/tuned", conversations=chats, batch=BATCH, limit=1)
        options = ModelOptions(model=str(base), backend="torch", device=device, dtype=dtype)
        ends, losses = [], []
        events: Any = Tune(options, plan).run(ignore)
        with closing(events):
            for step in (event for event in events if isinstance(event, Step)):
                ends.append(perf_counter())
                losses.append(step.loss)
                if len(ends) == STEPS:
                    break
    speed = BATCH * ROW_TOKENS / min(end - start for start, end in pairwise(ends))
    figures, result = {"tokens_per_s": speed}, f"{speed:,.0f} tokens/s"
    if is_card:
        figures["peak_bytes"] = peak = torch.cuda.max_memory_allocated(device)
        result += f", {file_size(peak)} at most"
    if not all(map(isfinite, losses)):
        return BenchFinding(f"{result}; the loss is not a number", figures, "failed")
    return BenchFinding(result, figures)


def chats_of(tokens: int, count: int) -> list[Conversation]:
    """Returns conversations of so many tokens: a token for each letter, and four marks."""
    chance, letters = random.Random(0), tokens // 2 - 2

    def text() -> str:
        return "".join(chance.choices(string.ascii_lowercase, k=letters))

    return [
        Conversation(messages=(Message("user", text()), Message("assistant", text())))
        for _ in range(count)
    ]


def save_with_tokenizer(model: Any, folder: Path) -> None:
    """Saves a model with a tokenizer in which each byte is a token."""
    model.save_pretrained(folder, max_shard_size="2GB")
    marks = ["<pad>", "<s>", "</s>"]
    names = [*marks, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(marks)
    storage.write_text(folder / "tokenizer.json", tokenizer.to_str())
    settings = {"eos_token": "</s>", "chat_template": _TEMPLATE}
    storage.write_text(folder / "tokenizer_config.json", json.dumps(settings))
