"""The Write screen: chat or raw completion, over a tree of tokens."""
