"""`/command`: what it shows goes through a real shell, and gives the app's result."""

import stat
import subprocess
from pathlib import Path

import click
import msgspec
import pytest
from driving import using

from lmtui import ModelOptions, Settings
from lmtui.backends.intervention import Intervention
from lmtui.cli.main import lmtui
from lmtui.comparison.comparison import Side
from lmtui.eval.design import Design
from lmtui.eval.study.plan import MachineOptions
from lmtui.interpret.averaged.jobs import one_run
from lmtui.tasks.task_file import load_task
from lmtui.text.prompt import Conversation, Message
from lmtui.training.plan import Plan, Recipe
from lmtui.training.preferences import read_preferences
from lmtui.ui import repeating as r
from lmtui.ui.job_log import Logged
from lmtui.ui.shell_command import ShellCommand, quoted

AWKWARD = '- it\'s "$HOME" `id` \\n; a\tb\né \x1b[31m!'


def through_a_shell(command):
    """The arguments that lmtui would get."""
    script = f"lmtui() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    said = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return said.decode().split("\0")[:-1]


async def shown(user):
    await user.command("shell command that repeats")
    assert "lmtui " in user.screen, user.message
    await user.press("escape")
    name, *rest = through_a_shell(user.app.clipboard)
    return [name, "--json", *rest]


def written(result):
    return [each["id"] for each in result.lines if each["event"] == "token"]


def test_a_word_survives_the_shell_and_holds_no_control_character():
    words = [AWKWARD, "", "a b", "~", "*", "\x1b7\x9b", "\u202e1"]
    command = " ".join(["lmtui", *map(quoted, words)])
    assert through_a_shell(command) == words and command.isprintable()


async def test_the_command_writes_the_same_answer(fake, cli):
    sampled = Settings(temperature=3.0, top_p=0.99, max_tokens=12, stop=("a b\n",), bias={5: 1.5})
    async with using(fake, settings=sampled) as user:
        await user.ask("/command")
        assert "no answer here yet" in user.message
        await user.ask("/system Don't be $RUDE")
        runs = []
        for message in ("- it's `id`\n$HOME", "And again", "/raw", "Once upon", "/retry"):
            await user.ask(message)
            runs.append((await shown(user), [each.token for each in user.branch.answer.tokens]))
    for command, tokens in runs:
        assert written(cli(*command)) == tokens, command
    saved = Path(runs[1][0][runs[1][0].index("--messages") + 1])
    assert stat.S_IMODE(saved.parent.stat().st_mode) == 0o700


async def test_the_command_scores_the_same_under_the_same_ablation(fake, cli):
    async with using(fake) as user:
        await user.ask("/ablate 1.1")
        await user.press("f4")
        await user.ask("It's a short text.")
        command, score = await shown(user), user.own.measured.score
    assert command[command.index("--ablate") + 1] == "1.1"
    assert cli(*command).json["perplexity"] == pytest.approx(score.perplexity, rel=1e-4)


async def test_the_command_marks_the_same_tokens_as_a_what_if(fake, cli):
    async with using(fake, settings=Settings(temperature=0.5, seed=1, max_tokens=12)) as user:
        await user.ask("Hello")
        await user.ask("/what-if temperature 5")
        command, screen = await shown(user), user.screen
    changed = cli(*command).json["changed"]
    assert changed and f"{changed} of 12 tokens change" in screen


def test_the_command_of_every_job_parses(tmp_path):
    options = ModelOptions(model="my model", backend="llama", quant="Q4_0", context=99, threads=1)
    applied = {"intervention": Intervention.of(ablate="2.3")}
    task = load_task("sentiment")
    task = task.with_examples(task.examples[:2])
    chat = Conversation(messages=(Message("user", "Hi"), Message("assistant", "Yes")))
    sides = (Side(options.on("torch")), Side(options))
    design = Design(task=task, shots=(0, 4), seeds=(7,), limit=5, templates=(task,), chat=False)
    plans = [
        {"task": task},
        {"text": "A text"},
        {"conversations": [chat]},
        {"preferences": read_preferences("short-answers")},
    ]
    averages = (r.LookThroughTaskLens, r.MapTaskHeads, r.PatchTask)
    jobs = [
        r.Probe(task, task.examples[0], None, **applied),
        r.Pending(design, [options, options.with_model("other")]),
        r.Search(task=task, words=(("bad", "good"),), vary=("shots",), **applied),
        r.TryTaskVector(task=task, layers=[1, 2], **applied),
        r.ScoreText(AWKWARD, **applied),
        r.Contrast(AWKWARD),
        r.Compare(AWKWARD, *sides),
        r.CompareLayers(AWKWARD, *sides),
        r.QuantizationSweep(AWKWARD, sides[0]),
        r.SplitText(AWKWARD, [options, options]),
        r.FindNeighbours("-word"),
        r.CompareVectors("a", ["a b", "b a"], **applied),
        r.Attend(AWKWARD * 20, 2, 3, **applied),
        r.LookThroughLens(AWKWARD, 2, answer=" a"),
        r.MapHeads(AWKWARD, " a", " b"),
        r.PatchActivations("a b", "a c"),
        *(job(one_run(task, chat=False), **applied) for job in averages),
        r.Fill("A [MASK]", masked="bert"),
        r.Summarize(options),
        *(job("my study.toml", MachineOptions(threads=1)) for job in (r.PlanStudy, r.RunStudy)),
        r.Pretrain(text="A text", output="gpt", recipe=Recipe(steps=5, dropout=0.1)),
        *(r.Tune(options, Plan(output="tuned", steps=3, **each)) for each in plans),
    ]
    assert set(map(type, jobs)) == {kind for kinds in r._JOBS.values() for kind in kinds}
    for job in jobs:
        r._command_for(command := ShellCommand(tmp_path), Logged(job, options, None))
        name, *arguments = through_a_shell(command)
        given = lmtui.get_command(click.Context(lmtui), name).make_context(name, arguments).params
        if name == "study":
            assert (given["file"], given["dry_run"]) == (job.file, isinstance(job, r.PlanStudy))
            continue
        assert "my model" in (given.get("model"), given.get("vs_model")) or name == "pretrain"
        if getattr(job, "intervention", None) == applied["intervention"]:
            assert given["ablate"] == ("2.3",)
        if name == "eval":
            fields = {each: given[each] for each in ("shots", "seeds", "limit", "chat")}
            again = Design(task=given["task"], templates=given["templates"], **fields)
            assert again.task == task and msgspec.structs.replace(again, task=task) == design
        if isinstance(job, averages):
            again = one_run(given["task"], chat=given["chat"], shots=given["shots"])
            assert again.task == task and msgspec.structs.replace(again, task=task) == job.design
        if given.get("preferences"):
            pairs = read_preferences(given["source"])
            assert [p.as_row() for p in pairs] == [p.as_row() for p in job.plan.preferences]
