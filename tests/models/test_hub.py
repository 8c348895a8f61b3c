"""Revisions, refreshing and GGUF repositories, on a mock Hub with a cache of its own."""

import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants
from mock_hub import serving
from safetensors.numpy import save

import lmtui
from lmtui import LmtuiError, ModelOptions
from lmtui.models.catalog import cached_models
from lmtui.models.checkpoint import Checkpoint
from lmtui.util.progress import ignore

NAME = "owner/model"


@pytest.fixture
def hub(tmp_path, monkeypatch, own_cache):
    with serving(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def files(fake):
    return {file.name: file.read_bytes() for file in Path(fake).iterdir()}


@pytest.fixture
def gguf(fake):
    return Path(lmtui.convert(fake, quant="F16").path).read_bytes()


def with_context(files, context):
    config = json.loads(files["config.json"]) | {"max_position_embeddings": context}
    return files | {"config.json": json.dumps(config).encode()}


def load(name=NAME, **options):
    return lmtui.load(name, backend="llama", quant="F16", **options).info


def test_a_revision_is_a_branch_or_a_commit(hub, files):
    first = hub.push(NAME, with_context(files, 100))
    hub.push(NAME, with_context(files, 200))
    step = hub.push(NAME, with_context(files, 300), branch="step1000")
    on_branch, at_commit = load(revision="step1000"), load(revision=first)
    assert (on_branch.context, on_branch.revision) == (300, step)
    assert (at_commit.context, at_commit.revision) == (100, first)
    assert (on_branch.short_name, at_commit.short_name) == ("model@step1000", f"model@{first[:7]}")
    assert load().context == 200
    assert ModelOptions().as_loaded(on_branch).revision == "step1000"


def test_a_cached_revision_asks_nothing(hub, files):
    hub.push(NAME, files, branch="refs/pr/1")
    load(revision="refs/pr/1")
    hub.requests.clear()
    load(revision="refs/pr/1")
    assert hub.requests == []


def test_an_unknown_revision_is_named(hub, files):
    hub.push(NAME, files)
    with pytest.raises(LmtuiError, match="no revision 'step7'"):
        load(revision="step7")


def test_refreshing_moves_to_the_newest_commit_and_stays(hub, files):
    hub.push(NAME, with_context(files, 100))
    load()
    hub.push(NAME, with_context(files, 200))
    assert [load().context, load(refresh=True).context, load().context] == [100, 200, 200]


def test_refreshing_a_gguf_repository(hub, gguf):
    hub.push(NAME, {"m-F16.gguf": gguf})
    before = load(f"{NAME}:F16")
    hub.push(NAME, {"m-F16.gguf": gguf, "m-Q8_0.gguf": gguf})
    with pytest.raises(LmtuiError, match="no Q8_0 file"):
        load(f"{NAME}:Q8_0")
    assert load(f"{NAME}:Q8_0", refresh=True).revision != before.revision


def test_refreshing_offline_says_so(hub, files, monkeypatch):
    hub.push(NAME, files)
    load()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load().name == NAME
    with pytest.raises(LmtuiError, match="Could not get"):
        load(refresh=True)


def test_cut_off_weights_are_fetched_again(hub, files):
    hub.push(NAME, files)
    (path,) = Checkpoint(NAME, ignore).fetch_safetensors()
    path.write_bytes(files[path.name][:1000])
    load()
    assert path.read_bytes() == files[path.name]


def test_an_adapters_id_finds_its_base_at_the_revision_that_it_names(hub, files):
    hub.push(NAME, files)
    step = hub.push(NAME, with_context(files, 300), branch="step1000")
    width = json.loads(files["config.json"])["hidden_size"]
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    config = {"peft_type": "LORA", "r": 1, "base_model_name_or_path": NAME, "revision": "step1000"}
    weights = {
        f"{module}.lora_A.weight": np.ones((1, width), np.float32),
        f"{module}.lora_B.weight": np.ones((width, 1), np.float32),
    }
    commit = hub.push(
        "owner/lora",
        {
            "adapter_config.json": json.dumps(config).encode(),
            "adapter_model.safetensors": save(weights),
        },
    )
    info = load("owner/lora")
    assert (info.base, info.revision, info.adapter_revision) == (NAME, step, commit)
    assert "owner/lora" in [model.name for model in cached_models()]


def test_a_gguf_is_fetched_and_listed_without_its_companions(hub, gguf):
    others = [f"{kind}-m-UD-Q4_K_XL.gguf" for kind in ("mtp", "eagle3", "dflash", "mmproj")]
    hub.push(NAME, {"the-model-itself-UD-Q4_K_XL.gguf": gguf} | dict.fromkeys(others, b"no"))
    assert load(f"{NAME}:UD-Q4_K_XL").has_chat_template
    assert not any(other in path for other in others for path in hub.requests)

    from lmtui.models.hub import Repo

    Repo(NAME, ignore).fetch(others, ignore)
    listed = [(model.name, model.size) for model in cached_models()]
    assert listed == [(f"{NAME}:UD-Q4_K_XL", len(gguf))]


@pytest.mark.parametrize(
    ("config", "is_listed"),
    [
        ({"architectures": ["Mistral3ForConditionalGeneration"], "text_config": {}}, True),
        ({"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, False),
        ({"architectures": ["CLIPModel"], "text_config": {}}, False),
    ],
)
def test_the_picker_lists_what_writes_text(hub, config, is_listed):
    hub.push(NAME, {"config.json": json.dumps(config).encode(), "model.safetensors": b"x"})
    Checkpoint(NAME, ignore).fetch_safetensors()
    assert bool(cached_models()) == is_listed
