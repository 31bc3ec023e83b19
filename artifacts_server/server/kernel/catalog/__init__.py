"""The catalog: one module of queries per noun, each run inside a `Transaction`."""
