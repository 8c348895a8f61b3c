"""The rows of `lmtui bench gpu`, and the timing of decoding."""

import gc
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers

from lmtui.backends.intervention import Intervention, Steering
from lmtui.backends.pytorch.loading import cached_per_token
from lmtui.backends.pytorch.placement import choose_dtype
from lmtui.bench.budget import BenchFinding, BenchTrial
from lmtui.bench.gpu_checks import CHECKED, check
from lmtui.bench.gpu_tuning import time_tuning
from lmtui.bench.peers import rate, transformers_generate
from lmtui.bench.random_models import TIMED, Mode, random_model, runner_for, slowdown
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.util import machine
from lmtui.util.errors import OutOfMemoryError
from lmtui.util.progress import file_size

SHORT, LONG, TOKENS, BATCH, ROUNDS = 512, 16_000, 128, 32, 3
_SPARE = 2_000_000_000
"""What decoding needs besides the weights and the cache."""
_SMALL_CARD = 24 * 2**30
"""What tuning is held to."""


class GpuBench:
    """Holds one model and one runner at a time, which rows that follow each other share."""

    def __init__(self, device: str, scratch: Path) -> None:
        self._device, self._scratch, self._dtype = device, scratch, choose_dtype(device)
        self._is_card = device.startswith("cuda")
        self._models: dict[str, Any] = {}
        self._runners: dict[tuple[str, Mode], LocalRunner] = {}
        self._alone: dict[str, float] = {}  # the fused speed of one answer, by shape

    def trials(self) -> list[BenchTrial]:
        """Returns the rows, with those that only serve for comparison last."""
        trials = [BenchTrial("Machine", 5, self._machine)]
        checks = {kind: partial(check, kind, self._device) for kind in CHECKED}
        checks[f"llama, {LONG:,} tokens"] = partial(check, "llama", self._device, LONG)
        trials += [BenchTrial(f"Check {name}", 5, run) for name, run in checks.items()]
        trials += self._fused("8B", "75% of bandwidth", "60% of bandwidth", "15× one answer")
        trials += self._fused("1B", "50% of bandwidth")
        for shape, seconds in (("1B", 20), ("8B", 70)):
            trials.append(
                BenchTrial(f"{shape}, tuning a LoRA", seconds, partial(self._tuning, shape))
            )
        trials += [*self._slower("8B"), *self._slower("1B")]
        for shape in ("1B", "8B"):
            compiled = partial(self._peer, shape, "static")
            trials.append(BenchTrial(f"{shape}, `generate`, compiled", 90, compiled))
        return [each._replace(run=partial(self._if_it_fits, each.run)) for each in trials]

    def _fused(self, shape: str, short: str, long: str = "", batch: str = "") -> list[BenchTrial]:
        """Returns the rows of the fused step, with these targets."""
        decoding, steered = partial(self._decoding, shape, "fused"), partial(self._steered, shape)
        return [
            BenchTrial(f"{shape}, compiling", 60, partial(self._compiling, shape)),
            BenchTrial(f"{shape}, {SHORT} tokens", 10, partial(decoding, SHORT), short),
            BenchTrial(f"{shape}, {LONG:,} tokens", 10, partial(decoding, LONG), long),
            BenchTrial(f"{shape}, {BATCH} answers", 10, partial(self._batch, shape), batch),
            BenchTrial(f"{shape}, steered", 10, partial(steered, with_baseline=False)),
            BenchTrial(
                f"{shape}, steered, with its baseline", 10, partial(steered, with_baseline=True)
            ),
        ]

    def _slower(self, shape: str) -> list[BenchTrial]:
        """Returns the rows that show what fusing, splitting and capturing each gain."""
        decoding, long = partial(self._decoding, shape), f"{LONG:,} tokens"
        return [
            BenchTrial(f"{shape}, not fused", 10, partial(decoding, "captured", SHORT)),
            BenchTrial(f"{shape}, not fused, {long}", 10, partial(decoding, "captured", LONG)),
            BenchTrial(f"{shape}, not split, {long}", 15, partial(decoding, "unsplit", LONG)),
            BenchTrial(f"{shape}, eager", 20, partial(decoding, "eager", SHORT)),
            BenchTrial(f"{shape}, `generate`", 15, partial(self._peer, shape, None)),
        ]

    def _if_it_fits(self, run: Callable[[], BenchFinding]) -> BenchFinding:
        try:
            return run()
        except (OutOfMemoryError, torch.OutOfMemoryError) as error:
            cause = str(error).partition(". ")[0]
        self._release()
        return BenchFinding(f"it does not fit: {cause}", status="skipped")

    def _machine(self) -> BenchFinding:
        name = torch.cuda.get_device_name(self._device) if self._is_card else "CPU"
        facts = [name, f"{self._bandwidth / 1e9:,.0f} GB/s", f"{file_size(self._free())} free"]
        facts += [str(self._dtype).removeprefix("torch."), f"torch {torch.__version__}"]
        facts += [f"transformers {transformers.__version__}"]
        return BenchFinding(", ".join(facts), {"bandwidth": self._bandwidth, "free": self._free()})

    def _compiling(self, shape: str) -> BenchFinding:
        self._model(shape)
        started = perf_counter()
        runner = self._runner(shape, "fused")
        seconds = perf_counter() - started
        return _unless_slowed(runner, f"{seconds:.0f} s", seconds=seconds)

    def _decoding(self, shape: str, mode: Mode, length: int) -> BenchFinding:
        runner = self._runner(shape, mode)
        speed = _speed(runner, length)
        if (mode, length) == ("fused", SHORT):
            self._alone[shape] = speed
        share = self._share(shape, length, speed)
        result = f"{speed:,.0f} tokens/s, {share:.0%} of bandwidth"
        return _unless_slowed(runner, result, tokens_per_s=speed, bandwidth_share=share)

    def _batch(self, shape: str) -> BenchFinding:
        return self._beside_one(shape, _speed(self._runner(shape, "fused"), SHORT, BATCH))

    def _steered(self, shape: str, with_baseline: bool) -> BenchFinding:
        """Steers every layer but the first. The vector has no file, since reading one takes a
        library that a bare machine lacks."""
        runner, fields = self._runner(shape, "fused"), TIMED[shape]
        direction = np.full(fields["hidden_size"], 0.01, np.float32)
        added = dict.fromkeys(range(2, fields["num_hidden_layers"] + 1), direction)
        steering = Intervention(steering=(Steering(name="constant", path="", digest=""),))
        with patch("lmtui.backends.base.offsets", return_value=added):
            speed = _speed(runner, SHORT, intervention=steering, unsteered=with_baseline)
        return self._beside_one(shape, speed)

    def _beside_one(self, shape: str, speed: float) -> BenchFinding:
        runner = self._runner(shape, "fused")
        ratio = speed / (self._alone.get(shape) or _speed(runner, SHORT))
        result = f"{speed:,.0f} tokens/s, {ratio:.3g}× one answer"
        return _unless_slowed(runner, result, tokens_per_s=speed, ratio=ratio)

    def _peer(self, shape: str, cache: str | None) -> BenchFinding:
        run = partial(transformers_generate, self._model(shape), _prompt(SHORT), TOKENS, cache)
        for _ in range(2 if cache else 1):  # a CUDA graph is recorded on the second run
            run()
        speed = rate(run, TOKENS)
        share = self._share(shape, SHORT, speed)
        result = f"{speed:,.0f} tokens/s, {share:.0%} of bandwidth"
        return BenchFinding(result, {"tokens_per_s": speed, "bandwidth_share": share})

    def _tuning(self, shape: str) -> BenchFinding:
        """Tunes in the memory of a 24 GB card, on any card that has as much."""
        self._release()
        has_enough = self._free() >= _SMALL_CARD
        limit = _SMALL_CARD - 1_000_000_000  # CUDA itself takes the rest
        if self._is_card and has_enough:
            total = torch.cuda.mem_get_info(self._device)[1]
            torch.cuda.set_per_process_memory_fraction(limit / total, self._device)
        try:
            return time_tuning(partial(self._build, shape), self._device, self._scratch)
        except (OutOfMemoryError, torch.OutOfMemoryError):
            if not has_enough or self._weight_bytes(shape) + _SPARE > limit:
                raise
            return BenchFinding("it did not fit in the memory of a 24 GB card", status="failed")
        finally:
            if self._is_card:
                torch.cuda.set_per_process_memory_fraction(1.0, self._device)

    def _share(self, shape: str, length: int, speed: float) -> float:
        """Returns the share of the bandwidth that it takes to read, for each token, the KV cache
        and all the weights but the embeddings."""
        model = self._model(shape)
        weights = self._weight_bytes(shape) - model.get_input_embeddings().weight.nbytes
        cache = (length + TOKENS / 2) * cached_per_token(model) * self._dtype.itemsize
        return float(speed * (weights + cache) / self._bandwidth)

    @cached_property
    def _bandwidth(self) -> float:
        """Bytes a second, in summing a large tensor."""
        size = min(2**29 if self._is_card else 2**20, self._free() // 8)
        source = torch.ones(size, device=self._device)

        def read() -> None:
            torch.stack([source.sum() for _ in range(10)]).tolist()

        return max(rate(read, 10 * source.nbytes) for _ in range(3))

    def _free(self) -> int:
        if not self._is_card:
            return machine.free_memory()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self._device)[0]

    def _weight_bytes(self, shape: str) -> int:
        return int(random_model("llama", TIMED[shape], "meta", self._dtype).get_memory_footprint())

    def _build(self, shape: str) -> Any:
        if (needed := self._weight_bytes(shape) + _SPARE) > (free := self._free()):
            raise OutOfMemoryError(f"it needs {file_size(needed)}, and {file_size(free)} is free")
        model = random_model("llama", TIMED[shape], self._device, self._dtype)
        model.lm_head.weight.data *= 3  # or else every token is as likely as any other, unlike text
        return model

    def _model(self, shape: str) -> Any:
        if shape not in self._models:
            self._release()
            self._models[shape] = self._build(shape)
        return self._models[shape]

    def _runner(self, shape: str, mode: Mode) -> LocalRunner:
        if (shape, mode) not in self._runners:
            model = self._model(shape)
            self._close_runner()
            self._runners[shape, mode] = runner_for(model, mode)
        return self._runners[shape, mode]

    def _close_runner(self) -> None:
        if self._runners:
            self._runners.popitem()[1].close()

    def _release(self) -> None:
        self._close_runner()
        self._models.clear()
        if self._is_card:
            gc.collect()


def _unless_slowed(runner: LocalRunner, result: str, **figures: float) -> BenchFinding:
    """Returns a finding, which is a failure if the steps fell back to a slower kind."""
    if not (why := slowdown(runner)):
        return BenchFinding(result, figures)
    if "out of memory" in why:
        raise OutOfMemoryError("recording a step ran out of memory")
    return BenchFinding(f"{result}; {why}", figures, "failed")


def _prompt(length: int) -> list[int]:
    return [10 + number % 50 for number in range(length)]


def _speed(runner: LocalRunner, length: int, count: int = 1, **fields: Any) -> float:
    """Returns the tokens a second, each with its bars, from the first token to the last. It is the
    median of the runs that follow one to warm up."""
    settings = Settings(seed=0, top_p=0.95, max_tokens=TOKENS)
    requests = [
        Request.after(_prompt(length), settings.next_seed(by=number), **fields)
        for number in range(count)
    ]
    speeds = []
    for _ in range(1 + ROUNDS):
        events = runner.generate(requests)
        next(events)
        speeds.append(rate(partial(list, events), count * (TOKENS - 1)))
    return median(speeds[1:])
