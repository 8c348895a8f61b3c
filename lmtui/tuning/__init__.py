"""Fine-tuning, set beside few-shot prompting."""
