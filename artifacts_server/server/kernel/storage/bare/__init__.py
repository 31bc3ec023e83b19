"""Bare repos: a view of the catalog that git can read."""
