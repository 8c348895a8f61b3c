"""A real model behind the server, against `generate` and against `harness`."""

import json
from pathlib import Path

import pytest
from serving import HELLO, KEY, http_client
from support import SMOL

import lmtui
from lmtui.models.checkpoint import Checkpoint
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CONFIG", "DATA", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp("home")))
        server = lmtui.serve(SMOL, port=0, key=KEY, record=False, backend="llama", context=1024)
    with server:
        yield server


def test_served_probabilities_are_generates(server, smol):
    body = {"messages": HELLO, "seed": 3, "max_tokens": 6, "logprobs": True}
    with http_client(server) as http:
        (choice,) = http.post("chat/completions", json=body).json()["choices"]
    smol.local.backend.reset()
    *tokens, done = smol.generate("Hello", seed=3, max_tokens=6)
    assert choice["message"]["content"] == done.text
    served = [each["logprob"] for each in choice["logprobs"]["content"]]
    assert served == pytest.approx([each.logprob for each in tokens], abs=1e-6)


def test_lm_evals_local_completions_gives_harness_scores(server, smol, monkeypatch, tmp_path):
    import datasets
    import lm_eval
    from lm_eval.models.openai_completions import LocalCompletionsAPI
    from lm_eval.tasks import TaskManager

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    pairs = [("one, two, three,", " four"), ("salt and", " blue ice"), ("Once upon a", " time")]
    Path("rows.jsonl").write_text("".join(json.dumps({"q": q, "a": a}) + "\n" for q, a in pairs))
    task = {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "{{q}}",
        "doc_to_target": "{{a}}",
        "metric_list": [{"metric": "acc"}, {"metric": "perplexity"}],
    }
    Path("own.yaml").write_text(json.dumps(task))
    client = LocalCompletionsAPI(
        base_url=f"{server.url}/completions",
        model=str(Checkpoint(SMOL, ignore).folder),
        tokenizer_backend="huggingface",
        batch_size=2,
    )
    manager = TaskManager(include_defaults=False)
    theirs = lm_eval.simple_evaluate(client, tasks=[task], task_manager=manager, bootstrap_iters=0)
    ours = {each.metric: each.value for each in lmtui.harness("own.yaml", smol).scores}
    assert theirs["results"]["own"]["acc,none"] == ours["acc"] and 0 < ours["acc"] < 1
    assert theirs["results"]["own"]["perplexity,none"] == pytest.approx(
        ours["perplexity"], rel=0.05
    )
