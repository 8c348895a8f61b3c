"""A wrong kind of argument to the API gets an error that names it."""

import numpy as np
import pytest
from support import CAT

import lmtui
from lmtui import LmtuiError


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: lmtui.load({}), "model must be a name, a path or a transformers model, not"),
        (lambda m: lmtui.load("a", tokenizer=object()), "by name brings its own tokenizer"),
        (lambda m: lmtui.load("a", treads=2), "Did you mean 'threads'"),
        (lambda m: lmtui.convert(["a"]), "model must be a string or a path, not a list"),
        (lambda m: m.next([CAT, CAT]), "prompt must be a string or a Prompt, not a list"),
        (lambda m: lmtui.pretrain("a"), "missing a required argument: 'output'"),
        (lambda m: m.generate(CAT, {"top_k": 2}), "settings must be a Settings, not a dict"),
        (lambda m: m.generate(CAT, temperature=[0, 1]), "temperature must be a number, not a list"),
        (lambda m: m.generate(CAT, stop=lambda text: True), "stop must be a list, not a function"),
        (lambda m: m.generate_many([CAT]), "pairs of a prompt and its settings"),
        (lambda m: m.prompt([{"role": "user"}]), "text must be a string, not a list"),
        (lambda m: m.prompt(CAT, history=[{"role": "user"}]), "must be a Message, not a dict"),
        (lambda m: m.next(m.prompt(CAT), system="Hi"), "built already"),
        (lambda m: m.score([CAT]), "text must be a string, not a list"),
        (lambda m: lmtui.tune([m], lmtui.Plan(text="a", output="o")), "model must .* not a list"),
        (lambda m: lmtui.Plan(text=["a"], output="o"), "text must be a string, not a list"),
        (lambda m: lmtui.pretrain("a", "o", steps=[1]), "steps must be a whole number"),
    ],
)
def test_the_error_names_the_argument(loaded, fake_raw, call, message):
    with pytest.raises(LmtuiError, match=message):
        call(loaded(str(fake_raw), "llama"))


def test_numpys_numbers_pass_and_the_prompts_options_are_keywords(loaded, fake):
    model = loaded(str(fake), "llama")
    found = model.next("Hi", top=np.int64(2), temperature=np.float32(1), system="Be brief")
    assert found.prompt_ids == model.prompt("Hi", system="Be brief").ids != model.prompt("Hi").ids
