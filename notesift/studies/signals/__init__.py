"""Drugs, and pairs of drugs, that are associated with a later event."""
