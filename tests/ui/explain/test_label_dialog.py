from driving import using


async def test_the_workbench_weighs_the_querys_words_and_the_shots(fake):
    async with using(fake) as user:
        await user.press("f3")
        await user.press("ctrl+u", *"so very good")
        await user.press("alt+w")
        await user.until("No word or shot moves the label")
        attribution = user.app.screen.attribution
        listed = [(each.where, each.unit) for each in attribution.level.rows]
        assert listed.count(("query", "word")) == 3 and ("shot 1", "part") in listed
        await user.press(*["down"] * listed.index(("shot 1", "part")), "enter")
        await user.until(lambda: len(attribution.levels) == 2 and attribution.level.is_final)
        assert {(each.where, each.unit) for each in attribution.level.rows} == {("shot 1", "word")}
        await user.press("escape")
        assert user.app.screen is user.app.base
