"""Measuring what examples gain: each task is asked once with them and once without."""
