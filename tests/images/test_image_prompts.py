"""Prompts with images, against one uncached pass of transformers."""

import numpy as np
import pytest
from msgspec import structs
from support import folder_of, softmax, written
from vision_models import KINDS, SMOLVLM, noise, plain_inputs, plain_probabilities, shapes

import lmtui
from lmtui import LmtuiError, Message, Settings, read_image
from lmtui.backends.intervention import Intervention
from lmtui.backends.pytorch.forward import Forward

pytestmark = pytest.mark.slow
FIRST, SECOND = noise(), noise(30, 60, seed=1)


def assert_as_plain(plain, inputs, tokens):
    rows = plain_probabilities(plain, inputs, [token.id for token in tokens])
    for token, row in zip(tokens, rows, strict=False):
        ids = [candidate.id for candidate in token.candidates]
        assert [candidate.p for candidate in token.candidates] == pytest.approx(row[ids], abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_two_turns_and_a_batch_are_as_in_transformers_and_encode_each_image_once(seeing, kind):
    own = seeing(kind)
    model, vision = own.model, own.backend.vision
    first = model.prompt("What is it?", images=FIRST)
    tokens, _ = written(model.generate(first, seed=1, max_tokens=4))
    inputs = plain_inputs(own.folder, [("user", "What is it?", [FIRST])])
    assert first.ids == inputs["input_ids"][0].tolist()
    assert_as_plain(own.plain, inputs, tokens)

    history = [Message("user", "What is it?", first.images), Message("assistant", "Noise.")]
    later = model.prompt("And this?", history=history, images=SECOND)
    events = list(model.generate(later, samples=2, seed=1, max_tokens=3))
    turns = [("user", "What is it?", [FIRST]), ("assistant", "Noise.", [])]
    inputs = plain_inputs(own.folder, [*turns, ("user", "And this?", [SECOND])])
    for sample in (0, 1):
        assert_as_plain(own.plain, inputs, written(e for e in events if e.sample == sample)[0])

    encoded = vision.encoded
    model.next(model.prompt("Other words", system="Before it", images=[SECOND, FIRST]))
    model.next(first, ablate="2.1")
    assert vision.encoded == encoded

    inputs = {"input_ids": inputs["input_ids"][:, -9:], "attention_mask": None}
    text_alone = softmax(own.backend.logits(inputs["input_ids"][0].tolist()))
    assert text_alone == pytest.approx(plain_probabilities(own.plain, inputs)[0], abs=1e-5)


def test_another_token_and_another_turn_read_only_what_is_new(seeing):
    model, backend = seeing().model, seeing().backend
    first = model.prompt("What is it?", images=FIRST)
    tokens, _ = written(model.generate(first, seed=1, max_tokens=4))
    before = backend.tokens_read
    model.next(structs.replace(first, ids=[*first.ids, tokens[0].candidates[5].id]))
    assert backend.tokens_read - before == 1
    history = [Message("user", "What is it?", first.images), Message("assistant", "Noise.")]
    later = model.prompt("Why?", history=history)
    model.next(later)
    assert backend.tokens_read - before == 1 + len(later.ids) - len(first.ids)


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_about_an_image_comes_back_after_another_text(seeing, kind):
    model, backend = seeing(kind).model, seeing(kind).backend
    first = model.prompt("What is it that stands in the middle of this picture?", images=FIRST)
    later = structs.replace(first, ids=[*first.ids, 40])
    backend.reset()
    model.next(first)
    unbroken = model.next(later).candidates
    backend.reset()
    model.next(first)
    model.next("Something else")
    before = backend.tokens_read
    assert model.next(later).candidates == unbroken
    assert backend.tokens_read - before == 1


def test_the_same_ids_with_another_image_are_not_answered_from_the_cache(seeing):
    own, other = seeing(), noise(seed=5)
    prompts = [own.model.prompt("Hi", images=each) for each in (FIRST, other)]
    assert prompts[0].ids == prompts[1].ids
    own.model.next(prompts[0])
    tokens, _ = written(own.model.generate(prompts[1], max_tokens=1))
    assert_as_plain(own.plain, plain_inputs(own.folder, [("user", "Hi", [other])]), tokens)


@pytest.mark.parametrize("kind", ["cropped", "hybrid"])
def test_texts_that_part_before_the_image_or_end_in_it_are_scored_as_if_alone(seeing, kind):
    model = seeing(kind).model
    prompts = [model.prompt("Hi", system=system, images=FIRST) for system in ("", "Be", "Bee")]
    prompts.append(model.prompt("", images=FIRST, chat=False))
    intervention = Intervention(images=prompts[0].images)
    wanted = [([*each.ids, 70, 71, 72], len(each.ids)) for each in prompts]
    alone = [model.runner.logprobs([each], intervention)[0] for each in wanted]
    assert model.runner.logprobs(wanted, intervention) == pytest.approx(alone, abs=1e-4)
    assert len(set(np.round(alone, 3))) == 4
    request = model._request(prompts[-1], Settings(), 2, Intervention(), False)
    forced = model.runner.teacher_force(request, [70, 71, 72], "chosen")
    assert sum(token.logprob for token in forced) == pytest.approx(alone[-1], abs=1e-4)


def test_a_captured_step_takes_the_positions_that_follow_an_image(seeing):
    own = seeing("multimodal rope")
    with lmtui.load(own.folder, vision=True) as model:
        model.local.backend.capture(lambda step: step)
        tokens, _ = written(model.generate(model.prompt("Hi", images=FIRST), max_tokens=3, seed=1))
        assert model.local.backend.captured.hooks_key[-1] < 0
    assert_as_plain(own.plain, plain_inputs(own.folder, [("user", "Hi", [FIRST])]), tokens)


def test_a_model_whose_image_we_would_misplace_is_refused(seeing, monkeypatch):
    monkeypatch.setattr(Forward, "position_shift", property(lambda _: 0, lambda *_: None), False)
    with lmtui.load(seeing("multimodal rope").folder, vision=True) as model:
        for _ in range(2):
            with pytest.raises(LmtuiError, match="against transformers gave other logits"):
                model.next(model.prompt("Hi", images=FIRST))
        assert model.next("Hi").candidates


def test_the_unsteered_model_sees_the_image_too(seeing):
    model = seeing().model
    prompt = model.prompt("Hi", images=FIRST)
    usual = {each.id: each.p for each in model.next(prompt, top=300).candidates}
    for candidate in model.next(prompt, ablate="1.1", top=3).candidates:
        assert candidate.p_unsteered == pytest.approx(usual[candidate.id], abs=1e-6)


def test_a_pass_that_is_cancelled_leaves_no_damage(seeing):
    own, image = seeing(), read_image(noise(seed=9))
    prompt = own.model.prompt("Hi", images=image)
    intervention = Intervention(images=prompt.images)

    def cancelling_in(label):
        reports = []

        def report(progress):
            reports.append(progress.label)
            if label in reports[:-3]:
                raise KeyboardInterrupt

        return report

    for label in ("Encoding the image", "Reading the image"):
        with pytest.raises(KeyboardInterrupt):
            own.backend.logits(prompt.ids, cancelling_in(label), intervention)
    tokens, _ = written(own.model.generate(prompt, max_tokens=1))
    assert_as_plain(own.plain, plain_inputs(own.folder, [("user", "Hi", [image.pixels()])]), tokens)


def test_a_typed_marker_stays_text_and_an_images_ids_are_refused_without_it(seeing):
    model = seeing().model
    prompt = model.prompt("<image>", images=FIRST)
    assert prompt.ids.count(2) == model.prompt("", images=FIRST).ids.count(2)
    assert b"".join(prompt.pieces[slice(*prompt.span)]) == b"<image>"
    with pytest.raises(LmtuiError, match="tokens of an image, but not the image"):
        model.next(structs.replace(prompt, images=()))
    with pytest.raises(LmtuiError, match="lacks some of its images' tokens"):
        model.next(structs.replace(prompt, images=prompt.images * 2))


def test_smolvlm_names_the_colour_with_the_probabilities_of_transformers():
    """Without tiles, which take a minute on two cores. benchmarks/images.py checks them."""
    question = "What colour is the circle? Answer in one word."
    with lmtui.load(SMOLVLM, vision=True) as model:
        prompt = model.prompt(question, images=read_image(shapes(), tiled=False))
        tokens, done = written(model.generate(prompt, temperature=0, max_tokens=3))
        folder = folder_of(SMOLVLM)
        inputs = plain_inputs(folder, [("user", question, [shapes()])], do_image_splitting=False)
        assert prompt.ids == inputs["input_ids"][0].tolist()
        assert_as_plain(model.local.backend.model, inputs, tokens)
    assert "red" in done.text.lower()
