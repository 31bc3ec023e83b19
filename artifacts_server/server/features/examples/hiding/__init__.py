"""Hiding people and answers in an example, so that only its method is shown."""
