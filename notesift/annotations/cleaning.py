"""Convert annotations to the clean text that models read."""

from dataclasses import replace
from itertools import batched

from notesift.annotations.dataset import Annotations
from notesift.nlp.cleaning import CleanNotes

_BATCH_NOTE_COUNT = 64


def clean_annotations(annotations: Annotations) -> Annotations:
    """Return `annotations` with clean texts, and with `passages` and `quotes` that refer to them."""
    notes = list(annotations.notes)
    for rows in batched(range(len(notes)), _BATCH_NOTE_COUNT, strict=False):
        for index, edited in CleanNotes([notes[row].text for row in rows]).edited.items():
            note = notes[rows[index]]
            passages = {
                label: tuple(edited.map_from_source(*span) for span in spans) for label, spans in note.passages.items()
            }
            quotes = {label: tuple(CleanNotes(cells).texts) for label, cells in note.quotes.items()}
            notes[rows[index]] = replace(note, text=edited.text, passages=passages, quotes=quotes)
    return replace(annotations, notes=notes)
