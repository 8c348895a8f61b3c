import pytest

from lmtui.interpret.inspector import Inspector


@pytest.fixture
def gpt(exact):
    """GPT-2 on PyTorch."""
    return Inspector.of(exact.local)


@pytest.fixture
def either_gpt(gpt2):
    """GPT-2 on each backend in turn."""
    return Inspector.of(gpt2.local)
