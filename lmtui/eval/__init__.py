"""Experiments: grading, statistics, reports, the prompt search and lm-eval's tasks."""
