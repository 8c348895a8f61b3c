"""Hook points on a model's own forward pass, on either backend."""
