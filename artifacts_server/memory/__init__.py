"""Agents' runs, as commits."""
