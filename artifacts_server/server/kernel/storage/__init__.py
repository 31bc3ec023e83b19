"""The two kinds of catalog, the pack store, and the bare repos derived from them."""
