"""Attribution and confidence in the app: a pane in Write, and a dialog in the workbench."""
