"""Task files, and the prompts built from them."""
