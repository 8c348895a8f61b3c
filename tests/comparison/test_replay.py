import json
import math

import msgspec
import numpy as np
import pytest
from fake_model import ANSWER, HEAD_PUSH, ODDS, fake_adapter, fake_vector, pushed_odds
from hypothesis import given, settings
from hypothesis import strategies as st
from support import written

import lmtui
from lmtui import LmtuiError, Settings
from lmtui.backends.intervention import Intervention
from lmtui.backends.noise import gumbel
from lmtui.backends.noise_key import NoiseKey
from lmtui.comparison import kept_rows
from lmtui.comparison.counterfactual import draw_with_inferred_noise
from lmtui.comparison.replay import Answer, Change, Replay, ReplayAnswer
from lmtui.decoding.candidates import Candidates
from lmtui.decoding.jobs import Generate, TeacherForce
from lmtui.host.wire import Call
from lmtui.render import replay as views
from lmtui.sessions.branch import Branch
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question

CAT = "The cat sat on the"
SAMPLERS = [
    {"temperature": 0.0},
    {"temperature": 0.8},
    {"temperature": 1.3, "min_p": 0.05},
    {"top_p": 0.9},
    {"top_k": 20, "repetition_penalty": 1.3},
    {"mirostat_tau": 4.0, "mirostat_eta": 0.5},
    {"xtc_probability": 0.5, "dry_multiplier": 0.8},
    {"typical_p": 0.8, "no_repeat_ngram": 2},
    {"regex": "[a-z ]+"},
    {"stop": ("e",)},
    {"max_tokens": 3},
]


@pytest.fixture(scope="module")
def model(fake):
    with lmtui.load(fake, backend="llama", quant="F16") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def random_model(tiny):
    with lmtui.load(tiny, backend="torch") as loaded:
        yield loaded


def ids_of(events):
    return [token.id for token in written(events)[0]]


def check_against_a_rerun(model, prompt, before, change):
    """Returns where the rerun parts, having checked that the replay says so."""
    found = lmtui.replayer(model, prompt, **before).replay(**change)
    own = [token.id for token in found.tokens]
    after = before | change
    rerun = ids_of(model.generate(after.pop("prompt", prompt), **after))[: len(own)]
    parts = next((at for at, token in enumerate(own) if rerun[at : at + 1] != [token]), None)
    assert found.first == parts
    if parts is not None and parts < len(rerun):
        assert found.tokens[parts].instead == rerun[parts]
    return parts


@settings(max_examples=24)
@given(
    st.integers(0, 1000),
    st.sampled_from(SAMPLERS[:-3]),
    st.sampled_from([*SAMPLERS, {"prompt": "A dog"}, {"system": "Be rude."}, {"ablate": "1.1"}]),
)
def test_the_first_mark_is_where_a_rerun_parts(random_model, seed, before, change):
    assert random_model.info.precision == "fp32"
    check_against_a_rerun(random_model, CAT, {"seed": seed, "max_tokens": 10, **before}, change)


def test_a_real_model_parts_where_the_replay_says(exact):
    before = {"seed": 1, "max_tokens": 12}
    changes = [{"temperature": 0.8}, {"prompt": "The dog sat on the"}, {"ablate": "10.7"}]
    places = [check_against_a_rerun(exact, CAT, before, change) for change in changes]
    assert any(places)


def test_no_change_marks_nothing_even_through_a_second_pass(gpt2):
    replayer = lmtui.replayer(gpt2, CAT, seed=3, max_tokens=12)
    same = replayer.replay()
    assert (same.changed, same.first, same.logprob_vs) == (0, None, same.logprob)
    # This model has no adapter, so taking it off changes nothing, but needs a pass of its own.
    passes = gpt2.local.backend.passes
    again = gpt2.result(ReplayAnswer(replayer._answer, Change(adapter=False)))
    assert gpt2.local.backend.passes > passes
    assert (again.changed, again.logprob_vs) == (0, again.logprob)


def test_a_draw_that_an_unchanged_pass_does_not_repeat_is_not_marked(model):
    answer = lmtui.replayer(model, CAT, chat=False, temperature=0.0, max_tokens=1)._answer
    answer.segments[0].tokens[:] = model.tokenizer.encode(" bed")  # as if rounding had tipped it
    assert model.result(ReplayAnswer(answer, Change(settings={"top_k": 3}))).changed == 0


def test_settings_alone_need_no_further_pass(model):
    replayer = lmtui.replayer(model, "Hi", seed=2)
    replayer.replay(system="Be rude.")
    passes = model.local.backend.passes
    counts = [replayer.replay(temperature=value).changed for value in (1.0, 3.0)]
    replayer.replay(system="Be rude.", top_k=2)
    assert model.local.backend.passes == passes
    assert counts[0] == 0 < counts[1]


def test_probabilities_before_and_after_are_the_models(model, tmp_path):
    vector = fake_vector(tmp_path / "bed.gguf")
    found = lmtui.replay(model, "Hi", temperature=0.0, vs_steer={vector: 1})
    assert "".join(token.text for token in found.tokens[:-1]) == ANSWER
    mat = found.tokens[found.first]
    assert (mat.text, mat.replacement.text, found.changed) == (" mat", " bed", 1)
    assert mat.p == pytest.approx(ODDS[" the"][" mat"], abs=0.005)
    assert mat.p_vs == pytest.approx(pushed_odds(" the", HEAD_PUSH)[" mat"], abs=0.005)
    assert found.logprob_vs == pytest.approx(sum(math.log(t.p_vs) for t in found.tokens), abs=1e-4)
    assert found.provenance.models[1].applied == "bed +1"


def test_inferred_noise_has_the_distribution_of_noise_that_drew_the_token():
    ids = np.arange(4)
    before = Candidates(ids[:3], np.log([0.5, 0.3, 0.2], dtype=np.float32))
    after = Candidates(ids, np.log([0.1, 0.1, 0.5, 0.3], dtype=np.float32))
    keys = [NoiseKey(seed, 0, 0) for seed in range(6000)]
    noises = [gumbel(key, ids) for key in keys]
    real = [(after.scores + n).argmax() for n in noises if (before.scores + n[:3]).argmax() == 1]
    inferred = [draw_with_inferred_noise(before, after, 1, key) for key in keys[:2000]]
    shares = [np.bincount(each, minlength=4) / len(each) for each in (real, inferred)]
    assert shares[1] == pytest.approx(shares[0], abs=0.04)
    assert {draw_with_inferred_noise(before, before, 2, key) for key in keys[:200]} == {2}


def test_a_given_answer_says_which_noise_it_got(model):
    replayer = lmtui.replayer(model, CAT, " floor.", chat=False)
    assert replayer.replay().changed == 0
    found = replayer.replay(temperature=0.0)
    assert [(t.noise, t.replacement and t.replacement.text) for t in found.tokens] == [
        ("inferred", " mat"),
        ("inferred", None),
    ]
    assert "No noise is recorded for this answer" in views.about_noise(found)
    cut = lmtui.replay(model, CAT, " floor", chat=False, temperature=0.0, vs_ablate="2.2")
    assert (cut.tokens[0].noise, cut.changed) == (None, 0)
    assert cut.tokens[0].p_vs < cut.tokens[0].p
    assert "only the probabilities" in views.about_noise(cut)


def test_a_constraint_that_the_answer_breaks_marks_that_token_alone(model):
    found = lmtui.replay(model, "Hi", temperature=0.0, vs_choices=["The dog", "A dog"])
    assert (found.first, found.changed, found.tokens[1].replacement.text) == (1, 1, " dog")
    assert found.sampled_logprob_vs is None


def test_each_token_of_a_session_is_judged_as_it_was_written(model):
    session, question = Session(), Question(text="Hi")
    session.add_question(0, [], question, model.render(question), model.info)

    def add(job_for, chosen, applied):
        request = Branch(session, session.head).request(chosen, intervention=applied)
        for token in model.events(job_for(request)):
            if isinstance(token, lmtui.Token):
                session.add_token(token, model.info, chosen, intervention=applied)

    plain, ablated = Intervention(), Intervention.of(ablate="2.2")
    add(lambda r: TeacherForce(r, "chosen", text="A"), Settings(seed=1), plain)
    add(lambda r: Generate([r]), Settings(seed=1, temperature=0.0, max_tokens=3), plain)
    add(lambda r: Generate([r]), Settings(seed=1, temperature=0.0, max_tokens=4), ablated)
    answer = Answer.of(Branch(session, session.head), model.info)
    same = model.result(ReplayAnswer(answer))
    assert "".join(token.text for token in same.tokens).startswith("A dog sat on the bed.")
    assert (same.first, [t.noise for t in same.tokens[:2]]) == (None, ["inferred", "recorded"])
    change = Change(ablated=(), settings={"bias": {5: 0.1}, "stop": ("zz",)})
    job = Call.of(1, ReplayAnswer(answer, change)).decode()  # as the app sends it
    found = msgspec.json.decode(msgspec.json.encode(model.result(job)), type=Replay)
    assert [(t.text, t.replacement.text) for t in found.tokens if t.instead] == [(" bed", " mat")]


def test_long_answers_go_to_disk_and_stop_at_the_limit(model, monkeypatch):
    whole = lmtui.replay(model, "Hi", seed=5, vs_temperature=3.0)
    row = 4 * model.local.backend.vocabulary
    monkeypatch.setattr(kept_rows, "MEMORY_BYTES", row)
    monkeypatch.setattr(kept_rows, "MAX_BYTES", 5 * row)
    with pytest.warns(lmtui.LmtuiWarning, match="Only the first 5 of"):
        found = lmtui.replay(model, "Hi", seed=5, vs_temperature=3.0)
    assert [t.instead for t in found.tokens] == [t.instead for t in whole.tokens[:5]]


def test_another_vocabulary_is_refused(model, tiny):
    with pytest.raises(LmtuiError, match="another vocabulary"):
        lmtui.replay(model, "Hi", vs_model=lmtui.ModelOptions(model=str(tiny), backend="torch"))


def test_the_command_marks_the_token_and_sums_up(cli, fake):
    run = cli("replay", "Hi", "-m", fake, "--preset", "greedy", "--vs-ablate", "2.2")
    assert "The cat sat on the mat[·bed], and" in run.out
    assert "1 of 14 tokens changes · first at token 6, “·mat” → “·bed”" in run.out
    run = cli("replay", "Hi", "-m", fake, "--preset", "greedy", "--vs-stop", ",")
    assert "it would end after 7 tokens" in run.out


def test_the_command_replays_a_conversations_answer_on_another_model(cli, fake, tmp_path):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "A dog"}]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    adapter = fake_adapter(tmp_path / "lora", fake)
    changes = ("--vs-quant", "F16", "--vs-adapter", adapter, "--vs-preset", "greedy")
    found = cli("replay", "--messages", "chat.json", "-m", fake, "--json", *changes).json
    assert [(t["text"], t["noise"]) for t in found["tokens"][:2]] == [
        ("A", "inferred"),
        (" dog", "inferred"),
    ]
    assert found["first"] == 0
    assert found["changed"] == sum(t["instead"] is not None for t in found["tokens"])
    first, second = found["provenance"]["models"]
    assert (first["precision"], second["precision"], "adapter" in second) == ("Q8_0", "F16", True)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (("Hi", "--vs-top-p", "2"), "top-p must be"),
        (("Hi", "--vs-preset", "gredy"), "greedy"),
        (("Hi", "--session", "last"), "its own prompt"),
        (("--session", "last"), "No session is saved"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(cli, flags, told):
    run = cli("replay", "-m", "no/such-model", *flags)
    assert run.status
    assert told in run.err


def test_the_command_replays_a_session_with_its_own_model_and_noise(cli, fake):
    asked = cli("ask", "Hi", "-m", fake, "-q", "F16", "--system", "Be kind.", "--seed", 4, "--json")
    said = [each["id"] for each in asked.lines if each.get("event") == "token"]
    changes = ("--vs-system", "", "--vs-prompt", "Bye", "--vs-temperature", "9")
    found = cli("replay", "--session", "last", "--json", *changes).json
    assert [(t["id"], t["noise"]) for t in found["tokens"]] == [(each, "recorded") for each in said]
    rerun = cli("generate", "Bye", "-m", fake, "-q", "F16", "--seed=4", "--temperature=9", "--json")
    assert found["tokens"][found["first"]]["instead"] == rerun.lines[found["first"]]["id"]
    hashes = found["provenance"]["data_sha256"]
    assert hashes["prompt_vs"] == rerun.json["provenance"]["data_sha256"]["prompt"]


def test_a_session_with_other_tokens_is_replayed_from_its_text(cli, fake, random_model):
    cli("ask", "Hi", "-m", fake, "--preset", "greedy")
    with pytest.warns(lmtui.LmtuiWarning, match="with other tokens"):
        found = lmtui.replay(random_model, session="last", vs_system="Be rude.")
    assert "".join(token.text for token in found.tokens) == ANSWER
    assert "recorded" not in {token.noise for token in found.tokens}
    assert found.logprob_vs != found.logprob


def test_a_limit_on_thoughts_marks_where_they_would_close(model):
    found = lmtui.replay(model, "Hi", thinking=True, temperature=0.0, vs_thinking_tokens=0)
    assert (found.first, found.tokens[0].text) == (0, " hmm")
    rerun = model.generate("Hi", thinking=True, temperature=0.0, thinking_tokens=0)
    assert found.tokens[0].instead == ids_of(rerun)[0]


def test_another_conversation_brings_only_the_settings_that_differ(model):
    def request(text, **fields):
        return {"messages": [{"role": "user", "content": text}], "temperature": 2, **fields}

    replayer = lmtui.replayer(model, messages=request("Hi"), temperature=0.0)
    assert replayer.replay(messages=request("Bye")).first is None
    assert replayer.replay(messages=request("Bye", max_tokens=4)).ends == 4
