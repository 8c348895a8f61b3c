import errno
import json
from pathlib import Path

import pytest

import lmtui
from lmtui import LmtuiError, ModelOptions, Plan
from lmtui.comparison.windows import sample_text
from lmtui.training.results import NotSavedError, Step
from lmtui.training.train import Tune
from lmtui.util.errors import LmtuiWarning

pytestmark = pytest.mark.slow


def plan_for(output, steps=1):
    return Plan(text=sample_text(), output=str(output), steps=steps, batch=1)


def saved_step(folder):
    return json.loads((Path(folder) / "tuning.json").read_text())["step"]


@pytest.fixture
def fill_disk(monkeypatch):
    """Saving fails in each folder for which the given function is true."""
    from lmtui.training.lora import Lora

    def fill(is_full):
        def save(self, folder, really_save=Lora.save):
            if is_full(folder.resolve()):
                raise OSError(errno.ENOSPC, "No space left on device")
            really_save(self, folder)

        monkeypatch.setattr(Lora, "save", save)

    return fill


def test_stopping_keeps_the_last_checkpoint(tiny_causal):
    options = ModelOptions(model=str(tiny_causal))
    for event in Tune(options, plan_for("kept", steps=10)).events():
        if isinstance(event, Step) and event.step == 5:
            break
    assert saved_step("kept") == 4
    assert lmtui.load("kept", backend="torch").next("hi").candidates


@pytest.mark.parametrize("output", ["story.txt", ".", "model", "link", "model/config.json"])
def test_nothing_that_the_run_reads_is_written_over(output, tiny_causal, cli):
    Path("story.txt").write_text(sample_text())
    Path("model").symlink_to(tiny_causal)
    Path("link").symlink_to("story.txt")
    before = {file: file.read_bytes() for file in [Path("story.txt"), *tiny_causal.iterdir()]}
    assert "exists already" in cli("tune", "story.txt", "-m", "model", "-o", output).err
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("output", ["", "a\0b", "n" * 300, f"new/{'n' * 300}/out", "file/out"])
def test_a_path_that_cannot_be_written_is_refused_before_the_model_is_opened(output):
    Path("file").write_text("kept")
    with pytest.raises(LmtuiError, match=r"empty|NUL|too long|cannot be written"):
        lmtui.tune("./no-such-model", plan_for(output))


def test_what_a_killed_run_left_does_not_block_the_folder(tiny_causal):
    Path("out/.partial").mkdir(parents=True)
    Path("out/.partial/stale.safetensors").write_text("cut off")
    lmtui.tune(tiny_causal, plan_for("out"))
    assert saved_step("out") == 1 and not list(Path("out").rglob("stale*"))


def test_after_a_failed_save_the_model_is_in_the_data_folder(tiny_causal, fill_disk):
    fill_disk(lambda folder: folder.parent.name == "out")
    with pytest.raises(NotSavedError, match="No space left") as caught:
        lmtui.tune(tiny_causal, plan_for("out"))
    tuned = caught.value.tuned
    assert tuned.path in str(caught.value) and saved_step(tuned.path) == 1


def test_with_no_room_anywhere_the_command_still_prints_its_table(tiny_causal, fill_disk, cli):
    fill_disk(lambda folder: True)
    Path("story.txt").write_text(sample_text())
    done = cli("tune", "story.txt", "-m", tiny_causal, "-o", "out", "--steps", 1, "--batch", 1)
    assert "fine-tuned" in done.out and "was not saved" in done.err and done.status != 0


def test_a_run_outlives_a_checkpoint_that_fails(tiny_causal, fill_disk):
    failures = [True]
    fill_disk(lambda folder: failures and failures.pop())
    with pytest.warns(LmtuiWarning, match="Tuning goes on"):
        lmtui.tune(tiny_causal, plan_for("out", steps=2))
    assert saved_step("out") == 2 and not list(lmtui.util.paths.tuned_dir().iterdir())
