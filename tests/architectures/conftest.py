from functools import cache

import pytest
from random_models import causal_checkpoint, plain

import lmtui


@pytest.fixture(scope="session")
def checkpoint_of(tmp_path_factory):
    return cache(lambda kind: causal_checkpoint(tmp_path_factory.mktemp("checkpoint"), kind))


@pytest.fixture(scope="session")
def plain_of(checkpoint_of):
    return cache(lambda kind: plain(checkpoint_of(kind)))


@pytest.fixture(scope="session")
def inspector_of(checkpoint_of):
    def open_inspector(kind, backend="torch", quant="F16"):
        options = lmtui.ModelOptions(model=str(checkpoint_of(kind)), backend=backend, quant=quant)
        return lmtui.inspect(options)

    return cache(open_inspector)
