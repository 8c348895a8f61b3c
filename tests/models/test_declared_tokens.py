"""What a checkpoint says of its tokenizer outside tokenizer.json."""

import json
import shutil

import pytest
from tiny_checkpoints import edit_json

import lmtui
from lmtui import LmtuiError, ModelOptions
from lmtui.backends.loading import open_tokenizer
from lmtui.util.progress import ignore


@pytest.fixture
def folder(fake, tmp_path):
    return shutil.copytree(fake, tmp_path / "model")


def opened(folder):
    return open_tokenizer(ModelOptions(model=str(folder)), ignore)


def declare(folder, tokens):
    table = {token: {"content": text, "special": "|" in text} for token, text in tokens.items()}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=table)


def test_tokens_of_the_config_have_their_ids_even_past_a_gap(folder):
    size = opened(folder).size
    declare(folder, {size: "<tool>", size + 3: "<|turn|>"})
    tokenizer = opened(folder)
    assert tokenizer.encode("<tool><|turn|>", special=True) == [size, size + 3]
    assert [tokenizer.piece(size + at) for at in range(4)] == [b"<tool>", b"", b"", b"<|turn|>"]


def test_a_declared_control_token_cannot_be_typed(folder):
    size = opened(folder).size
    declare(folder, {size: "<|turn|>"})
    assert size not in opened(folder).encode("<|turn|>")


def test_an_end_token_of_added_tokens_json_ends_an_answer(folder):
    size = opened(folder).size
    (folder / "added_tokens.json").write_text(json.dumps({"<eot>": size, "<tool>": size + 1}))
    edit_json(folder / "tokenizer_config.json", eos_token="<eot>")
    tokenizer = opened(folder)
    assert size in tokenizer.end_ids & tokenizer.special_ids
    assert tokenizer.encode("<tool>") == [size + 1]


def test_tokenizer_json_stands_where_they_disagree(folder):
    before = opened(folder)
    declare(folder, {70: "<tool>"})
    assert opened(folder).piece(70) == before.piece(70)


def test_a_malformed_table_gets_a_message(folder):
    (folder / "added_tokens.json").write_text('{"<tool>": "last"}')
    with pytest.raises(LmtuiError, match="not listed by id"):
        opened(folder)


@pytest.mark.slow
def test_the_ids_are_those_of_transformers_and_of_the_converted_file(tiny, tmp_path, own_cache):
    import transformers

    folder = shutil.copytree(tiny, tmp_path / "model")
    wanted = transformers.AutoTokenizer.from_pretrained(folder).encode("a<repo_name>b")
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=added[:3])
    assert opened(folder).encode("a<repo_name>b", special=True) == wanted
    lone = opened(lmtui.convert(folder, quant="F16").path)
    assert lone.encode("a<repo_name>b", special=True) == wanted


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
def test_a_processors_chat_template_is_found(folder, file):
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    edit_json(folder / "tokenizer_config.json", drop=["chat_template"])
    parts = "{% for part in messages[-1].content %}[{{ part.text }}]{% endfor %}"
    (folder / file).write_text(json.dumps({"chat_template": parts}))
    assert lmtui.load(folder, backend="llama", quant="F16").prompt("hi").text == "[hi]"
