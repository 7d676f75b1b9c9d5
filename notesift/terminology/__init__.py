"""Code systems, and the import of external terminologies."""
