"""Tiny image-and-text checkpoints with random weights, and pictures to show them."""

from unittest import mock

import numpy as np
from PIL import Image, ImageDraw
from random_models import _DECODER, _GEMMA, _bytes_tokenizer

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 4,
    "initializer_range": 0.2,
}
_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ 'MARKER' if part.type == 'image' else part.text }}{% endfor %}{% endif %}</s>\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def vision_checkpoint(folder, kind):
    import torch
    import transformers

    config, processor = KINDS[kind](transformers)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1 or not weight.any():  # Gemma's projector starts as zeros
            weight.data += torch.randn_like(weight) / 4
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def without_videos():
    """Qwen's processor, less the part that needs torchvision."""
    import transformers

    parts = ["image_processor", "tokenizer"]
    return mock.patch.object(transformers.Qwen3VLProcessor, "get_attributes", lambda *_: parts)


def noise(width=70, height=45, seed=0):
    random = np.random.default_rng(seed)
    return Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))


def shapes(size=(640, 480)):
    """A red disc at the top left and a blue square at the bottom right, on white."""
    image = Image.new("RGB", (640, 480), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((20, 20, 140, 140), "red")
    draw.rectangle((500, 340, 620, 460), "blue")
    return image.resize(size)


def plain_inputs(folder, messages, **options):
    """What transformers' own processor makes of (role, text, images) messages."""
    import transformers

    chat = [
        {
            "role": role,
            "content": [
                *({"type": "image", "image": image} for image in images),
                {"type": "text", "text": text},
            ],
        }
        for role, text, images in messages
    ]
    return transformers.AutoProcessor.from_pretrained(folder).apply_chat_template(
        chat,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=options,
    )


def plain_probabilities(model, inputs, more=()):
    """From one uncached pass: the rows after the prompt, and after each of `more`."""
    import torch

    inputs, more = dict(inputs), torch.tensor([list(more)], dtype=torch.long)
    inputs["input_ids"] = torch.cat([inputs["input_ids"], more], 1)
    del inputs["attention_mask"]
    for name in [name for name in inputs if name.endswith("token_type_ids")]:
        inputs[name] = torch.cat([inputs[name], torch.zeros_like(more)], 1)
    with torch.inference_mode():
        logits = model(**inputs, use_cache=False).logits
    return logits[0, -1 - more.shape[1] :].softmax(1).numpy()


def _tokenizer(transformers, markers, **named):
    core = _bytes_tokenizer(["<s>", "</s>", *markers])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        extra_special_tokens=named,
    )


def _tiled(transformers):
    """SmolVLM's kind: up to four tiles a side, and the whole image as one more."""
    rows = [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
    markers = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 128}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(
        images,
        _tokenizer(transformers, markers + rows),
        image_seq_len=4,
        chat_template=_TEMPLATE.replace("MARKER", "<image>"),
    )
    text = _DECODER | {"model_type": "llama", "max_position_embeddings": 1024}
    config = transformers.Idefics3Config(
        text_config=text, vision_config=_TOWER, scale_factor=4, image_token_id=2, pad_token_id=1
    )
    return config, processor


def _cropped(transformers):
    """LLaVA: no marker follows the placeholders."""
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.LlavaProcessor(
        images,
        _tokenizer(transformers, ["<image>"]),
        patch_size=4,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=_TEMPLATE.replace("MARKER", "<image>"),
    )
    config = transformers.LlavaConfig(
        text_config=_DECODER | {"model_type": "llama", "max_position_embeddings": 1024},
        vision_config=_TOWER | {"model_type": "clip_vision_model"},
        image_token_id=2,
    )
    return config, processor


def _bidirectional(transformers):
    """Gemma 3: an image's tokens all see each other."""
    named = {"image_token": "<soft>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    processor = transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32}),
        _tokenizer(transformers, named.values(), **named),
        image_seq_length=16,
        chat_template=_TEMPLATE.replace("MARKER", "<boi>"),
    )
    config = transformers.Gemma3Config(
        text_config=_GEMMA | {"max_position_embeddings": 1024},
        vision_config=_TOWER,
        mm_tokens_per_image=16,
        image_token_id=2,
        boi_token_id=3,
        eoi_token_id=4,
    )
    return config, processor


def _qwen(transformers, config_class, text, **tower):
    markers = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    sizes = {"patch_size": 4, "size": {"shortest_edge": 256, "longest_edge": 2048}}
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(**sizes),
        _tokenizer(transformers, markers),
        chat_template=_TEMPLATE.replace("MARKER", "<|vision_start|><|image_pad|><|vision_end|>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    tower |= {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = config_class(
        text_config=_DECODER
        | {"max_position_embeddings": 1024, "partial_rotary_factor": 1.0, "rope_parameters": rope}
        | text,
        vision_config=tower | {"patch_size": 4, "out_hidden_size": 32, "initializer_range": 0.2},
        image_token_id=2,
        video_token_id=3,
        vision_start_token_id=4,
        vision_end_token_id=5,
    )
    return config, processor


def _multimodal_rope(transformers):
    """Qwen3-VL: positions on a grid, and features that enter several layers."""
    return _qwen(transformers, transformers.Qwen3VLConfig, {}, deepstack_visual_indexes=[0, 1])


def _hybrid(transformers):
    """Qwen3.5: the same positions, and a recurrent state that cannot be cut."""
    text = {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    }
    return _qwen(transformers, transformers.Qwen3_5Config, text)


KINDS = {
    "tiled": _tiled,
    "cropped": _cropped,
    "bidirectional": _bidirectional,
    "multimodal rope": _multimodal_rope,
    "hybrid": _hybrid,
}
