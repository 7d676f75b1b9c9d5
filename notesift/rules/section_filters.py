"""Section and token masks that restrict where a model matches."""

from collections.abc import Container

import numpy as np

from notesift.nlp.arrays import BoolArray, IntArray, expand_ranges, find_next_position
from notesift.nlp.lexicon import COLON
from notesift.nlp.rulebook import OrderField
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

NON_REPORT_SECTIONS = frozenset({
    "family_history", "social_history", "allergies", "medications", "immunizations",
    "review_of_systems", "physical_exam", "instructions", "follow_up", "code_status", "goals_of_care", "disposition",
    "keywords",
})  # fmt: skip
"""The sections of a clinical note that hold neither the reason for an exam nor its result."""
_URL_SCHEMES = np.array([hash_token("http"), hash_token("https")], np.uint64)


def mask_sections(segmentation: Segmentation, ids: Container[str]) -> BoolArray:
    """A mask of the batch's sections whose id is in `ids`."""
    sections = segmentation.sections
    selected: BoolArray = np.array([header.id in ids for header in sections.headers], bool)[sections.header]
    return selected


def select_order_fields(segmentation: Segmentation, field: OrderField) -> BoolArray:
    """A mask of the batch's sections that are this `field` of an imaging order."""
    sections = segmentation.sections
    selected: BoolArray = np.array([header.order_field == field for header in sections.headers], bool)[sections.header]
    return selected


def select_order_diagnoses(segmentation: Segmentation) -> BoolArray:
    """A mask of the admitting diagnoses above a radiology report. In other notes they are ordinary diagnoses."""
    starts, tokens = segmentation.sections.heading.start, segmentation.tokens
    admitting = select_order_fields(segmentation, "admitting_diagnosis")
    next_report = find_next_position(
        starts[mask_sections(segmentation, ("findings", "impression"))], starts, len(tokens)
    )
    next_diagnoses = find_next_position(
        starts[mask_sections(segmentation, ("diagnoses",)) & ~admitting], starts, len(tokens)
    )
    note_ends = tokens.note.searchsorted(tokens.note[starts], "right")
    return admitting & (next_report < np.minimum(next_diagnoses, note_ends))


def select_section_tokens(segmentation: Segmentation, selected: BoolArray) -> BoolArray:
    """A mask of the tokens in the `selected` sections."""
    mask = np.zeros(len(segmentation.tokens), bool)
    mask[expand_ranges(segmentation.sections.heading.start[selected], segmentation.sections.end[selected])] = True
    return mask


def select_question_tokens(segmentation: Segmentation) -> BoolArray:
    """A mask of the tokens in an order's question: its own field, or the rest of an indication after `//`."""
    sections, tokens = segmentation.sections, segmentation.tokens
    mask = select_section_tokens(segmentation, select_order_fields(segmentation, "question"))
    is_slash = tokens.lower == hash_token("/")
    separators = np.flatnonzero(is_slash[:-1] & is_slash[1:])
    in_url = np.isin(tokens.lower.take(separators - 2, mode="clip"), _URL_SCHEMES)
    separators = separators[~(in_url & tokens.has_flags(COLON, separators - 1))]
    indications = mask_sections(segmentation, ("indication",))
    ends = sections.end[indications]
    starts = find_next_position(separators, sections.heading.end[indications], len(tokens))
    mask[expand_ranges(starts[starts + 1 < ends], ends[starts + 1 < ends])] = True
    return mask


def find_tokens_outside_sections(segmentation: Segmentation, ids: Container[str]) -> IntArray:
    """The indices of the tokens outside headings, the sections in `ids`, and an order's admitting diagnosis."""
    sections = segmentation.sections
    ends = np.where(
        mask_sections(segmentation, ids) | select_order_diagnoses(segmentation), sections.end, sections.heading.end
    )
    is_included = np.ones(len(segmentation.tokens), bool)
    is_included[expand_ranges(sections.heading.start, ends)] = False
    return np.flatnonzero(is_included)


def list_revised_notes(segmentation: Segmentation) -> list[int]:
    """The indices of the notes that have an addendum, a correction or another revision."""
    return sorted(set(segmentation.tokens.note[segmentation.revisions.start].tolist()))
