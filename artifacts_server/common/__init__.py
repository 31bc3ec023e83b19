"""Small parts that the server, the client and the agents all use."""
