"""Steering vectors and task vectors, against plain transformers with hooks."""

from contextlib import ExitStack
from functools import partial
from string import ascii_lowercase

import gguf
import numpy as np
import pytest
import torch
from random_models import causal_checkpoint, plain
from support import GPT2, plain_model
from vectors import foreign_vector, random_directions

import lmtui
from lmtui import LmtuiError, Task
from lmtui.backends.intervention import Steering
from lmtui.interpret.steering import calibration
from lmtui.interpret.steering.making import MeasureVector

PAIRS = [("I love it here", "I hate it here"), ("What a fine day", "What an awful day")]
PROMPT = "Say something.\n"


class Reference:
    """Uncached transformers passes, in which a layer's output can be read and changed."""

    def __init__(self, network, layers, tokenizer):
        self.network, self.layers, self.tokenizer = network, layers, tokenizer

    def ids(self, text):
        return self.tokenizer.start_ids + self.tokenizer.encode(text)

    def run(self, ids, changes=None):
        """Returns the log-probabilities, and the output of each layer by its number from 1."""
        states = {}

        def hook(layer, module, args, output):
            is_bare = isinstance(output, torch.Tensor)
            state = (output if is_bare else output[0])[0].numpy().copy()
            states[layer] = (changes or {}).get(layer, lambda same: same)(state)
            changed = torch.from_numpy(states[layer])[None]
            return changed if is_bare else (changed, *output[1:])

        with torch.inference_mode(), ExitStack() as hooks:
            for number, layer in enumerate(self.layers, 1):
                hooks.enter_context(layer.register_forward_hook(partial(hook, number)))
            logits = self.network(torch.tensor([ids]), use_cache=False).logits[0]
        return logits.log_softmax(1).numpy(), states

    def mean_difference(self, layer, opening=PROMPT, changes=None):
        differences = []
        for pair in PAIRS:
            sides = [self.ids(opening + text) for text in pair]
            parting = next(at for at, (a, b) in enumerate(zip(*sides, strict=False)) if a != b)
            first, second = (self.run(ids, changes)[1][layer][parting:].mean(0) for ids in sides)
            differences.append(first - second)
        return np.mean(differences, axis=0)

    def divergence(self, directions, strength):
        """The mean KL on the calibration's text, over both signs of the strength."""
        ids = self.ids(calibration._TEXT)[: self.network.config.max_position_embeddings]
        before = self.run(ids)[0][1:]
        steered = [self.run(ids, adding(directions, s))[0][1:] for s in (strength, -strength)]
        return np.mean([(np.exp(before) * (before - after)).sum(1) for after in steered])

    def with_task_vector(self, shots, queries, layer, changes=None):
        """Returns the last row after each zero-shot query, with the shots' mean state put in."""
        states = []
        for shot in shots:
            others = "".join("{q}:{a}\n".format(**each) for each in shots if each is not shot)
            states.append(self.run(self.ids(f"{others}{shot['q']}:"), changes)[1][layer][-1])

        def put(state):
            state = (changes or {}).get(layer, np.copy)(state)
            state[-1] = np.mean(states, axis=0)
            return state

        patched = (changes or {}) | {layer: put}
        return [self.run(self.ids(f"{query}:"), patched)[0][-1] for query in queries]


def adding(directions, strength=1.0):
    return {layer: partial(np.add, np.float32(strength) * d) for layer, d in directions.items()}


def directions_in(path):
    """By our number for a layer, which is llama.cpp's plus one."""
    tensors = gguf.GGUFReader(path).tensors
    return {int(each.name.split(".")[1]) + 1: np.array(each.data) for each in tensors}


def assert_near(found, wanted, share):
    assert np.linalg.norm(found - wanted) < share * np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return causal_checkpoint(tmp_path_factory.mktemp("steered") / "plain", "plain")


@pytest.fixture(scope="module", params=["torch", "llama"])
def small(request, checkpoint):
    """A random model on each backend in turn, and its reference."""
    network = plain(checkpoint)
    with lmtui.load(checkpoint, backend=request.param, quant="F16") as model:
        yield model, Reference(network, network.model.layers, model.tokenizer)


@pytest.fixture
def real(exact):
    network = plain_model(GPT2)
    return exact, Reference(network, network.transformer.h, exact.tokenizer)


def check_vector(model, reference, layers):
    made = lmtui.vector(PAIRS, "mood.gguf", model, layers=layers)
    directions = directions_in("mood.gguf")
    assert list(directions) == made.layers == layers and made.pairs == 2
    for layer, direction in directions.items():
        assert_near(direction, made.scale * reference.mean_difference(layer), 0.01)
    assert reference.divergence(directions, 1) == pytest.approx(0.3, rel=0.04)
    found = model.next("The day was", steer="mood.gguf:-1.5", top=3).candidates
    wanted = np.exp(reference.run(reference.ids("The day was"), adding(directions, -1.5))[0][-1])
    assert [each.p for each in found] == pytest.approx(wanted[[e.id for e in found]], rel=0.02)


def test_a_vector_is_the_mean_difference_at_a_useful_strength(small):
    check_vector(*small, [2, 3])


@pytest.mark.slow
def test_a_real_models_vector_is_too(real):
    check_vector(*real, [6])


def test_pairs_are_read_under_the_system_prompt_and_the_steering(small):
    model, reference = small
    (direction,) = random_directions([1], reference.network.config.hidden_size).values()
    foreign_vector("other.gguf", {1: direction})
    made = lmtui.vector(PAIRS, "v.gguf", model, layers=[3], system="Be", steer="other.gguf")
    wanted = reference.mean_difference(3, f"Be\n{PROMPT}", adding({2: direction}))
    assert_near(directions_in("v.gguf")[3], made.scale * wanted, 0.01)
    assert made.model.applied == "other +1"


def test_another_tools_vector_is_measured_and_our_own_is_not(small):
    model, reference = small
    foreign_vector("other.gguf", random_directions([1], reference.network.config.hidden_size))
    strength = model.result(MeasureVector(Steering.of("other.gguf")))
    found = reference.divergence(directions_in("other.gguf"), strength)
    assert found == pytest.approx(0.3, rel=0.04)
    lmtui.vector(PAIRS, "own.gguf", model)
    assert model.result(MeasureVector(Steering.of("own.gguf"))) == 1


@pytest.mark.parametrize(
    ("pairs", "layers", "cause"),
    [
        (PAIRS, [1], "no place for layer 1"),
        ([("same", "same")], None, "the same text twice"),
        ([("a" * 200, "b")], None, "the limit is 128"),
        ([], None, "at least one pair"),
    ],
)
def test_a_vector_that_cannot_be_made_leaves_no_file(small, tmp_path, pairs, layers, cause):
    with pytest.raises(LmtuiError, match=cause):
        lmtui.vector(pairs, "v.gguf", small[0], layers=layers)
    assert not (tmp_path / "v.gguf").exists()


@pytest.mark.parametrize("is_steered", [False, True])
def test_a_task_vector_gives_the_answers_of_a_hooked_model(small, is_steered):
    """The right answers are the reference's at layer 1, so one that differs lowers the score."""
    model, reference = small
    shots = [{"q": str(at), "a": letter} for at, letter in enumerate("abc")]
    queries, letters = [str(37 * at) for at in range(1, 13)], list(ascii_lowercase)
    ids = [model.tokenizer.encode(letter)[0] for letter in letters]
    foreign_vector("v.gguf", random_directions([1], reference.network.config.hidden_size, 2.0))
    changes = adding(directions_in("v.gguf")) if is_steered else None
    answers = [
        [
            letters[row[ids].argmax()]
            for row in reference.with_task_vector(shots, queries, n, changes)
        ]
        for n in (1, 2, 3)
    ]
    rows = [{"q": query, "a": answer} for query, answer in zip(queries, answers[0], strict=True)]
    task = Task(
        example="{q}:{a}", answer="a", separator="\n", labels=letters, examples=shots, test=rows
    )
    result = lmtui.task_vector(task, model, steer="v.gguf" if is_steered else ())
    wanted = [np.mean(np.array(each) == answers[0]) for each in answers]
    assert result.by_layer == pytest.approx(wanted) and len(set(wanted)) > 1


@pytest.mark.slow
def test_a_real_models_task_vector_does_too(real):
    model, reference = real
    cities = {"France": " Paris", "Japan": " Tokyo", "Italy": " Rome", "Egypt": " Cairo"}
    held_out = {"Spain": " Madrid", "Russia": " Moscow", "Greece": " Athens", "Poland": " Warsaw"}
    shots = [{"q": q, "a": a} for q, a in cities.items()]
    rows = [{"q": q, "a": a.strip()} for q, a in (cities | held_out).items()]
    task = Task(
        example="{q}: {a}",
        answer="a",
        separator="\n",
        examples=rows[:4],
        test=rows[4:],
        metric="likelihood",
    )
    golds = [model.tokenizer.encode(city)[0] for city in held_out.values()]
    wanted = [
        np.mean(np.argmax(reference.with_task_vector(shots, held_out, layer), axis=1) == golds)
        for layer in (1, 8, 12)
    ]
    assert lmtui.task_vector(task, model, layers=[1, 8, 12]).by_layer == pytest.approx(wanted)
    assert len(set(wanted)) > 1
