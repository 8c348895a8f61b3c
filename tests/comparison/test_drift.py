"""In which layers a second model drifts from the first."""

import shutil

import pytest
from random_models import causal_checkpoint

import lmtui
from lmtui import LmtuiError, ModelOptions

pytestmark = pytest.mark.slow
TEXT = "The keeper lit the lamp, and wrote the weather in a book."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return causal_checkpoint(tmp_path_factory.mktemp("drift"), "plain")


def on_torch(folder):
    return ModelOptions(model=str(folder), backend="torch")


def test_a_changed_layer_has_the_only_error_of_its_own(model, tmp_path):
    from safetensors.torch import load_file, save_file

    changed = shutil.copytree(model, tmp_path / "changed")
    weights = load_file(model / "model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"] *= 2
    save_file(weights, changed / "model.safetensors", {"format": "pt"})
    layers = lmtui.drift(TEXT, on_torch(model), on_torch(changed)).layers
    assert [each.own_error > 1e-5 for each in layers] == [False, False, True, False]
    assert [each.error > 1e-5 for each in layers] == [False, False, True, True]
    assert layers[2].error == pytest.approx(layers[2].own_error)


def test_a_coarser_quantization_drifts_further_in_every_layer(model, cli, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    command = ("compare", "text.txt", "--layers", "-m", model, "-o", "drift.csv", "--json")
    fine, coarse = (cli(*command, "--vs-quant", q).json["layers"] for q in ("F16", "Q4_0"))
    for near, far in zip(fine, coarse, strict=True):
        assert near["error"] < 0.005 and near["own_error"] < far["own_error"] / 5
    assert (tmp_path / "drift.csv").read_text().count("\n") == 5


def test_models_of_two_shapes_are_refused(model, tmp_path):
    other = causal_checkpoint(tmp_path / "other", "plain", num_hidden_layers=2)
    with pytest.raises(LmtuiError, match=r"has 3 of width 32, and .* has 2 of width 32"):
        lmtui.drift(TEXT, on_torch(model), on_torch(other))
