"""Connections to hosts that users name: the sources of imports, and webhooks."""
