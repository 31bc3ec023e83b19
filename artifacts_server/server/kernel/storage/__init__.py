"""The catalog, the pack store, and the bare repos derived from them. All SQL lives here."""
