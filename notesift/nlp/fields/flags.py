"""Assertion flags from the answers of form fields."""

import re
from collections.abc import Sequence

import numpy as np

from notesift.nlp.fields.field import Answer, Field
from notesift.nlp.lexicon import PLACEHOLDER
from notesift.nlp.patterns import Flag
from notesift.nlp.phrases import Spans
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import AssertionTrigger

_FLAG_BY_ANSWER: dict[Answer, Flag] = {
    "no": "negated",
    "blank": "negated",
    "unknown": "uncertain",
    "possible": "uncertain",
    "past": "historical",
    "relative": "family",
}
_MAX_UNCHECKED_LABEL_TOKENS = 3
"""A longer text after an empty box, in a form with no checked box, is a task in a to-do list."""
_ATTRIBUTE_BEFORE = re.compile(
    r"\b(?:(?:cause|etiology|source|onset|date|duration|type|stage|severity|radiation|complications?|changes?|relief"
    r"|improvement|response|treatments?|medications?|meds|anything|effects?|triggers?|progression|resolution|control)"
    r" (?:of|for|in|to|from|with)(?: \w+){0,2}|(?:is|does|did|has) (?:the|your|his|her)(?: \w+)?)$"
)
_ATTRIBUTE_AFTER = re.compile(
    r"(?:is )?(?:well )?(?:controlled|improv\w+|resolved|better|worse|worsening|relie\w+|treated|treatment"
    r"|med(?:ication)?s?|risk factors?|changed?|radiat\w+|onset|duration|type|stage|cause|etiology|complications?"
    r"|education|triggers?)\b"
)
"""A label with either asks about an attribute of the concept, and so presupposes it: "Pain controlled: no"."""
_CONTACT = re.compile(
    r"\b(?:with|by|from|to|per|consent\w*|contact\w*|proxy|informant|historian|notified|present|meeting|aware|care"
    r"|caregiver|support|decision\w*|status|education|teaching)\b"
)
"""In a field with such a label, a relative is a participant and not the experiencer."""


def apply_field_answers(
    segmentation: Segmentation, spans: Spans, flags: Sequence[dict[Flag, AssertionTrigger]]
) -> None:
    """Update the `flags` of each span that is in a field's label."""
    fields, tokens = segmentation.fields, segmentation.tokens
    field_indices = fields.find_indices(spans)
    for index in np.flatnonzero(field_indices >= 0).tolist():
        field, span_flags = fields.fields[field_indices[index]], flags[index]
        if not _is_about_span(segmentation, field, int(spans.start[index]), int(spans.end[index])):
            continue
        if field.answer in ("yes", "no"):
            # The answer overrides the question's own mark, and cues that belong to another field.
            label_offsets = range(tokens.start[field.label_start], tokens.end[field.label_end - 1])
            for flag in ("negated", "uncertain"):
                trigger = span_flags.get(flag)
                if trigger and (trigger.start not in label_offsets or (flag, field.answer) == ("uncertain", "no")):
                    del span_flags[flag]
        if answer_flag := _FLAG_BY_ANSWER.get(field.answer):
            start, end = int(tokens.start[field.answer_start]), int(tokens.end[field.answer_end - 1])
            span_flags[answer_flag] = AssertionTrigger(start, end, f"{answer_flag}.answer")


def _is_about_span(segmentation: Segmentation, field: Field, start: int, end: int) -> bool:
    get_text = segmentation.layout.get_text
    if field.answer == "blank" and (
        field.label_end - field.label_start > _MAX_UNCHECKED_LABEL_TOKENS
        or segmentation.tokens.token_flags[field.answer_start] & PLACEHOLDER  # possibly a de-identified value
    ):
        return False
    if field.answer == "relative" and _CONTACT.search(get_text(field.label_start, field.label_end)):
        return False
    return not (
        _ATTRIBUTE_BEFORE.search(get_text(field.label_start, start))
        or _ATTRIBUTE_AFTER.match(get_text(end, field.label_end))
    )
