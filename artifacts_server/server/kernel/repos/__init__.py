"""Making, changing and deleting namespaces and repos."""
