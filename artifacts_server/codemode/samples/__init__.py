"""Connectors for trying agents out, and for measuring them."""
