"""The Few-shot screen: the workbench, experiments and tuning."""
