"""HTTP: authentication, git routes and REST routes. No SQL and no git logic."""
