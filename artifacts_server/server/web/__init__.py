"""HTTP: authentication, git routes, REST routes and pages. No SQL and no git logic."""
