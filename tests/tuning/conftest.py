import pytest
from random_models import causal_checkpoint, encoder_checkpoint


@pytest.fixture(scope="session")
def tiny_causal(tmp_path_factory):
    """Its context is 128 tokens, each one byte."""
    return causal_checkpoint(tmp_path_factory.mktemp("causal"), "plain")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Its context is 128 tokens."""
    return encoder_checkpoint(tmp_path_factory.mktemp("bert"))
