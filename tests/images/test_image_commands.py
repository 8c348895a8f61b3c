import pytest
from vision_models import noise, plain_inputs, plain_probabilities

import lmtui

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def picture(home):
    noise().save("a.png")


@pytest.mark.parametrize("tiles", [True, False])
def test_next_gives_the_ids_and_probabilities_of_transformers(cli, seeing, tiles):
    own, flag = seeing(), "--tiles" if tiles else "--no-tiles"
    result = cli("next", "Hi", "--image", "a.png", flag, "-m", own.folder, "--json").json
    inputs = plain_inputs(own.folder, [("user", "Hi", [noise()])], do_image_splitting=tiles)
    assert result["prompt_ids"] == inputs["input_ids"][0].tolist()
    best = result["candidates"][0]
    assert best["p"] == pytest.approx(plain_probabilities(own.plain, inputs)[0].max(), abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["-b", "llama"], "The llama.cpp backend takes no images. Use --backend torch"),
        (["-q", "Q4_0"], "The llama.cpp backend takes no images"),
        (["-b", "server"], "The server backend takes no images"),
        (["--context", "20"], "but the context holds 20"),
        (["--image", "b.png"], "Could not read b.png: No such file"),
    ],
)
def test_what_cannot_take_the_image_says_so(cli, seeing, flags, told):
    result = cli("generate", "Hi", "--image", "a.png", "-m", seeing().folder, *flags)
    assert (result.status, result.out) == (2, "")
    assert told in " ".join(result.err.split())


def test_a_text_model_is_refused_before_it_loads_and_after(cli, fake, monkeypatch):
    with lmtui.load(fake) as model, pytest.raises(lmtui.LmtuiError, match="reads only text"):
        model.prompt("Hi", images="a.png")
    monkeypatch.delattr("lmtui.backends.loading.load")
    assert "reads only text" in " ".join(
        cli("next", "Hi", "--image", "a.png", "-m", fake).err.split()
    )


def test_a_model_that_loads_without_its_encoder_says_how_to_get_it(seeing):
    with lmtui.load(seeing("hybrid").folder, backend="torch") as model:
        assert model.info.vision is False
        with pytest.raises(lmtui.LmtuiError, match="Load it with vision=True"):
            model.prompt("Hi", images="a.png")
