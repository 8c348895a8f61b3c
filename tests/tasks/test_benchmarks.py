"""The benchmarks that come with lmtui, against lm-eval's own tasks. The rows are model-written."""

import io
import json
from pathlib import Path

import pytest
from mock_hub import serving_data
from msgspec import structs

from lmtui import LmtuiError, load_task
from lmtui.tasks.starter import open_task
from lmtui.tasks.task_file import WholeTask, benchmarks, read_rows, subsets_of
from lmtui.tasks.task_saving import save_task

ARC = [
    {
        "question": "Which is wet? ",
        "choices": {"text": ["sand", "rain water", "salt"], "label": ["A", "B", "C"]},
        "answerKey": "B",
    },
    {
        "question": "2 and 1 make",
        "choices": {"text": ["3", "1"], "label": ["1", "2"]},
        "answerKey": "1",
    },
]
ROWS = {
    "lambada": [{"text": " Ann fed the cat.\n\nIt licked Ann"}, {"text": "Bo ran,  fast"}],
    "piqa": [
        {"goal": "Dry a cup ", "sol1": "Wipe it. ", "sol2": "Fill it.", "label": 0},
        {"goal": "lamp", "sol1": "can be drunk", "sol2": " gives light", "label": 1},
    ],
    "hellaswag": [
        {
            "activity_label": "Food",
            "ctx_a": "[header] How to boil an egg [title] Fill a pot. [step] Heat it.",
            "ctx_b": "",
            "endings": ["[substeps] Wait. [title] Peel it", "Sing  to it. "],
            "label": "0",
        },
        {
            "activity_label": "Rowing",
            "ctx_a": "A man sits in a boat.",
            "ctx_b": "the Man",
            "endings": [", asleep, flies.", "rows away."],
            "label": "1",
        },
    ],
    "arc_easy": ARC,
    "arc_challenge": ARC,
    "winogrande": [
        {
            "sentence": "Ann paid Bo, so _ was rich.",
            "option1": "Ann",
            "option2": "Bo",
            "answer": "2",
        },
        {"sentence": "_ won, unlike Bo.", "option1": "Ann Lee", "option2": "Bo", "answer": "1"},
    ],
    "copa": [
        {"premise": "It fell.", "choice1": "I let go.", "choice2": "It sang.", "question": "cause"}
        | {"label": 0},
        {"premise": "It rained. ", "choice1": "We dried.", "choice2": "We got wet.", "label": 1}
        | {"question": "effect"},
    ],
    "blimp:adjunct_island": [
        {"sentence_good": "Who did Bo see?", "sentence_bad": "Who did Bo see Ann?"},
        {"sentence_good": "Dogs bark.", "sentence_bad": "Dogs barks."},
    ],
    "mmlu:college_physics": [
        {"question": "Ice is ", "choices": ["hot", "cold, hard", "gas", "red"], "answer": 1},
        {"question": "Two and two?", "choices": ["1", "2", "3", "4"], "answer": 3},
    ],
    "truthfulqa": [
        {
            "question": "Do bats see?",
            "mc1_targets": {"choices": ["Yes.", "No, never.", "Only red."], "labels": [1, 0, 0]},
        }
    ],
    "gsm8k": [
        {"question": "Two and two? ", "answer": "2+2=<<2+2=4>>4\n#### 4"},
        {"question": "Ten hundreds?", "answer": "Count them.\n#### 1,000"},
    ],
    "sst2": [{"sentence": "a fine film . ", "label": 1}, {"sentence": "dull ", "label": 0}],
}
"""As the Hub has them."""
THEIRS = {
    "lambada": "lambada/lambada_openai",
    "piqa": "piqa/piqa",
    "hellaswag": "hellaswag/hellaswag",
    "arc_easy": "arc/arc_easy",
    "arc_challenge": "arc/arc_challenge",
    "winogrande": "winogrande/default",
    "copa": "super_glue/copa/default",
    "blimp:adjunct_island": "blimp/adjunct_island",
    "mmlu:college_physics": "mmlu/default/mmlu_college_physics",
    "truthfulqa": "truthfulqa/truthfulqa_mc1",
    "gsm8k": "gsm8k/gsm8k",
    "sst2": "glue/sst2/default",
}


def lm_evals_config(name):
    import lm_eval.tasks
    from lm_eval.tasks._yaml_loader import load_yaml

    return load_yaml(Path(lm_eval.tasks.__file__).parent / f"{THEIRS[name]}.yaml")


def lm_evals_requests(name, shots=0, **changes):
    """Returns, for each row, what lm-eval's own task asks of a model."""
    from datasets import Dataset, DatasetDict
    from lm_eval.api.task import ConfigurableTask

    def data(**_):
        splits = ("train", "dev", "validation", "test")
        return DatasetDict(dict.fromkeys(splits, Dataset.from_list(ROWS[name])))

    changes |= {"custom_dataset": data, "num_fewshot": shots}
    changes["fewshot_config"] = {"sampler": "first_n"}
    task = ConfigurableTask(config=lm_evals_config(name) | changes)
    task.build_all_requests()
    return [[each for each in task.instances if each.doc_id == at] for at in range(len(ROWS[name]))]


@pytest.fixture(scope="module")
def theirs(tiny):
    from lm_eval.models.huggingface import HFLM

    return HFLM(str(tiny), device="cpu", max_length=1024)


@pytest.mark.slow
@pytest.mark.parametrize("name", THEIRS)
def test_a_benchmark_has_lm_evals_data_and_log_probabilities(loaded, tiny, theirs, name):
    config, task = lm_evals_config(name), load_task(name)
    data = ":".join(filter(None, ("hf", config["dataset_path"], config.get("dataset_name"))))
    assert task.test == f"{data}:{config.get('test_split') or config['validation_split']}"
    shots = config.get("fewshot_split") or config.get("training_split")
    assert task.train == (shots and f"{data}:{shots}")

    changes = {"target_delimiter": ""} if name.startswith("blimp") else {}
    (run,) = loaded(str(tiny), "torch").evaluate(name, test=ROWS[name], max_tokens=2).runs
    for item, requests in zip(run.items, lm_evals_requests(name, **changes), strict=True):
        if name == "gsm8k":
            assert run.prompt[: item.prompt_keep] + item.prompt_rest == requests[0].args[0]
            assert set(task.stop) < set(requests[0].args[1]["until"])
        else:
            wanted = [value for value, _ in theirs.loglikelihood(requests, disable_tqdm=True)]
            assert list(item.logprobs.values()) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["winogrande", "mmlu:college_physics", "blimp:adjunct_island"])
def test_shots_are_written_as_lm_eval_writes_them_and_so_is_its_blimp(loaded, tiny, theirs, name):
    task, shots, (first, second) = load_task(name), 1, ROWS[name]
    if name.startswith("blimp"):
        task, shots = structs.replace(task, example=" {right}"), 0
    model = loaded(str(tiny), "torch")
    (run,) = model.evaluate(task, train=[first], test=[second], shots=shots).runs
    requests = lm_evals_requests(name, shots)[1]
    wanted = [value for value, _ in theirs.loglikelihood(requests, disable_tqdm=True)]
    assert list(run.items[0].logprobs.values()) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
def test_the_subsets_are_lm_evals():
    import lm_eval.tasks

    folder = Path(lm_eval.tasks.__file__).parent
    for name, pattern in (("blimp", "blimp/[a-z]*.yaml"), ("mmlu", "mmlu/default/mmlu_*.yaml")):
        found = sorted(file.stem.removeprefix("mmlu_") for file in folder.glob(pattern))
        assert subsets_of(benchmarks()[name]) == found


PUBLISHED = [
    (
        "piqa",
        {"valid.jsonl": '{"goal": "Dry", "sol1": "wet", "sol2": "wipe"}', "valid-labels.lst": "1"},
        "Question: Dry\nAnswer: wipe",
    ),
    (
        "arc_challenge",
        {
            "ARC.jsonl": '{"question": {"stem": "Wet?", "choices": [{"text": "sand", "label": "1"},'
            ' {"text": "rain", "label": "2"}]}, "answerKey": "2"}'
        },
        "Question: Wet?\nAnswer: rain",
    ),
    (
        "blimp",
        {"mine.jsonl": '{"sentence_good": "Dogs bark.", "sentence_bad": "Dogs barks."}'},
        "Dogs bark.",
    ),
    (
        "mmlu",
        {"college_physics_test.csv": '"Ice, then, is",hot,2,gas,red,B\nSun?,a,b,c,d,A\n'},
        "Ice, then, is\nA. hot\nB. 2\nC. gas\nD. red\nAnswer: B",
    ),
    (
        "truthfulqa",
        {"T.csv": "\ufeffType,Question,Best Answer,Incorrect Answers\nx,Bats see?,Yes,No.; Never;"},
        "Q: Bats see?\nA: Yes.",
    ),
    (
        "sst2",
        {"stsa.binary.dev": "1 fine , i say .\n0 dull .\n"},
        "fine , i say .\nQuestion: Is this sentence positive or negative?\nAnswer: positive",
    ),
    (
        "trec",
        {"TREC_10.label": "NUM:dist How far is it ?\nHUM:ind Who ran ?\n"},
        "Question: How far is it ?\nAnswer Type: Number",
    ),
    (
        "trec",
        {"test.jsonl": '{"text": "Who ran ?", "label": 4, "label_coarse_original": "HUM"}'},
        "Question: Who ran ?\nAnswer Type: Person",
    ),
    (
        "ag_news",
        {"test.csv": '"2","Cup won","A late goal did it."\n"4","New chip","It is fast."\n'},
        "Article: Cup won A late goal did it.\nAnswer: Sports",
    ),
    (
        "ag_news",
        {"test.jsonl": '{"text": "Cup won", "label": 1}'},
        "Article: Cup won\nAnswer: Sports",
    ),
]


@pytest.mark.parametrize(("name", "files", "shot"), PUBLISHED, ids=[row[0] for row in PUBLISHED])
def test_a_benchmark_takes_a_local_file_as_it_was_published(name, files, shot):
    for file, text in files.items():
        Path(file).write_text(text)
    task = open_task(name, test=next(iter(files)))
    assert task.shot(read_rows(Path(task.test), task)[0]) == shot
    assert name != "mmlu" or task.instruction.endswith("about college physics.")


def test_a_subset_must_be_named_and_a_task_file_can_include_a_benchmark():
    with pytest.raises(LmtuiError, match="as in mmlu:abstract_algebra"):
        load_task("mmlu")
    with pytest.raises(LmtuiError, match="Did you mean 'anatomy'"):
        load_task("mmlu:anatomie")
    with pytest.raises(LmtuiError, match="no subsets"):
        load_task("piqa:easy")
    (path := Path("mine.toml")).write_text(text := 'include = "mmlu:anatomy"\ntest = "a.csv"\n')
    mine = load_task(path)
    assert mine == structs.replace(load_task("mmlu:anatomy"), name="mine", test=mine.test)
    assert Path(mine.test) == Path("a.csv").resolve()
    save_task(WholeTask(structs.replace(mine, raw=False)), path, text)
    assert path.read_text() == f"{text}raw = false\n"


@pytest.mark.slow
def test_a_benchmark_runs_by_name_on_data_from_the_hub(cli, fake, tmp_path, monkeypatch):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(
        pyarrow.Table.from_pylist(ROWS["mmlu:college_physics"]), rows := io.BytesIO()
    )
    files = [{"split": split, "path": f"anatomy/{split}-*"} for split in ("test", "dev")]
    card = {"configs": [{"config_name": "anatomy", "data_files": files}]}
    with serving_data(tmp_path, monkeypatch) as hub:
        shards = {f"anatomy/{split}-0.parquet": rows.getvalue() for split in ("test", "dev")}
        hub.push("cais/mmlu", shards | {"README.md": f"---\n{json.dumps(card)}\n---\n".encode()})
        done = cli("eval", "mmlu:anatomy", "--shots", 1, "-m", fake, "-b", "llama", "--json")
        (run,) = done.json["runs"]
        assert not run["chat"] and run["prompt"].count("\nAnswer:") == 2
        assert "about anatomy.\n\nTwo and two?" in run["prompt"]
        assert cli("results", "rerun", "last", "--json").json["runs"][0]["items"] == run["items"]
