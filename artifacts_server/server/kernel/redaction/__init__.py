"""Hiding secrets before they reach a commit or an index."""
