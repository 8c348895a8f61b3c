"""The model process, and the UI's connection to it."""
