"""Form fields: `label: value`, questions and answers, check boxes, signs and table cells."""

from notesift.nlp.fields.field import Answer, Field
from notesift.nlp.fields.index import Fields

__all__ = ["Answer", "Field", "Fields"]
