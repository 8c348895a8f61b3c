from functools import cache
from types import SimpleNamespace

import pytest
from random_models import plain
from vision_models import vision_checkpoint, without_videos

import lmtui


@pytest.fixture(scope="package")
def seeing(tmp_path_factory):
    """By its kind, a tiny image-and-text model: ours, and as transformers runs it."""

    @cache
    def make(kind="tiled"):
        folder = vision_checkpoint(tmp_path_factory.mktemp("vision"), kind)
        ours = lmtui.load(folder, vision=True)
        theirs = plain(folder, "AutoModelForImageTextToText")
        return SimpleNamespace(folder=folder, model=ours, plain=theirs, backend=ours.local.backend)

    with without_videos():
        yield make
