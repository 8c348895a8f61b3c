"""Reading an answer: its Markdown, its code, the marks in it, scrolling and selection."""

from driving import click_events, drag, using, where
from msgspec import structs

from lmtui.sessions.records import Attachment
from lmtui.ui.write.transcript import Transcript

CODE = "def f():\n\treturn 1"
MARKDOWN = f"Use **this**:\n```python\n{CODE}\n```\nor\n```sh\nls\n```"
LONG = "\n".join(f"line {number}" for number in range(120))


async def answer_with(user, text):
    """As if the model had written it."""
    await user.ask("Hello")
    session, answer = user.own.session, user.branch.answer
    first, last = answer.tokens[0], answer.tokens[-1]
    session.move_to(answer.turn.id)
    for node in [*(structs.replace(first, text=char) for char in text), last]:
        session.record(structs.replace(node, id=len(session.nodes) + 1, parent=session.head))
    await user.draw()


def pane_of(user):
    return user.app.screen.query_one("#text")


async def test_an_answer_renders_up_to_its_end_token(fake):
    async with using(fake, size=(120, 40)) as user:
        await answer_with(user, MARKDOWN)
        assert "Use this:" in user.screen and "╰ ∎" in user.screen and "```" not in user.screen


async def test_raw_shows_the_marks(fake):
    async with using(fake, size=(120, 40)) as user:
        await answer_with(user, MARKDOWN)
        user.own.document.transcript.raw = True
        await user.draw()
        assert "Use **this**:" in user.screen and "```python" in user.screen


async def test_a_raw_continuation_is_not_markdown(fake_raw):
    async with using(fake_raw) as user:
        await answer_with(user, "\n2**3**4")
        assert "2**3**4" in user.screen


async def test_the_cursor_reveals_the_mark_that_it_is_on(fake):
    async with using(fake, size=(120, 40)) as user:
        await answer_with(user, MARKDOWN)
        await user.post(*click_events(*where(user, "this")))
        assert "Use this:" in user.screen
        await user.press("left")
        assert "Use **this**:" in user.screen


async def test_the_code_block_is_the_cursors_or_else_the_last(fake):
    async with using(fake) as user:
        await answer_with(user, MARKDOWN)
        transcript = user.own.document.transcript
        assert transcript.code_at(None) == "ls"
        assert transcript.code_at(transcript.flow.texts.index("\t")) == CODE


async def test_dragging_selects_code_without_its_gutter(fake):
    async with using(fake, size=(120, 40)) as user:
        await answer_with(user, MARKDOWN)
        x, y = where(user, "│ def")
        await drag(user, (x, y), (x + 30, y + 1))
        assert user.app.screen.get_selected_text() == CODE


async def test_a_selection_is_not_broken_where_the_pane_wraps(fake):
    async with using(fake) as user:
        await answer_with(user, text := "first " + "and more " * 12 + "last")
        x, y = where(user, "last")
        await drag(user, where(user, "first"), (x + 4, y))
        assert user.app.screen.get_selected_text() == text


async def test_a_page_up_stays_put_while_the_text_grows(fake):
    async with using(fake) as user:
        await answer_with(user, LONG)
        pane_of(user).page(-1)
        await user.draw()
        place = where(user, "line 100")
        session, last = user.own.session, user.branch.answer.tokens[0]
        session.record(
            structs.replace(last, id=len(session.nodes) + 1, parent=session.head, text="\n\nnew")
        )
        await user.draw()
        assert where(user, "line 100") == place and "│ line 119" not in user.screen


async def test_the_scrollbar_is_dragged_to_the_start_and_back(fake):
    async with using(fake) as user:
        await answer_with(user, LONG)
        bar = pane_of(user).query_one("ScrollBar").region
        await drag(user, (bar.x, bar.bottom - 1), (bar.x, 0))
        assert "Hello" in user.screen and "│ line 119" not in user.screen
        await drag(user, (bar.x, bar.y), (bar.x, 23))
        assert "line 119" in user.screen


async def test_a_change_of_setting_is_marked_where_it_took_effect(fake):
    async with using(fake, size=(120, 40)) as user:
        await user.ask("one")
        await user.ask("two")
        assert "‹" not in user.screen  # though each answer has its own seed
        user.own.setup.chosen = user.own.setup.chosen.replace(top_k=3)
        await user.ask("three")
        assert user.screen.count("‹top-k off → 3›") == 1


async def test_a_change_of_quantization_is_marked(fake):
    async with using(fake, size=(120, 40)) as user:
        await user.ask("one")
        engine = user.app.context.engine
        await engine.switch(engine.options.on("llama", "F16"))
        await user.ask("two")
        assert "‹llama.cpp Q8_0 → llama.cpp F16›" in user.screen


async def test_an_attached_file_folds_to_its_cost(fake):
    async with using(fake) as user:
        await user.ask("a.txt:\nThe cat sat\n\nwhy?")
        session, turn = user.own.session, user.branch.question
        turn.attachments = (Attachment("a.txt", 0, 18),)
        transcript = Transcript(session)
        transcript.follow()
        assert "You\n▸ a.txt · 10 tokens\n\nwhy?" in "".join(transcript.flow.texts)
        assert transcript.flow.beside(1, 1) == 11
        transcript.toggle_fold(1)
        assert "The cat sat\n\nwhy?" in "".join(transcript.flow.texts) and not transcript.folded


async def test_a_selection_names_its_tokens(fake):
    async with using(fake, size=(120, 40)) as user:
        await user.ask("Hello")
        x, y = where(user, "at sat on the mat")
        await drag(user, (x, y), (x + 7, y))
        texts = user.own.document.transcript.flow.texts
        assert [texts[place] for place in pane_of(user).selected] == [" cat", " sat", " on"]


async def test_lit_tokens_replace_the_shading(fake):
    async with using(fake, size=(120, 40)) as user:
        await user.ask("Hello")
        transcript, (first, second, third, *_) = (
            user.own.document.transcript,
            user.branch.answer.tokens,
        )
        user.own.explain.lit = lambda: {first.id: 1.0, second.id: -0.25}
        await user.draw()
        places = [transcript.places[node.id] for node in (first, second, third)]
        roles = [transcript.role(place, "surprise").strip() for place in places]
        assert roles == ["scale24", "minus12", "heat0"] and "against" in user.screen
