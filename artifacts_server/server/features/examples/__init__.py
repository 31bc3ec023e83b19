"""Runs offered to other agents, and the search that finds the closest."""
