import errno
import json
import random
from pathlib import Path

import pytest

import lmtui
from lmtui import LmtuiError, LmtuiWarning

pytestmark = pytest.mark.slow


def stop_at(step):
    def report(progress):
        if progress.unit == "steps" and progress.done == step:
            raise KeyboardInterrupt

    return report


def saved_step(folder):
    assert lmtui.load(folder, backend="torch").next("a").candidates
    return json.loads(Path(folder, "pretraining.json").read_text())["step"]


def test_a_stopped_run_goes_on_to_the_same_weights(story, small):
    recipe = small | {"dropout": 0.1, "steps": 30}
    whole = lmtui.pretrain(story, "whole", **recipe)
    with pytest.raises(KeyboardInterrupt):
        lmtui.pretrain(story, "parts", report=stop_at(20), **recipe)
    assert saved_step("parts") == 15
    for text, changes, told in ((story, {"steps": 31}, "steps 30"), (story + "!", {}, "text")):
        with pytest.raises(LmtuiError, match=f"stopped at step 15, with .*{told}"):
            lmtui.pretrain(text, "parts", **recipe | changes)
    Path("parts").rename("moved")
    parts = lmtui.pretrain(story, "moved", report=stop_at(3), **recipe)  # step 3 is not run again
    assert len({Path(each, "model.safetensors").read_bytes() for each in ("whole", "moved")}) == 1
    assert [each.step for each in parts.checkpoints] == [each.step for each in whole.checkpoints]
    assert all(Path(each.path).is_dir() for each in parts.checkpoints)
    with pytest.raises(LmtuiError, match="exists already"):
        lmtui.pretrain(story, "moved", **recipe)


def test_two_runs_do_not_share_a_folder(story, small):
    def intrude(checkpoint):
        lmtui.pretrain(story, "out", **small)

    with pytest.raises(LmtuiError, match="Another run is training"):
        lmtui.pretrain(story, "out", on_checkpoint=intrude, **small)


def test_a_full_disk_keeps_the_last_checkpoint(story, small, gpt, monkeypatch):
    def full(tensors, path, metadata):
        path.write_bytes(b"cut off")
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(checkpoint):
        if checkpoint.step == 25:
            patch.setattr("lmtui.training.checkpoints.save_file", full)

    with (
        monkeypatch.context() as patch,
        pytest.warns(LmtuiWarning, match="Pretraining goes on"),
        pytest.raises(LmtuiError, match=r"No space.*step 25 stays"),
    ):
        lmtui.pretrain(story, "out", on_checkpoint=fill, **small)
    assert saved_step("out") == 25
    assert lmtui.pretrain(story, "out", **small).validation_loss == gpt.validation_loss


def test_checkpoints_that_do_not_fit_in_the_folder_go_to_the_data_folder(
    story, small, gpt, monkeypatch
):
    from safetensors.torch import save_file

    def full_in_out(tensors, path, metadata):
        if path.parts[0] == "out":
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path, metadata)

    monkeypatch.setattr("lmtui.training.checkpoints.save_file", full_in_out)
    seen = []
    with pytest.warns(LmtuiWarning, match="goes on"), pytest.raises(LmtuiError) as caught:
        lmtui.pretrain(story, "out", on_checkpoint=seen.append, **small)
    assert saved_step(caught.value.path) == 75 and saved_step(seen[1].path) == seen[1].step
    weights = (
        Path(each, "model.safetensors").read_bytes() for each in (caught.value.path, gpt.path)
    )
    assert len(set(weights)) == 1


@pytest.mark.parametrize("step", [20, 25])
def test_weights_that_are_not_numbers_are_never_saved(step, story, small, monkeypatch):
    monkeypatch.setattr(
        "lmtui.training.pretraining.learning_rate",
        lambda peak, steps, at: 1e38 if at == step else 1e-3,
    )
    with pytest.raises(LmtuiError, match=r"no longer a number.*step 15 stays"):
        lmtui.pretrain(story, "out", **small)
    assert saved_step("out") == 15


def test_a_damaged_state_gets_a_message(story):
    Path("out").mkdir()
    Path("out/resume.state").write_text("not tensors")
    with pytest.raises(LmtuiError, match="damaged"):
        lmtui.pretrain(story, "out")


def test_learning_noise_by_heart_gets_a_warning(small):
    noise = "".join(random.Random(0).choices("abcdefghijklmnop", k=300))
    with pytest.warns(LmtuiWarning, match="turned upward.*by heart"):
        done = lmtui.pretrain(noise, "out", **small | {"steps": 100})
    assert "turned upward" in done.warnings[0]
