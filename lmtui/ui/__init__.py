"""The terminal app. Each screen has a folder: its actions, its controllers, and its drawing."""

import os

# We pace the frames ourselves, so Textual's own limit could only delay the echo of a key.
os.environ.setdefault("TEXTUAL_FPS", "500")
