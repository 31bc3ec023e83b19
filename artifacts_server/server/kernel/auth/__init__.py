"""Tokens, what they allow, and the passes that stand in for them."""
