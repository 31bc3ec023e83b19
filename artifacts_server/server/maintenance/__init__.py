"""The commands that work on a data folder directly, not through a server."""
