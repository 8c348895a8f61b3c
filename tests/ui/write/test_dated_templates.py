"""A chat template that prints today's date."""

from datetime import date
from unittest.mock import patch

from driving import using
from fake_model import TEMPLATE, fake_model

import lmtui
from lmtui.sessions.journal import Journal


async def test_a_session_keeps_the_date_of_its_first_message(tmp_path):
    model = fake_model(tmp_path / "dated", "{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    with patch("lmtui.ui.write.prompt_builder.today", return_value=date(2024, 2, 29)):
        async with using(model) as user:
            await user.ask("Hello")
            await user.until_saved()
            path, first = user.own.document.journal.path, user.branch.ids()
    async with using(model, journal=Journal.open(path)) as user:
        await user.ask("Again")
        assert user.branch.ids()[: len(first)] == first
        assert user.branch.question.date == "2024-02-29"
    assert lmtui.load(model).tokenizer.join(first).startswith(b"29 Feb 2024")
