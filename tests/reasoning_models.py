"""The fake model under each kind of chat template that reasoning models have."""

import json

from fake_model import fake_model
from tokenizers import Tokenizer

_TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1].lstrip() }}<|im_end|>\n{% endfor %}"
)


def _chatml(start_of_answer):
    opening = "{% if add_generation_prompt %}<|im_start|>assistant\n"
    return _TURNS + opening + start_of_answer + "{% endif %}"


TEMPLATES = {
    # Qwen3 and SmolLM3: the model opens the block, unless the template writes an empty one.
    "switch": _chatml("{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"),
    # DeepSeek-R1 and QwQ.
    "always_open": _chatml("<think>\n"),
    # DeepSeek-V3.1: another name for the switch, which is off by default.
    "other_name": _chatml("{{ '<think>' if thinking else '</think>' }}"),
    "plain": _chatml("").replace(".split('</think>')[-1]", ""),
    "harmony": (
        "{% for m in messages %}"
        "{{ raise_exception('a channel in content') if '<|channel|>' in m.content }}"
        "<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>"
        "{{ m.content }}{{ '<|im_end|>' if loop.last and not add_generation_prompt "
        "else '<|end|>' }}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}"
    ),
    "gemma": (
        "{{ '<|think|>' if enable_thinking }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content.split('<channel|>')[-1] }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>model\n"
        "{{ '<|channel>thought\\n<channel|>' if not enable_thinking }}{% endif %}"
    ),
    # Ministral: no switch, and earlier thoughts stay in the prompt.
    "mistral": (
        "Reason between [THINK] and [/THINK].{% for m in messages %}"
        "{{ '[INST]' + m.content + '[/INST]' if m.role != 'assistant' "
        "else m.content + '<|im_end|>' }}{% endfor %}"
    ),
}

_CONTROL_TOKENS = [
    *("<|start|>", "<|channel|>", "<|message|>", "<|end|>"),
    *("<|think|>", "<|channel>", "<channel|>"),
    *("[THINK]", "[/THINK]", "[INST]", "[/INST]"),
]


def marker_tokenizer(folder, template, more=()):
    """The fake model's tokenizer, with every style's markers but `<think>` as control tokens."""
    from lmtui.models.checkpoint import Checkpoint
    from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
    from lmtui.util.progress import ignore

    fake_model(folder, template)
    core = Tokenizer.from_file(str(folder / "tokenizer.json"))
    core.add_special_tokens([*_CONTROL_TOKENS, *more])
    core.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": core.get_vocab_size()}))
    return CheckpointTokenizer(Checkpoint(str(folder), ignore))
