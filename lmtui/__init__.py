"""Chat with a language model and watch it think. docs/python.md describes this API."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported late, so the app starts without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
