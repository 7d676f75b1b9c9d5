"""Remove the markup of exported notes. Each format is a function from a text to its edits."""

from collections.abc import Sequence

from notesift.nlp.edits import EditedText
from notesift.nlp.markup import characters, escapes, html, markdown, rtf

# From the outermost encoding to the innermost. A pass runs only on a text that contains its trigger, and the
# trigger None means any non-ASCII character.
_PASSES = (
    ("\x1b", escapes.find_terminal_edits),
    ("\\", rtf.find_rtf_edits),
    ("\\", escapes.find_backslash_edits),
    ("_", escapes.find_spreadsheet_edits),
    ("~", markdown.find_strikethrough_edits),
    ("~", escapes.find_tilde_edits),
    ("&", html.find_escaped_tag_edits),
    ("<", html.find_tag_edits),
    ("&", html.find_entity_edits),
    (None, characters.find_mojibake_edits),
    (None, characters.find_character_edits),
    ("`", characters.find_grave_accent_edits),
    ("?", characters.find_question_mark_edits),
    ("*", markdown.find_asterisk_edits),
    ("_", markdown.find_underscore_edits),
    ("`", markdown.find_code_edits),
    (">", markdown.find_quote_edits),
    ("#", markdown.find_heading_edits),
    ("[", markdown.find_bracket_edits),
)
_TRIGGERS = frozenset(trigger for trigger, _ in _PASSES if trigger)


def find_markup_candidates(texts: Sequence[str]) -> list[int]:
    """Return the indices of the texts that contain a trigger. A trigger that no text has costs one search in all."""
    joined = "".join(texts)
    indices = set() if joined.isascii() else {index for index, text in enumerate(texts) if not text.isascii()}
    for trigger in filter(joined.__contains__, _TRIGGERS):
        indices.update([index for index, text in enumerate(texts) if trigger in text])
    return sorted(indices)


def remove_markup(text: str) -> EditedText | None:
    """Return `text` without markup, or None if it has none.

    >>> remove_markup("<b>Fever:</b>&nbsp;no").text
    'Fever: no'
    """
    edited = None
    for trigger, find_edits in _PASSES:
        if (trigger in text if trigger else not text.isascii()) and (edits := list(find_edits(text))):
            edited = (edited or EditedText.from_source(text)).apply_edits(edits)
            text = edited.text
    return edited
