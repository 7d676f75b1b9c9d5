"""Readers of annotation and prediction files."""
