"""Tasks of lm-evaluation-harness, run on our backends. lm-eval is an optional extra."""
