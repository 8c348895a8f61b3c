"""Training a small GPT or BERT from nothing."""
