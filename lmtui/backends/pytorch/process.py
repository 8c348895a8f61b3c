"""The settings that PyTorch and transformers keep for the whole process."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import transformers

from lmtui.util import machine, process

_LOGGERS = ("transformers", "bitsandbytes")


def use_threads(asked: int | None) -> None:
    """Sets PyTorch's thread count. A script that asks for none keeps its own."""
    if asked or machine.asked_threads() or process.is_ours:
        torch.set_num_threads(asked or machine.default_threads())


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Runs on this many threads, or as many as there are, and then goes back to those."""
    before = torch.get_num_threads()
    try:
        if count and count != before:
            torch.set_num_threads(count)
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' advice and progress bars for a while."""
    with ExitStack() as undo:
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        before = transformers.logging.set_tqdm_hook(
            lambda bar, arguments, named: bar(*arguments, **named | {"disable": True})
        )
        undo.callback(transformers.logging.set_tqdm_hook, before)
        yield


@contextmanager
def without_trace() -> Iterator[None]:
    """Runs quietly, and then puts back the thread count and PyTorch's random generators."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with quietly(), using_threads(None), torch.random.fork_rng(cards):
        yield
