"""The log of what happened, and its readers."""
