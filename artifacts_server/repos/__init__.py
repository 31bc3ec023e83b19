"""Namespaces, repos, tokens, the write path and housekeeping."""
