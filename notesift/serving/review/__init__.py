"""Reviewing a batch run: its sample, its file of decisions, and their export."""
