"""One training loop, with pretraining, LoRA, a classifier and DPO as its objectives."""
