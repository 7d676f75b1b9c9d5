"""Readers and writers of notes, tables and results."""
