"""The terminal app. Controllers hold the workflow; screens and widgets draw it."""
