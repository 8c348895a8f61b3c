import pytest
from msgspec import structs
from vision_models import noise, shapes

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.render.pictures import thumbnail
from lmtui.text.images import Box


@pytest.mark.slow
def test_a_regions_score_is_what_covering_it_costs(seeing):
    model, image = seeing().model, lmtui.read_image(noise(), tiled=False)

    def logprob(shown, answer):
        prompt = model.prompt("Hi", images=shown)
        intervention = Intervention(images=prompt.images)
        return model.runner.logprobs([(prompt.ids + answer, len(prompt.ids))], intervention)[0]

    sources = lmtui.attributor(model, "Hi", " x", images=image)
    strongest = sources.attribute("region").sources[0]
    inner = sources.refine(strongest).sources
    assert len(inner) == 4 and {each.box.right - each.box.left for each in inner} == {1 / 8}
    for source in (strongest, inner[0]):
        answer, covered = (
            model.tokenizer.encode(" x"),
            structs.replace(image, covered=(source.box,)),
        )
        lost = logprob(image, answer) - logprob(covered, answer)
        assert source.score == pytest.approx(lost, abs=1e-4) and lost


def test_a_thumbnail_keeps_its_colours_and_dims_what_is_not_lit():
    image = lmtui.read_image(shapes())
    plain, lit = thumbnail(image), thumbnail(image, [(Box(0, 0, 0.25, 0.25), 1.0)])
    assert (len(plain), len(plain[0])) == (8, 21)
    assert plain[1][2] == lit[1][2] == ("▀", "#ff0000/#ff0000")
    assert (plain[6][18][1], lit[6][18][1]) == ("#0000ff/#0000ff", "#000033/#000033")
