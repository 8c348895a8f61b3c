"""The terminal app. Each screen has a folder: its actions, its controllers, and its drawing."""
