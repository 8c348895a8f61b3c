"""Control vectors written as other tools write them, and a reference for what they should do."""

from contextlib import ExitStack

import numpy as np


def foreign_vector(path, directions, hint="llama", architecture="controlvector"):
    """`directions` is by llama.cpp's own number for a layer."""
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("controlvector.model_hint", hint)
    writer.add_uint32("controlvector.layer_count", len(directions))
    for number, values in directions.items():
        writer.add_tensor(f"direction.{number}", np.asarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_directions(numbers, width, size=0.5, seed=0):
    random = np.random.default_rng(seed)
    return {number: random.normal(0, size, width).astype(np.float32) for number in numbers}


def steered_logits(model, layers, ids, directions, strength=1.0):
    """The last row of one uncached transformers pass, with each direction added to its layer."""
    import torch

    def adding(direction):
        def add(module, args, output):
            offset = strength * torch.from_numpy(direction)
            is_bare = isinstance(output, torch.Tensor)
            return output + offset if is_bare else (output[0] + offset, *output[1:])

        return add

    with torch.inference_mode(), ExitStack() as hooks:
        for number, direction in directions.items():
            hooks.enter_context(layers[number].register_forward_hook(adding(direction)))
        return model(torch.tensor([ids]), use_cache=False).logits[0, -1].numpy()
