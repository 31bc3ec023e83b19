"""A memory for agents that other frameworks run. `smolagents` and `pydantic_ai` each name what is public."""
