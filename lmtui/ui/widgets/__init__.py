"""Widgets, which draw what they are given and report what the user does."""
