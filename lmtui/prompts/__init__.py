"""From what a person asks to the ids that a model is given."""
