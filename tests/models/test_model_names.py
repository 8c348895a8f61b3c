"""What a model's name stands for, and what goes with it."""

import shutil

import gguf
import msgspec
import numpy as np
import pytest

import lmtui
from lmtui import LmtuiError, ModelOptions
from lmtui.models.gguf_files import files_of_quant, quant_in_name
from lmtui.models.options import ModelInfo

REPOSITORY = [
    "mtp-Q4_K_M.gguf",
    "MTP/x-mtp-Q4_K_M.gguf",
    "mmproj-F16.gguf",
    "Model-MTP-Q4_K_M.gguf",
    "Model-MTP-UD-Q4_K_M.gguf",
    "Model-MTP-BF16.gguf",
    "UD-Q8_K_XL/Model-UD-Q8_K_XL-00002-of-00002.gguf",
    "UD-Q8_K_XL/Model-UD-Q8_K_XL-00001-of-00002.gguf",
]


@pytest.mark.parametrize(
    ("quant", "files"),
    [
        ("q4_k_m", ["Model-MTP-Q4_K_M.gguf"]),
        ("UD-Q4_K_M", ["Model-MTP-UD-Q4_K_M.gguf"]),
        ("UD-Q8_K_XL", sorted(REPOSITORY[-2:])),
        ("Model-MTP-BF16.gguf", ["Model-MTP-BF16.gguf"]),
        ("F16", []),
    ],
)
def test_a_quant_names_the_models_files(quant, files):
    assert files_of_quant(REPOSITORY, quant) == files


def test_the_quant_in_a_files_name_leads_back_to_it():
    for file in REPOSITORY[3:]:
        assert file in files_of_quant(REPOSITORY, quant_in_name(file))


def test_a_gguf_is_known_by_its_contents(fake, tmp_path):
    blob = shutil.copyfile(lmtui.convert(fake).path, tmp_path / "sha256-6a0746a1ec1a")
    wanted = lmtui.load(fake, backend="llama").next("hi").candidates
    assert lmtui.load(blob).next("hi").candidates == wanted
    (tmp_path / "page.gguf").write_text("<html>Not found</html>")
    with pytest.raises(LmtuiError, match="not a GGUF file"):
        lmtui.load("page.gguf")


@pytest.mark.parametrize(
    ("arch", "kind", "cause"),
    [
        ("eagle3", "model", "drafts tokens"),
        ("dflash", "model", "drafts tokens"),
        ("qwen35", "model", "drafts tokens"),
        ("clip", "mmproj", "image encoder"),
        ("llama", "adapter", "an adapter"),
    ],
)
def test_a_companion_file_is_not_run_as_a_model(arch, kind, cause):
    writer = gguf.GGUFWriter("blob", arch)
    writer.add_type(kind)
    writer.add_tensor("blk.40.nextn.enorm.weight", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with pytest.raises(LmtuiError, match=cause):
        lmtui.load("blob")


@pytest.mark.parametrize("field", ["model", "adapter"])
@pytest.mark.parametrize("name", ["~data/x", "~data/x.gguf", "x" * 300, "caf\udce9", "a\0b", "."])
def test_an_odd_path_gets_a_message(fake, field, name):
    with pytest.raises(LmtuiError):
        lmtui.load(**{"model": fake, "backend": "llama", field: name})


@pytest.mark.parametrize("revision", ["", "../../x", "a b", "/main", "x" * 300])
def test_a_revision_that_is_no_name_is_refused(revision):
    with pytest.raises(LmtuiError, match="not a commit"):
        ModelOptions(revision=revision)


def test_only_the_hub_has_revisions(fake):
    for name in (fake, lmtui.convert(fake).path):
        with pytest.raises(LmtuiError, match="Leave out --revision"):
            lmtui.load(name, revision="main")


def test_a_server_takes_no_adapter():
    with pytest.raises(LmtuiError, match="Leave out --adapter"):
        ModelOptions(backend="server", url="http://example.invalid", adapter="x").check_backend()


def test_what_was_given_for_one_model_does_not_pass_to_the_next():
    given = ModelOptions(
        model="a/one",
        threads=2,
        draft="a/small",
        adapter="lora",
        revision="step1",
        refresh=True,
        memory_estimate=3,
        trust_remote_code=True,
        allow_pickle=True,
    )
    assert given.with_model("a/one") == given
    assert given.with_model("b/two") == ModelOptions(model="b/two", threads=2)


def test_a_plain_models_info_leaves_out_the_fields_that_it_does_not_use(fake):
    info = lmtui.load(fake, backend="llama").info
    assert list(msgspec.to_builtins(info)) == [
        *("event", "name", "revision", "backend", "device", "precision", "context"),
        *("has_chat_template", "parameters", "note", "raw_probabilities", "vocabulary"),
    ]
    assert msgspec.json.decode(msgspec.json.encode(info), type=ModelInfo) == info
