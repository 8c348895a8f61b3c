"""The token that the bars rest on."""

from types import SimpleNamespace

from driving import GREEDY, using

from lmtui.sessions.records import TokenNode
from lmtui.ui.write.closest_call import closest_call


def test_a_choice_of_meaning_beats_a_closer_one_of_small_words_or_of_forms(monkeypatch):
    odds = [
        {" the": 0.4, " any": 0.39},
        {" Paris": 0.8, " Lyon": 0.1},
        {" walks": 0.4, " walked": 0.4},
        {" blue": 0.9, " red": 0.05},
    ]

    def prediction(node):
        return SimpleNamespace(
            candidates=[SimpleNamespace(text=text, p=p) for text, p in odds[node.id].items()]
        )

    monkeypatch.setattr(TokenNode, "prediction", property(prediction))
    nodes = [
        TokenNode(id=at, parent=0, model=0, token=0, text=next(iter(each)), origin="drawn")
        for at, each in enumerate(odds)
    ]
    assert closest_call(nodes).text == " Paris"
    assert closest_call(nodes[:1]).text == " the"


async def test_the_bars_rest_on_a_token_that_is_in_sight(fake_raw):
    async with using(fake_raw, settings=GREEDY.replace(max_tokens=500, ban=(1,))) as user:
        await user.ask("The cat sat on the")
        pane, places = user.app.screen.query_one("#text"), user.own.document.transcript.places
        at_the_end = user.own.explorer.resting
        assert 0 < pane.places_in_sight.start <= places[at_the_end.id]
        await user.press("pageup", "pageup")
        assert user.own.explorer.resting is not at_the_end
        assert places[user.own.explorer.resting.id] in pane.places_in_sight
