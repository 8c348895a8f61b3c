"""The search for a better prompt: `lmtui optimize`."""
