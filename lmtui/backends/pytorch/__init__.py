"""The PyTorch backend, through transformers."""
