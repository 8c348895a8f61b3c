"""The Compare screen: scoring a text, and two models side by side."""
