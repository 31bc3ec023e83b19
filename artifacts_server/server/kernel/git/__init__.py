"""Objects, packs, the wire protocol and the `git` program. This package knows nothing of HTTP or SQL."""
