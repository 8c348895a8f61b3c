import pytest
from driving import using


@pytest.fixture
def train(fake):
    return lambda: using(fake, launch={"screen": "train"})
