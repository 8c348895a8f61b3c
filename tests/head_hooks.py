"""Reading and replacing heads' outputs with hooks on plain transformers, and a task to do it on."""

from contextlib import ExitStack
from functools import cache

from lmtui.tasks.task import Task

_WORDS = ["cat", "mat", "bed", "sat", "roof", "floor", "dog", "rug", "sun", "tea", "pot", "hen"]


def word_task(flip=False, **fields):
    """Twelve words, which are "yes" and "no" in turn."""
    rows = [
        {"word": word, "kind": ("yes", "no")[(at + flip) % 2]} for at, word in enumerate(_WORDS)
    ]
    usual = {"example": "{word}: {kind}", "labels": ["yes", "no"], "separator": "\n", "test": rows}
    return Task(name="words", answer="kind", **usual | fields)


@cache
def _llama(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder).float().eval()


def plain_logits(folder, ids, changes=None):
    """Every position's logits in a Llama. `changes` has, by layer from 1, a function that may
    change the (tokens, heads, head width) outputs in place."""
    import torch

    model = _llama(folder)

    def hook(change):
        def run(module, args):
            heads = args[0].clone()
            change(heads[0].unflatten(-1, (model.config.num_attention_heads, -1)))
            return (heads,)

        return run

    with ExitStack() as hooks, torch.no_grad():
        for layer, change in (changes or {}).items():
            projection = model.model.layers[layer - 1].self_attn.o_proj
            hooks.enter_context(projection.register_forward_pre_hook(hook(change)))
        return model(torch.tensor([ids])).logits[0]


def heads_of(folder, ids):
    """Each layer's heads' outputs."""
    found, layers = [], range(1, _llama(folder).config.num_hidden_layers + 1)
    plain_logits(folder, ids, dict.fromkeys(layers, lambda heads: found.append(heads.numpy())))
    return found


def replacing(head, output):
    import torch

    def change(heads):
        heads[:, head - 1] = torch.as_tensor(output)

    return change
