"""What routes and pages are made of: callers, inputs, replies and templates."""
