"""Looking inside a model: its tokens, vectors, attention and shape."""
