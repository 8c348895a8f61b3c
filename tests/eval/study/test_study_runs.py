"""Running a study, and what its folder then holds."""

import getpass
import shutil
import socket
from pathlib import Path

import pytest
from fake_model import fake_vector
from mock_chat import ChatServer
from studies import TASK, cell_files, write_rows, write_study

import lmtui
from lmtui import LmtuiError, LmtuiWarning

pytestmark = pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")


def test_it_gives_evals_runs_and_then_runs_only_what_is_new(cli, fake_raw):
    steered = {"model": str(fake_raw), "ablate": ["2.2", "1.1:mean"]}
    file = write_study("", models=[str(fake_raw), steered], keep=True)
    found = cli("study", file, "-o", "out", "--json").json
    flags = ("-m", fake_raw, "-b", "llama", "--shots", "0,2", "--seeds", 2, "--json")
    runs = cli("eval", "sitting.toml", *flags).json["runs"]
    runs += cli("eval", "sitting.toml", *flags, "--ablate", "2.2", "--ablate", "1.1:mean").json[
        "runs"
    ]
    assert found["missing"] == 0 and found["runs"][0].keys() == runs[0].keys()
    for ours, theirs in zip(found["runs"], runs, strict=True):
        for key in ("number", "prompt", "seed", "shot_rows", "accuracy", "planned", "left_out"):
            assert ours[key] == theirs[key]
        assert ours["items"][0]["logprobs"] == pytest.approx(
            theirs["items"][0]["logprobs"], abs=0.01
        )
    assert [run["accuracy"] for run in found["runs"][::3]] == pytest.approx([2 / 3, 1 / 3])
    assert len(lmtui.list_results()) == 2 + 2
    assert "66.7" in Path("out/tables/scores.md").read_text()

    before = cell_files()
    told = cli("study", write_study("", models=[steered], seeds=3), "-o", "out")
    assert "4 cells: 3 finished, 1 to run" in told.err and " s)" in told.err
    assert "33.3" in told.out and "3 cells of earlier versions" in told.err
    assert before.items() < cell_files().items() and len(cell_files()) == 7
    assert "66.7" not in Path("out/tables/scores.md").read_text()
    assert lmtui.study(file, "out", prune=True).stale == 0 and len(cell_files()) == 4

    shutil.copy("out/tables/scores.md", "out/tables/submitted.md")
    with Path("out/tables/scores.tex").open("a") as edited:
        edited.write("% mine")
    with pytest.warns(LmtuiWarning, match="scores.tex was edited"):
        lmtui.study(file, "out")
    write_rows(count=6)
    with pytest.raises(ZeroDivisionError):
        lmtui.study(file, "out", report=lambda step: step.label.startswith("Running") and 1 / 0)
    assert not list(Path("out/tests").iterdir())  # they were of other data
    assert sorted(path.name for path in Path("out/tables").iterdir()) == [
        "scores.tex",
        "submitted.md",
    ]


def test_the_folder_moves_and_holds_nothing_private(cli, fake_raw, tmp_path):
    fake_vector(Path("bed.gguf"))
    Path("so.toml").write_text(
        'example = "So {text} {word}"\nanswer = "word"\nlabels = { mat = "mat", bed = "bed" }'
    )
    file = write_study(
        fake_raw,
        tasks=[str(tmp_path / "sitting.toml"), {"task": "sentiment", "first": 2, "templates": []}],
        templates=["so.toml"],
        interventions=[{}, {"steer": f"{tmp_path}/bed.gguf@2:0.5"}],
        seeds=1,
        slurm={"account": "grant-1234"},
        figures={"shots": {}},
    )
    first = cli("study", file, "-o", "out", "--json").json
    assert {"figures/shots.pdf", "figures/shots.caption.txt", "tests/tests.md"} < {*first["files"]}
    private = [tmp_path, fake_raw.parent, Path(lmtui.__file__).parent, f"/{getpass.getuser()}/"]
    private += [socket.gethostname() + ".", "grant-1234", "private.example", "business"]
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert not [each for each in private if str(each).encode() in path.read_bytes()], path

    table = Path("out/tables/scores.md").read_text()
    shutil.move("out", moved := Path("elsewhere/theirs"))
    for name in ("sitting.toml", "so.toml", "bed.gguf", "data/rows.jsonl"):
        Path(name).unlink()
    (moved / "study.toml").write_text(
        (moved / "study.toml").read_text().replace("figures.shots", "tables.scores") + "[figures]\n"
    )
    again = cli("study", moved, "--json")  # without the model, too
    assert (again.status, again.json["runs"]) == (0, first["runs"])
    assert (moved / "tables/scores.md").read_text() == table

    (moved / "models").mkdir()
    shutil.copytree(fake_raw, moved / "models/fake-raw", copy_function=shutil.copy)
    (moved / "study.toml").write_text(
        (moved / "study.toml").read_text().replace("seeds = 1", "seeds = 2")
    )
    more = lmtui.study(moved)
    assert (more.cost.finished, more.missing) == (len(first["runs"]), 0)
    assert len({run.model for run in more.runs}) == 2
    assert more.evaluation("sentiment").summary()[0].items == 2
    assert {row["model"] for row in more.records(per="run")} == {
        "fake-raw",
        "fake-raw [bed@2-2 +0.5]",
    }
    assert "sitting" in more.table(rows="task") and more.comparisons(across="intervention")


def test_an_edited_copy_is_never_replaced(fake_raw):
    file = write_study("./absent")
    lmtui.study(file, "out")
    shutil.copy("out/inputs/sitting.toml", "out/inputs/notes.txt")
    Path("out/inputs/sitting.toml").write_text(TASK)
    with pytest.raises(LmtuiError, match=r"sitting\.toml was edited"):
        lmtui.study(file, "out")
    Path("out/inputs/sitting.toml").unlink()
    lmtui.study(write_study("./absent", tasks=["sentiment"]), "out")
    left = [path.name for path in Path("out/inputs").rglob("*.*")]
    assert sorted(left) == ["notes.txt", "sentiment.toml"]


def test_a_cell_that_fails_stops_no_other_and_is_tried_again(cli, fake_raw):
    models = ["./later", {"model": str(fake_raw), "ablate": ["9.1"]}, str(fake_raw)]
    told = cli("study", write_study("", models=models, quant="Q8_0"), "-o", "out", "--json")
    assert (told.status, len(told.json["runs"]), told.json["missing"]) == (2, 3, 6)
    assert "3 cells of later on sitting failed: There is no folder" in told.err
    assert "Head 9.1 of fake-raw cannot be switched off" in told.json["failures"][1]["cause"]
    assert "lacks 6 of its 9 runs" in Path("out/tables/scores.md").read_text()
    assert not any(str(fake_raw.parent) in each.read_text() for each in Path("out/cells").iterdir())
    shutil.copytree(fake_raw, "later")  # the same weights, so its cells are there
    with pytest.warns(LmtuiWarning, match="3 cells of .* failed: Head 9.1"):
        assert lmtui.study("study.toml", "out").missing == 3


@pytest.mark.parametrize(
    ("name", "text", "task"),
    [
        ("dev.tsv", "sentence\tlabel\tnote\nfine\t1\tsecret\ndull\t0\tsecret\n", "sst2"),
        (
            "arc.jsonl",
            '{"question": "Q", "choices": {"text": ["a", "b"], "label": ["A", "B"]}, '
            '"answerKey": "B", "id": "secret"}\n',
            "arc_easy",
        ),
        ("anatomy_test.csv", "Q,a,b,c,d,A\nR,a,b,c,d,C\n", "mmlu"),
        ("rows.csv", "text,label\nfine,good\ndull,bad\nnice,good\n", ""),
    ],
)
def test_the_copy_of_a_benchmark_has_the_same_cells(name, text, task):
    Path(name).write_text(text)
    entry = {"task": task, "test": name, "train": name} if task else name
    first = lmtui.study({"tasks": [entry], "models": ["./absent"], "shots": 0}, "out")
    Path(name).unlink()
    assert lmtui.study("out").plan.cells == first.plan.cells
    assert not any("secret" in path.read_text() for path in Path("out").rglob("*.*"))


def test_a_servers_address_stays_out_of_the_folder():
    server = ChatServer("ollama")
    try:
        table = {"tasks": "arithmetic", "models": "m", "first": 2, "figures": {}}
        with pytest.raises(LmtuiError, match='no model has backend = "server"'):
            lmtui.study(table | {"models": "./m"}, "out", url=server.url)
        found = lmtui.study(table | {"backend": "server"}, "out", url=server.url)
    finally:
        server.stop()
    assert (found.missing, found.runs[0].model.device) == (0, "server")
    assert lmtui.study("out").runs == found.runs
    assert not any("127.0.0.1" in path.read_text() for path in Path("out").rglob("*.*"))
