"""The model protocol, task specifications and their registry."""
