"""An experiment's results for a paper or a notebook: figures, tables and records."""
