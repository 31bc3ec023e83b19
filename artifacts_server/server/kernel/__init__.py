"""Git repos as a service: who may do what, and how they are written, read and kept."""
