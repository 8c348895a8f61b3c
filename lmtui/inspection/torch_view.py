"""The view of a transformers model, by forward hooks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from lmtui.backends.pytorch.forward import cache_argument
from lmtui.backends.pytorch.layers import (
    Layer,
    attention_weights,
    eager_attention,
    find_layout,
    hidden_state,
)
from lmtui.backends.pytorch.memory import is_out_of_memory
from lmtui.inspection.view import (
    Array,
    Hook,
    HookedModel,
    Hooks,
    Patch,
    Point,
    Site,
    Tap,
    probe_ids,
)
from lmtui.util.errors import OutOfMemoryError

_BATCH_TOKENS = 512
"""The most that a batch of patches reads in one pass."""
_BATCH_KEYS = 4096
"""The most that it holds in its KV cache, the copies of the shared opening included."""


class HookedTorchModel(HookedModel):
    """For a model with no language-modelling head, its final hidden states stand in for logits."""

    skips_layers = True

    def __init__(self, name: str, model: Any, prepare: Callable[[], None] = lambda: None) -> None:
        """`prepare` is called before each use, for a model that a backend shares."""
        self._model, self._prepare = model, prepare
        vocabulary = len(model.get_input_embeddings().weight)
        with torch.inference_mode():
            layout = find_layout(name, model, self._tensor(probe_ids(vocabulary)))
        self._body, self._layers = layout.body, layout.layers
        self._current = 0
        """The layer that is running."""
        super().__init__(
            name,
            layers=len(self._layers),
            width=model.config.get_text_config().hidden_size,
            heads={at: layer.heads for at, layer in enumerate(self._layers, 1) if layer.attends},
            points=set(_points(self._layers)),
            vocabulary=vocabulary,
            # Half precision rounds differently under eager attention.
            tolerance=1e-3 if model.dtype == torch.float32 else 0.1,
        )

    def embeddings(self, start: int, end: int) -> Array:
        self._prepare()
        table = self._model.get_input_embeddings()  # called, so that an adapter on it applies
        with torch.inference_mode():
            return _copy(table(torch.arange(start, end, device=table.weight.device)))

    def tap(self, backend: Any) -> Tap:
        return _TorchTap(backend, self._layers)

    def patched(self, ids: list[int], patches: Sequence[Patch], start: int = 0) -> Iterator[Array]:
        if self._can_resume:
            return self._resumed(ids, patches, start if self._can_share_prefix else 0)
        return super().patched(ids, patches)

    @cached_property
    def _can_resume(self) -> bool:
        """Not where a layer reads more of the earlier ones than their residual stream."""
        return self._resumes_rightly(start=0)

    @cached_property
    def _can_share_prefix(self) -> bool:
        """Not where the cache holds more than keys and values."""
        return self._resumes_rightly(start=3)

    def _resumes_rightly(self, start: int) -> bool:
        ids = probe_ids(self.vocabulary)
        points = [Point(Site.RESIDUAL, self.layers - 1)]
        points += sorted((p for p in self._points if p.site is Site.HEADS), key=lambda p: p.layer)[
            :2
        ]
        try:
            patches = [
                Patch(point, source, np.indices(source.shape)[0] == position)
                for point, source in zip(points, self.read(ids[::-1], points), strict=True)
                for position in (4, len(ids) - 1)
            ]
            found = np.concatenate(list(self._resumed(ids, patches, start)))
            wanted = np.concatenate(list(super().patched(ids, patches)))
            self.compare(Site.RESIDUAL, found, wanted)
        except OutOfMemoryError:
            raise
        except Exception:  # model code can fail in any way
            return False
        return True

    def _resumed(self, ids: list[int], patches: Sequence[Patch], start: int) -> Iterator[Array]:
        """Runs patched passes.

        The patches of one point are a batch. It reads neither the layers below that point nor the
        tokens before `start`, which are the same in all.
        """
        self.require(Point(Site.RESIDUAL, 0))
        states = self.read(ids, [Point(Site.RESIDUAL, at) for at in range(self.layers + 1)])
        prefix = DynamicCache()
        if start:
            self._batch([ids[:start]], self._standing, [(0, start - 1)], prefix)
        tail = ids[start:]
        size = _batch_size(len(ids), start)
        for point, same in groupby(patches, lambda patch: patch.point):
            self.require(point)
            below = point.layer if point.site is Site.RESIDUAL else point.layer - 1
            group = list(same)
            for batch in (group[at : at + size] for at in range(0, len(group), size)):
                hooks = self._with_standing(_resuming(below, states[below][start:], batch))
                places = [(row, len(tail) - 1) for row in range(len(batch))]
                with self._skipping(below):
                    cache = _repeated(prefix, len(batch)) if start else None
                    logits = self._batch([tail] * len(batch), hooks, places, cache)
                yield logits

    def _branched(self, prompts: list[list[int]], hooks: Hooks, start: int, skipped: int) -> Array:
        longest, prefix, found = max(map(len, prompts)), DynamicCache(), []
        size = _batch_size(longest, start)
        with self._skipping(skipped):
            if start:
                self._batch([prompts[0][:start]], hooks, [(0, start - 1)], prefix)
            for at in range(0, len(prompts), size):
                tails = [ids[start:] for ids in prompts[at : at + size]]
                width = max(map(len, tails))
                padded = [ids + ids[-1:] * (width - len(ids)) for ids in tails]  # no token sees it
                places = [(row, len(ids) - 1) for row, ids in enumerate(tails)]
                cache = _repeated(prefix, len(tails), skipped) if start else None
                found.append(self._batch(padded, hooks, places, cache))
        return np.concatenate(found)

    def _forward(self, ids: list[int], hooks: Hooks, positions: list[int]) -> Array:
        return self._batch([ids], hooks, [(0, position) for position in positions])

    def _batch(
        self, texts: list[list[int]], hooks: Hooks, places: list[tuple[int, int]], cache: Any = None
    ) -> Array:
        """Returns the logits at these (text, position) of texts that have one length.

        A hook is called for each text in turn.
        """
        self._prepare()
        rows, positions = ([place[axis] for place in places] for axis in (0, 1))
        try:
            with torch.inference_mode(), ExitStack() as stack:
                options: dict[str, Any] = {}
                if any(point.site is Site.WEIGHTS for point in hooks):
                    options = stack.enter_context(eager_attention(self._body))
                self._attach(stack, hooks, len(texts[0]), len(texts))
                options["input_ids"] = torch.tensor(texts, device=self._model.device)
                if self._model.get_output_embeddings() is None:
                    return _copy(self._body(use_cache=False, **options)[0][0, positions])
                if cache is not None:
                    options |= {str(cache_argument(self._model)): cache, "use_cache": True}
                return _copy(logits_at(self._model, rows, positions, **options))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Raising in the handler would keep the pass's tensors alive, through the traceback.
        raise OutOfMemoryError(f"{self._model.device} ran out of memory. Use a shorter text.")

    def _unembed(self, states: Array) -> Array:
        with self._skipping(self.layers):
            return super()._unembed(states)

    @contextmanager
    def _skipping(self, layers: int) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self._layers[:layers]:
                stack.enter_context(_skipped(layer))
            yield

    def _tensor(self, ids: list[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self._model.device)

    def _attach(self, stack: ExitStack, hooks: Hooks, tokens: int, copies: int) -> None:
        """Layers are told apart by counting calls, since they may share their modules."""

        through = partial(_through, tokens)

        def hook_at(site: Site) -> Hook | None:
            return hooks.get(Point(site, self._current))

        def enter_layer(module: object, args: Any, kwargs: Any) -> Any:
            hook = hook_at(Site.RESIDUAL) if self._current == 0 else None
            self._current += 1
            if hook and args:
                return (through(hook, args[0]), *args[1:]), kwargs
            if hook:
                return args, kwargs | {"hidden_states": through(hook, kwargs["hidden_states"])}
            return None

        def leave_layer(module: object, args: Any, output: Any) -> Any:
            if not (hook := hook_at(Site.RESIDUAL)):
                return None
            state = through(hook, hidden_state(output))
            return state if isinstance(output, torch.Tensor) else (state, *output[1:])

        def enter_projection(module: object, args: Any) -> Any:
            if not (hook := hook_at(Site.HEADS)):
                return None
            rows = args[0].reshape(copies, -1, args[0].shape[-1])
            heads = rows.unflatten(-1, (self._layers[self._current - 1].heads, -1))
            return (through(hook, heads).reshape(args[0].shape), *args[1:])

        def leave_attention(module: object, args: Any, output: Any) -> None:
            weights = attention_weights(output, tokens)
            if (hook := hook_at(Site.WEIGHTS)) and weights is not None:
                hook(_copy(weights[0].transpose(0, 1)))

        def leave_body(module: object, args: Any, output: Any) -> None:
            if hook := hook_at(Site.FINAL):
                hook(_copy(output[0][0, :tokens]))

        self._current = 0
        for module in {layer.module for layer in self._layers}:
            stack.enter_context(module.register_forward_pre_hook(enter_layer, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(leave_layer))
        for module in {layer.projection for layer in self._layers if layer.projection}:
            stack.enter_context(module.register_forward_pre_hook(enter_projection))
        for module in {layer.attention for layer in self._layers if layer.attention}:
            stack.enter_context(module.register_forward_hook(leave_attention))
        stack.enter_context(self._body.register_forward_hook(leave_body))


class _TorchTap(Tap):
    def __init__(self, backend: Any, layers: list[Layer]) -> None:
        self._backend, self._layers = backend, layers

    @contextmanager
    def reading(self, back: int) -> Iterator[list[Array]]:
        found: list[Array] = []
        rows: deque[torch.Tensor] = deque(maxlen=len(self._layers))  # a replay runs them again

        def keep(module: object, args: Any, output: Any) -> None:
            rows.append(hidden_state(output)[0, -back:][0].clone())

        with ExitStack() as hooks, self._backend.eagerly():
            for module in {layer.module for layer in self._layers}:
                hooks.enter_context(module.register_forward_hook(keep))
            yield found
        found += map(_copy, rows)


def logits_at(
    model: Any, rows: Sequence[int], positions: Sequence[int], **inputs: Any
) -> torch.Tensor:
    """Returns (positions, vocabulary) from the model's own pass, with its soft cap or scale.

    Only these places of the batch go through the output layer, which can be most of the work.
    """
    shape, has_picked = inputs["input_ids"].shape, False

    def pick(module: object, args: Any) -> Any:
        nonlocal has_picked
        if not args or args[0].shape[:-1] != shape:
            return None
        has_picked = True
        return (args[0][list(rows), list(positions)][None], *args[1:])

    with model.get_output_embeddings().register_forward_pre_hook(pick):
        logits: torch.Tensor = model(**{"use_cache": False} | inputs).logits
    return (logits[0] if has_picked else logits[list(rows), list(positions)]).float()


def _points(layers: list[Layer]) -> Iterator[Point]:
    if all(layer.is_plain for layer in layers):
        yield from (Point(Site.RESIDUAL, number) for number in range(len(layers) + 1))
    yield Point(Site.FINAL, len(layers))
    for number, layer in enumerate(layers, 1):
        if layer.attention:
            yield Point(Site.WEIGHTS, number)
        if layer.attention and layer.projection:
            yield Point(Site.HEADS, number)


def _copy(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


def _through(tokens: int, hook: Hook, batch: torch.Tensor) -> torch.Tensor:
    """Passes an activation through a hook.

    Any padding that the model put after the tokens stays as it is.
    """
    replacements = [hook(row) for row in _copy(batch[:, :tokens])]
    if replacements[0] is None:
        return batch
    return torch.cat([torch.tensor(np.array(replacements)).to(batch), batch[:, tokens:]], dim=1)


def _resuming(layer: int, states: Array, batch: list[Patch]) -> Hooks:
    """Starts a pass after a layer.

    Each row of a batch gets `states` as the output of `layer`, and then its own patch.
    """
    point, patches = batch[0].point, iter(batch)
    if point.site is Site.RESIDUAL:
        return {point: lambda _: next(patches).apply(states)}
    return {
        Point(Site.RESIDUAL, layer): lambda _: states,
        point: lambda row: next(patches).apply(row),
    }


def _batch_size(tokens: int, start: int) -> int:
    return max(min(_BATCH_TOKENS // (tokens - start), _BATCH_KEYS // tokens), 1)


@torch.inference_mode()
def _repeated(prefix: Any, copies: int, skipped: int = 0) -> Any:
    """Copies a cache. A layer that was `skipped` borrows another's keys, for their number."""
    cache = DynamicCache()
    for index in range(len(prefix.layers)):
        layer = prefix.layers[max(index, skipped)]
        cache.update(
            *(each.expand(copies, -1, -1, -1) for each in (layer.keys, layer.values)), index
        )
    return cache


@contextmanager
def _skipped(layer: Layer) -> Iterator[None]:
    """Skips a layer.

    The layer hands on its input, so that a pass costs only what follows the layers.
    """
    attributes = vars(layer.module)
    own = attributes.get("forward")  # accelerate puts one here, for a model on several cards
    attributes["forward"] = partial(_hand_on, layer.extra_outputs)
    try:
        yield
    finally:
        del attributes["forward"]
        if own:
            attributes["forward"] = own


def _hand_on(extra_outputs: int | None, hidden_states: Any, *args: Any, **kwargs: Any) -> Any:
    if extra_outputs is None:
        return hidden_states
    return (hidden_states, *[None] * extra_outputs)
