"""What was written: a tree of tokens."""
