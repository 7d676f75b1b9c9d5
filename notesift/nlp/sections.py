"""Section detection: match the headings, and compute the token range of each section."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, find_next_position, merge_indices
from notesift.nlp.headings import find_body_starts, find_candidate_starts, find_unknown_headings
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.phrases import PhraseTable, Spans, select_longest
from notesift.nlp.rulebook import SectionHeader

_PROSE_START_WORDS = WordSet(
    "the he she pt patient has had presents reports complains here seen admitted started takes taking there "
    "portable frontal ap pa single upright supine view views radiograph radiographs film films images lungs"
)
"""A line that starts with one of these words ends a `brief` section, such as a list of allergies."""
_PRESENT_START_WORDS = WordSet(
    "today now presents presenting here exam examination examined arrival vitals morning clinic"
)
"""A line that starts with one of these words, alone or after a lead word, ends a section that assigns flags."""
_PRESENT_LEAD_WORDS = WordSet("on upon at in this physical")
_JOINERS = WordSet("/ & and , +")
_MAX_JOINED_HEADINGS = 4
_DISTINCTIVE_IDS = frozenset({"present_illness", "assessment_and_plan", "impression", "findings"})


@dataclass(frozen=True)
class Sections:
    """The sections of a batch, in text order, as arrays of shape (section_count,).

    Section `i` covers the token indices `[heading.start[i], end[i])`.
    """

    headers: Sequence[SectionHeader]
    header: IntArray
    """Each section's index in `headers`."""
    heading: Spans
    end: IntArray

    def find_indices(self, token_indices: IntArray) -> IntArray:
        """Return the section index of each token, or -1 for a token outside every section."""
        section_indices = self.heading.start.searchsorted(token_indices, "right") - 1
        return np.where(token_indices < np.append(self.end, 0)[section_indices], section_indices, -1)

    def get_names(self, token_indices: IntArray) -> list[str | None]:
        """Return the section id of each token, or None for a token outside every section."""
        names: list[str | None] = self._names.take(self.find_indices(token_indices)).tolist()
        return names

    @cached_property
    def _names(self) -> NDArray[np.object_]:
        ids = np.array([*(header.id for header in self.headers), None], object)
        return np.asarray(ids.take(np.append(self.header, -1)))


class SectionFinder:
    """Match header phrases in the form of a heading, alone or joined, as in "PMH/PSH".

    A section ends at the next heading or the end of the note, unless `_find_early_ends` applies.
    """

    def __init__(self, headers: Sequence[SectionHeader]) -> None:
        self._headers = headers
        self._is_brief = np.array([header.brief for header in headers], bool)
        self._has_flags = np.array([bool(header.flags) for header in headers], bool)
        self._is_distinctive = self._has_flags | [header.id in _DISTINCTIVE_IDS for header in headers]
        self._is_order_field = np.array([header.order_field is not None for header in headers], bool)
        self._is_findings = np.array([header.id == "findings" for header in headers], bool)
        # A joint heading takes the header that assumes least about its text.
        self._join_rank = np.array(
            [4 * ("family" in header.flags) + 2 * bool(header.flags) + header.brief for header in headers], np.int64
        )
        self._table = PhraseTable.from_phrases(
            (lex.split_words(phrase), index) for index, header in enumerate(headers) for phrase in header.phrases
        )
        self._subsection_tables = {
            index: PhraseTable.from_phrases((lex.split_words(phrase), 0) for phrase in header.subsections)
            for index, header in enumerate(headers)
            if header.subsections
        }

    def __call__(self, layout: Layout, is_sentence_start: BoolArray) -> Sections:
        tokens = layout.tokens
        starts, is_text_start = find_candidate_starts(layout, is_sentence_start)
        spans, header = self._match_phrases(layout, is_sentence_start, starts)
        is_distinctive = self._is_distinctive[header] | (spans.end - spans.start > 1)
        body_start = find_body_starts(layout, is_sentence_start, is_text_start, spans, is_distinctive)
        headings = np.flatnonzero(body_start >= 0)
        headings = headings[select_longest(spans[headings])]
        spans, header, body_start = spans[headings], header[headings], body_start[headings]

        end = tokens.note.searchsorted(tokens.note[spans.start], "right")
        # An order field is free text: if a report follows it, only the next heading ends it.
        precedes_report = find_next_position(spans.start[self._is_findings[header]], spans.end, len(tokens)) < end
        can_end_early = (self._is_brief | self._has_flags)[header] & ~(self._is_order_field[header] & precedes_report)
        end[:-1] = np.minimum(end[:-1], spans.start[1:])
        if len(indices := np.flatnonzero(can_end_early)):
            early_ends = self._find_early_ends(layout, is_sentence_start, header[indices], body_start[indices])
            end[indices] = np.minimum(end[indices], early_ends)
        return Sections(self._headers, header, spans, end)

    def _match_phrases(self, layout: Layout, is_sentence_start: BoolArray, starts: IntArray) -> tuple[Spans, IntArray]:
        """Return the header phrases at `starts` and their joined forms, sorted by start and descending length."""
        tokens = layout.tokens
        spans, header = self._table.find_matches(tokens.lower, is_sentence_start, starts)
        matches = [np.array((spans.start, spans.end, header))]
        for _ in range(_MAX_JOINED_HEADINGS - 1):
            start, end, header = matches[-1]
            joined = np.flatnonzero(_JOINERS.mask_tokens(tokens, end) & ~is_sentence_start[end])
            joined = joined[~is_sentence_start[end[joined] + 1]]
            spans, next_header = self._table.find_matches(
                tokens.lower, is_sentence_start, merge_indices(end[joined] + 1)
            )
            if not len(spans):
                break
            joined = joined[np.argsort(end[joined], kind="stable")]
            first = joined[end[joined].searchsorted(spans.start - 1)]
            is_preferred = self._join_rank[next_header] < self._join_rank[header[first]]
            matches.append(np.array((start[first], spans.end, np.where(is_preferred, next_header, header[first]))))
        start, end, header = np.concatenate(matches, axis=1)
        order = np.lexsort((-end, start))
        return Spans(start[order], end[order]), header[order]

    def _find_early_ends(
        self, layout: Layout, is_sentence_start: BoolArray, header: IntArray, body_start: IntArray
    ) -> IntArray:
        """Return an upper bound on the end token index of each section that assigns flags or is `brief`.

        An overlong section would mislabel spans, so these also end at an unknown heading other than a subsection's,
        a paragraph break (if `brief`, or if the body starts on the line of the heading) or a line of prose.
        """
        tokens, newlines = layout.tokens, layout.newlines
        is_brief = self._is_brief[header]
        labels, lines = find_unknown_headings(layout, is_sentence_start)
        line_starts = layout.line_starts[:-1][is_sentence_start[layout.line_starts[:-1]]]
        paragraph_starts = line_starts[newlines[line_starts] > 1]
        prose_starts = line_starts[_PROSE_START_WORDS.mask_tokens(tokens, line_starts)]
        first_words = line_starts + _PRESENT_LEAD_WORDS.mask_tokens(tokens, line_starts)
        present_starts = line_starts[_PRESENT_START_WORDS.mask_tokens(tokens, first_words)]

        def find_ends(starts: IntArray, offset: int = 1) -> IntArray:
            return find_next_position(starts, body_start + offset, len(tokens))

        end = np.minimum(find_ends(labels.start, 0), find_ends(lines.start))
        paragraph_end = find_ends(paragraph_starts)
        for header_index, table in self._subsection_tables.items():
            if (is_selected := header == header_index).any():
                spans, _ = table.find_matches(tokens.lower, is_sentence_start, merge_indices(labels.start, lines.start))
                # A subsection's phrase is the whole heading, or precedes a remark: "Mother (deceased):".
                is_whole = layout.is_cell_start[spans.end] | ~tokens.has_flags(
                    lex.WORD, np.minimum(spans.end, len(tokens) - 1)
                )
                is_other = np.ones(len(tokens), bool)
                is_other[spans.start[is_whole]] = False
                label_end = find_ends(labels.start[is_other[labels.start]], 0)
                end[is_selected] = np.minimum(label_end, find_ends(lines.start[is_other[lines.start]]))[is_selected]
                paragraph_end[is_selected] = find_ends(paragraph_starts[is_other[paragraph_starts]])[is_selected]
        end = np.minimum(end, np.where(is_brief, find_ends(prose_starts), find_ends(present_starts)))
        return np.where(is_brief | (newlines[body_start] == 0), np.minimum(end, paragraph_end), end)
