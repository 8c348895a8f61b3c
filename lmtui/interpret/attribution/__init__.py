"""Context attribution: which parts of a prompt an answer depends on."""
