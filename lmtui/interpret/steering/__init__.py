"""Steering vectors from contrasting pairs, and task vectors from shots."""
