"""The Jinja expressions of a task's [fields].

Jinja parses them, and this package evaluates the tree. Jinja's own sandbox would bound neither time
nor memory: it computes 9**9**9 while it compiles.
"""
