"""Repos as a drive. A run reads one snapshot and its own writes, which land together when it completes."""
