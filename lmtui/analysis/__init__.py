"""Scoring a text, and comparing two models on it."""
