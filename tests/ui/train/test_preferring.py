import json

from driving import using
from fake_model import ANSWER

from lmtui import Settings
from lmtui.util import paths

OTHER = "The cat sat on the bed."


def rows(name="chat.jsonl"):
    return list(map(json.loads, (paths.preferences_dir() / name).read_text().splitlines()))


async def take_the_second_at_the_closest_call(user):
    await user.press("tab", "2")
    await user.rest()


async def test_one_key_keeps_a_row_for_trl_which_can_be_changed_read_and_deleted(fake):
    async with using(fake) as user:
        await user.ask("/system Be brief.")
        await user.ask("Hello")
        await user.press("tab", "p")
        assert "only one branch" in user.message
        await user.press("escape")
        await take_the_second_at_the_closest_call(user)
        await user.press("tab", "p")
        prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
        chosen, rejected = ([{"role": "assistant", "content": each}] for each in (OTHER, ANSWER))
        assert rows() == [{"prompt": prompt, "chosen": chosen, "rejected": rejected}]
        await user.press("end", "left", "left", ",", "p")
        assert rows() == [{"prompt": prompt, "chosen": rejected, "rejected": chosen}]
        await user.press("f6", "f8", "f8", "enter")
        assert "Be brief." in user.screen and OTHER in user.screen
        await user.press("escape", "d", "down", "enter")
        assert rows() == [] and "press p on the better one" in user.screen


async def test_of_two_answers_side_by_side_the_outlined_one_is_chosen(fake_raw):
    async with using(fake_raw, settings=Settings(temperature=0.0, max_tokens=1)) as user:
        await user.ask("The cat sat on the")
        banned = user.branch.answer.tokens[0].token
        await user.ask(f"/versus ban {banned}")
        await user.press("tab", "p")
        row = {"prompt": "The cat sat on the", "chosen": " bed", "rejected": " mat", "raw": True}
        assert rows("text.jsonl") == [row] and user.answer == " bed"


async def test_answers_to_two_messages_are_no_pair(fake):
    async with using(fake) as user:
        await user.ask("Hello")
        await user.press("tab", "e")
        await user.send("Goodbye")
        await user.rest()
        await user.press("tab", "p")
        assert "same message" in user.message and not paths.preferences_dir().exists()
