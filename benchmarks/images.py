"""SmolVLM with an image: the gap from transformers, and the wait for another token.

python benchmarks/images.py IMAGE
"""

import sys
from time import perf_counter

import torch
from msgspec import structs
from transformers import AutoModelForImageTextToText, AutoProcessor

import lmtui

MODEL, QUESTION = "HuggingFaceTB/SmolVLM-256M-Instruct", "What is in this picture?"

image = lmtui.read_image(sys.argv[1])
with lmtui.load(MODEL, vision=True) as model:
    started = perf_counter()
    prompt = model.prompt(QUESTION, images=image)
    events = model.generate(prompt, temperature=0, max_tokens=16)
    first = next(events)
    wait = perf_counter() - started
    *_, done = events
    started = perf_counter()
    model.next(structs.replace(prompt, ids=[*prompt.ids, first.candidates[1].id]))
    again = perf_counter() - started
    print(f"{done.text!r}, after {len(prompt.ids):,} tokens")
    print(f"the first token in {wait:.1f} s, and another in {again:.2f} s: {again / wait:.4f}")

processor = AutoProcessor.from_pretrained(MODEL)
content = [{"type": "image", "image": image.pixels()}, {"type": "text", "text": QUESTION}]
inputs = processor.apply_chat_template(
    [{"role": "user", "content": content}],
    add_generation_prompt=True,
    tokenize=True,
    return_dict=True,
    return_tensors="pt",
)
with torch.inference_mode():
    plain = AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32")
    row = plain(**inputs, logits_to_keep=1).logits[0, -1].softmax(0)
gap = max(abs(each.p - float(row[each.id])) for each in first.candidates)
print(f"the same ids: {inputs['input_ids'][0].tolist() == prompt.ids}; within {gap:.1e}")
