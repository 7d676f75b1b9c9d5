"""The demo's files. Everything in them is fictional, model-written and model-labelled."""

from notesift.corpora.demo.notes import build_note_tables

__all__ = ["build_note_tables"]
