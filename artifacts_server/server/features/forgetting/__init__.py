"""Purging and trimming: the only changes that take objects away from a repo."""
