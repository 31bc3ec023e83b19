"""The hooks of coding agents. An agent waits for each, so `answering.py` imports no library."""
