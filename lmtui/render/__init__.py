"""Results as lines of text, for the commands and the app alike."""
