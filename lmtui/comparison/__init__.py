"""Perplexity, and two models or quantizations side by side."""
