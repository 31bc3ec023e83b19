"""Reading a repo: its files, its history, and git's fetches."""
