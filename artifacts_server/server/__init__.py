"""The server: a kernel that stores git repos, and the features that are built on it."""
