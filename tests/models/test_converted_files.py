"""The cache of converted files, and `convert -o`."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import pytest

import lmtui
from lmtui import LmtuiError
from lmtui.models.options import QUANTS
from lmtui.util import paths
from lmtui.util.storage import locked

pytestmark = pytest.mark.usefixtures("own_cache")


def cut_off(path):
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole[:-1000])
    return whole


@pytest.mark.slow
def test_every_quant_loads_and_reports_its_real_bits(fake):
    files = {quant: lmtui.convert(fake, quant=quant) for quant in QUANTS}
    assert all(lmtui.load(file.path).next("hi").candidates for file in files.values())
    assert files["F16"].bits_per_weight == pytest.approx(16, abs=0.1)
    plain = gguf.GGUFReader(files["Q4_K_M"].path).tensors
    assert files["Q4_K_M"].tensor_types == Counter(each.tensor_type.name for each in plain)
    assert files["Q4_K_M"].bits_per_weight == pytest.approx(
        8 * sum(each.n_bytes for each in plain) / sum(each.n_elements for each in plain)
    )


@pytest.mark.parametrize("stage", ["Converting", "Quantizing"])
def test_cancelling_leaves_no_file(fake, stage):
    def cancel(progress):
        if progress.label.startswith(stage):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lmtui.convert(fake, report=cancel)
    assert {file.name for file in paths.gguf_dir().rglob("*") if file.is_file()} <= {"lock"}


def test_two_at_once_make_one_file(fake):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lmtui.convert, [fake, fake])
    assert first == second


@pytest.mark.parametrize("use", [lmtui.convert, lmtui.load])
def test_a_cut_off_cached_file_is_made_again(fake, use):
    path = lmtui.convert(fake, quant="F16").path
    whole = cut_off(path)
    use(fake, quant="F16")
    assert Path(path).read_bytes() == whole


def test_a_cut_off_f16_is_not_quantized(fake):
    cut_off(lmtui.convert(fake, quant="F16").path)
    assert lmtui.load(fake, quant="Q8_0").next("hi").candidates


def test_a_cut_off_file_of_the_users_gets_a_message(fake):
    cut_off(lmtui.convert(fake, "mine.gguf", quant="F16").path)
    with pytest.raises(LmtuiError, match="cut off"):
        lmtui.load("mine.gguf")


def test_clearing_finds_what_a_killed_conversion_left_but_spares_a_running_one(fake, cli):
    folder = Path(lmtui.convert(fake, quant="F16").path).parent
    (folder / "partial").mkdir()
    (left := folder / "partial/F16.partial").write_bytes(b"GGUF")
    with locked(folder / "partial"):
        cli("cache", "--clear")
    assert left.exists()
    assert [each["name"] for each in cli("cache", "--clear", "--json").json["removed"]] == [
        left.name
    ]
    assert not left.exists()


@pytest.mark.parametrize("target", ["model/model.safetensors", "model/config.json", "notes.txt"])
def test_the_output_replaces_no_input_and_no_other_kind_of_file(fake, tmp_path, target):
    shutil.copytree(fake, "model")
    (tmp_path / "notes.txt").write_text("mine")
    before = Path(target).read_bytes()
    with pytest.raises(LmtuiError, match="Choose another name"):
        lmtui.convert("model", target)
    assert Path(target).read_bytes() == before
    assert not paths.gguf_dir().exists()


def test_the_output_replaces_an_earlier_one(fake):
    lmtui.convert(fake, "new/out.gguf", quant="F16")
    file = lmtui.convert(fake, "new/out.gguf", quant="Q8_0")
    assert Path(file.path).stat().st_size == file.bytes
    assert lmtui.load("new/out.gguf").info.precision == "Q8_0"
