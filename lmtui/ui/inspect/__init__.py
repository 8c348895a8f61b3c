"""The Inspect screen: tokens, vectors, attention and masks."""
