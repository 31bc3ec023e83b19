"""Objects, packs, the wire protocol and the `git` program. Knows nothing of HTTP or SQL."""
