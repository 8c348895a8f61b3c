from driving import using

from lmtui import ModelOptions, Settings
from lmtui.eval.design import Design, Pending
from lmtui.sessions.journal import Journal
from lmtui.sessions.store import find_session
from lmtui.ui.unfinished import unfinished_experiment


async def test_it_says_that_the_answer_was_cut_and_that_an_experiment_waits(fake):
    async with using(fake, settings=Settings(temperature=0.0, max_tokens=3)) as user:
        await user.ask("Hello")
        cut, pending = user.answer, Pending(Design(task="sentiment"), [ModelOptions()])
        unfinished_experiment(user.app.context.store).set(pending)
    async with using(fake, journal=Journal.open(find_session("last"))) as user:
        await user.until("This answer was cut short. enter")
        assert "An experiment was interrupted" in user.message
        await user.ask("")
        assert user.answer.startswith(cut) and user.answer != cut


def test_a_session_keeps_its_context_unless_another_is_typed(fake, cli):
    def context_of_last():
        session = Journal.open(find_session("last"))
        session.close()
        return session.session.models[session.session.nodes[session.session.head].model].context

    cli("ask", "Hello", "-m", fake, "--context", 300, "--max-tokens", 2)
    cli("ask", "-c", "More", "--max-tokens", 2)
    assert context_of_last() == 300
    cli("ask", "-c", "More", "--max-tokens", 2, "--context", 400)
    assert context_of_last() == 400
