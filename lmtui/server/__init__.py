"""`lmtui serve`: OpenAI's API over the model process."""
