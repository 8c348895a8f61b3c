"""Heads, patching and the lens, averaged over the rows of a task."""
