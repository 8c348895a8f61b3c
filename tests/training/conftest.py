import random

import pytest
from random_models import causal_checkpoint, encoder_checkpoint

import lmtui


@pytest.fixture(scope="session")
def tiny_causal(tmp_path_factory):
    """Its context is 128 tokens, each one byte."""
    return causal_checkpoint(tmp_path_factory.mktemp("causal"), "plain")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Its context is 128 tokens."""
    return encoder_checkpoint(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def story():
    words = ["the cat sat. ", "a dog ran. ", "my café is open.\n", "we sing. "]
    return "".join(random.Random(0).choices(words, k=400))


@pytest.fixture(scope="session")
def small():
    return {"layers": 1, "heads": 2, "width": 32, "context": 16, "learning_rate": 0.01, "steps": 75}


@pytest.fixture(scope="session")
def gpt(story, small, tmp_path_factory):
    return lmtui.pretrain(story, tmp_path_factory.mktemp("gpt"), **small)
