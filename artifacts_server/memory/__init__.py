"""Agents' runs as commits, and the examples that other agents learn from."""
