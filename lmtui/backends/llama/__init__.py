"""The llama.cpp backend, through llama-cpp-python's low-level API."""
