"""The app's workflow, free of any widget."""
