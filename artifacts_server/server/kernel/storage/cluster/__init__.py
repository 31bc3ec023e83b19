"""Storage for several machines: the catalog in PostgreSQL, the packs in a bucket, and a cache on each."""
