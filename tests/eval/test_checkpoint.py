"""Resuming an experiment."""

import pytest
from experiments import model_info, reviews, run_of
from msgspec import structs

from lmtui import Design
from lmtui.eval.checkpoint import ExperimentLog
from lmtui.eval.experiment import Experiment
from lmtui.util import paths

HASHES = {"test": "", "shots": ""}


def saved_parts(design, model, hashes=HASHES, thinking=None):
    return len(ExperimentLog(design, model, hashes).parts(0, thinking, 32))


@pytest.fixture
def design():
    design = Design(task=reviews())
    ExperimentLog(design, model_info(), HASHES).write(run_of([True]))
    return design


def test_an_interrupted_experiment_goes_on_where_it_stopped(loaded, fake_raw):
    model, design = loaded(str(fake_raw), "llama"), Design(task=reviews(), shots=(0, 1))
    first = next(Experiment(design).run(model.runner))
    parts = Experiment(design).run(model.runner)
    assert next(parts) == first  # even its seconds, so it was not scored again
    assert next(parts).shots == 1


def test_new_fields_at_their_defaults_keep_the_files_name(design):
    class Later(Design, frozen=True, kw_only=True):
        metrics: list[str] = []

    assert saved_parts(Later(task=design.task), model_info()) == 1
    assert saved_parts(Later(task=design.task, metrics=["f1"]), model_info()) == 0


def test_what_only_describes_a_task_or_a_model_does_not_count(design):
    moved = Design(task=structs.replace(design.task, source="/elsewhere/task.toml"))
    assert saved_parts(moved, model_info(note="slow today")) == 1


def test_another_model_design_or_data_starts_afresh(design):
    assert saved_parts(design, model_info(precision="F16")) == 0
    assert saved_parts(design, model_info(adapter="lora", adapter_revision="1")) == 0
    assert saved_parts(design, model_info(), HASHES | {"test": "edited"}) == 0
    assert saved_parts(structs.replace(design, thinking=True), model_info()) == 0


def test_scores_from_inside_a_thinking_block_are_not_resumed(design):
    assert saved_parts(design, model_info(), thinking="skipped") == 0


def test_a_torn_line_costs_only_itself(design):
    (path,) = paths.experiments_dir().glob("*.jsonl")
    path.write_bytes(path.read_bytes() + path.read_bytes()[:-9])
    assert saved_parts(design, model_info()) == 1


def test_a_chat_that_was_worded_otherwise_is_scored_afresh(loaded, fake):
    model, design = loaded(str(fake), "llama"), Design(task=reviews())
    first = next(Experiment(design).run(model.runner))
    (path,) = paths.experiments_dir().glob("*.jsonl")
    path.unlink()
    log = ExperimentLog(design, model.info, first.data_sha256)
    log.write(structs.replace(first, prompt=first.prompt + "\n", seconds=-1.0))
    assert saved_parts(design, model.info, first.data_sha256, first.thinking) == 1
    again = next(Experiment(design).run(model.runner))
    assert again.prompt == first.prompt and again.seconds > 0
