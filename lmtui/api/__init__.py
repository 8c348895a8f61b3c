"""The Python API: each function builds a job and runs it. lmtui/__init__.pyi lists the names."""
