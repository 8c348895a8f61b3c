"""Studies: many tasks on many models, from one file into one folder."""
