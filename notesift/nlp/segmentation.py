"""The segmentation of a batch's tokens into sentences, sections and lists."""

import copy
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, expand_ranges, find_next_position, merge_indices
from notesift.nlp.fields import Fields
from notesift.nlp.layout import Layout
from notesift.nlp.lists import find_flattened_line_starts, find_inline_items, find_lists
from notesift.nlp.phrases import Spans
from notesift.nlp.revisions import Revisions
from notesift.nlp.sections import SectionFinder
from notesift.nlp.sentences import find_sentence_starts
from notesift.nlp.tokens import Tokens

CONTEXT_CHARACTERS = 200
"""The maximum context on each side of a span, in characters. It bounds the cost of a very long sentence."""
_PLACEHOLDER = re.compile(r"\[\*\*.*?\*\*\]|_{2,}")


def normalize_text(text: str) -> str:
    """Normalize text for rule conditions: lower case, single spaces, and `___` for every placeholder.

    >>> normalize_text("Seen by  Dr. [**Name 12**]")
    'seen by dr. ___'
    """
    text = text.lower().replace("\n", " ") if text.isascii() else lex.normalize_characters(text)
    text = text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())  # `split` is slow
    return _PLACEHOLDER.sub(lex.PLACEHOLDER_WORD, text) if "[**" in text or "__" in text else text


@dataclass(slots=True)
class SpanContext:
    """One span as a Python object, for rule conditions.

    `before`, `after` and `passage` are the normalized left context, right context and sentence, computed lazily.
    """

    token_start: int
    """The span covers the token indices `[token_start, token_end)` of the batch."""
    token_end: int
    note: int
    note_text: str
    start: int
    """`start` and `end` are character offsets in `note_text`."""
    end: int
    sentence: int
    """The sentence index in the batch."""
    passage_start: int
    """The character offsets of the sentence, clipped to `CONTEXT_CHARACTERS` on each side of the span."""
    passage_end: int
    section: str | None
    _before: str | None = None
    _after: str | None = None
    _passage: str | None = None

    @property
    def text(self) -> str:
        return self.note_text[self.start : self.end]

    @property
    def before(self) -> str:
        if self._before is None:
            self._before = normalize_text(self.note_text[self.passage_start : self.start])
        return self._before

    @property
    def after(self) -> str:
        if self._after is None:
            self._after = normalize_text(self.note_text[self.end : self.passage_end])
        return self._after

    @property
    def passage(self) -> str:
        if self._passage is None:
            self._passage = normalize_text(self.note_text[self.passage_start : self.passage_end])
        return self._passage


class Segmentation:
    """The tokens of a batch, with their sentences and sections. All token indices are relative to the batch."""

    def __init__(self, tokens: Tokens, find_sections: SectionFinder) -> None:
        self.tokens = tokens
        self.layout = Layout(tokens)
        is_sentence_start = find_sentence_starts(tokens)
        self._inline_items = find_inline_items(self.layout)
        is_sentence_start[self._inline_items] = True
        self.sections = find_sections(self.layout, is_sentence_start)
        self.set_sentence_starts(is_sentence_start)

    def set_sentence_starts(self, is_sentence_start: BoolArray) -> None:
        """Set the sentences. A section heading always starts one, and ends it if the heading ends its line."""
        self.is_sentence_start = is_sentence_start
        """Shape (token_count + 1,): true at each sentence's first token, and at the final sentinel."""
        tokens, heading = self.tokens, self.sections.heading
        self.is_sentence_start[heading.start] = True
        self.is_sentence_start[heading.end[np.append(tokens.newlines, 2)[heading.end] > 0]] = True
        boundaries = np.flatnonzero(self.is_sentence_start)
        self.sentences = Spans(boundaries[:-1], boundaries[1:])
        self.sentence: IntArray = np.repeat(np.arange(len(boundaries) - 1), boundaries[1:] - boundaries[:-1])
        """Shape (token_count,): each token's index in `sentences`."""

    @cached_property
    def lists(self) -> Spans:
        """The span of each list, starting at the last token of the line that introduces it."""
        after_colons = np.flatnonzero(self.layout.gaps > 2)
        after_colons = after_colons[self.tokens.has_flags(lex.COLON, after_colons - 1)]
        inline_item_ends = self.sentences.end[self.sentence[self._inline_items]]
        lists = find_lists(
            self.layout,
            np.concatenate([self._inline_items, inline_item_ends, self._flattened_line_starts, after_colons]),
        )
        section_bounds = merge_indices(self.sections.heading.start, self.sections.end)
        return Spans(
            lists.start, np.minimum(lists.end, find_next_position(section_bounds, lists.start + 1, len(self.tokens)))
        )

    @cached_property
    def _flattened_line_starts(self) -> IntArray:
        return find_flattened_line_starts(self.layout)

    @cached_property
    def scope_segmentation(self) -> Segmentation:
        """A copy whose sentences also end at flattened line breaks. It bounds cues, and keeps table rows whole here."""
        segmentation = copy.copy(self)
        if not self.is_sentence_start[self._flattened_line_starts].all():
            is_sentence_start = self.is_sentence_start.copy()
            is_sentence_start[self._flattened_line_starts] = True
            segmentation.set_sentence_starts(is_sentence_start)
        return segmentation

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.layout, self.is_sentence_start)

    @cached_property
    def revisions(self) -> Revisions:
        return Revisions(self)

    def expand_to_sentences(self, token_indices: IntArray) -> IntArray:
        """Return the sorted indices of all tokens in the sentences that contain `token_indices`."""
        is_selected = np.zeros(len(self.sentences), bool)
        is_selected[self.sentence[token_indices]] = True
        return expand_ranges(self.sentences.start[is_selected], self.sentences.end[is_selected])

    def get_offsets(self, spans: Spans) -> tuple[list[int], list[int], list[int]]:
        """Return the note indices, start character offsets and end character offsets of `spans`."""
        tokens = self.tokens
        return tokens.note[spans.start].tolist(), tokens.start[spans.start].tolist(), tokens.end[spans.end - 1].tolist()

    def align_spans(self, note_indices: IntArray, starts: IntArray, ends: IntArray) -> Spans:
        """Convert character ranges to the spans of the tokens that they overlap. A span is empty if there are none."""
        note_offsets = np.cumsum([0, *map(len, self.tokens.texts)])
        token_shifts = note_offsets[self.tokens.note]
        return Spans(
            (self.tokens.end + token_shifts).searchsorted(note_offsets[note_indices] + starts, "right"),
            (self.tokens.start + token_shifts).searchsorted(note_offsets[note_indices] + ends),
        )

    def build_contexts(self, spans: Spans) -> list[SpanContext]:
        """Build one `SpanContext` for each span. The spans must not be empty."""
        tokens, sentence = self.tokens, self.sentence[spans.start]
        start, end = tokens.start[spans.start], tokens.end[spans.end - 1]
        note_indices = tokens.note[spans.start].tolist()
        sentence_end = self.sentences.end[self.sentence[spans.end - 1]]
        return list(
            map(
                SpanContext,
                spans.start.tolist(),
                spans.end.tolist(),
                note_indices,
                map(tokens.texts.__getitem__, note_indices),
                start.tolist(),
                end.tolist(),
                sentence.tolist(),
                np.maximum(tokens.start[self.sentences.start[sentence]], start - CONTEXT_CHARACTERS).tolist(),
                np.minimum(tokens.end[sentence_end - 1], end + CONTEXT_CHARACTERS).tolist(),
                self.sections.get_names(spans.start),
                strict=False,
            )
        )


def to_spans(contexts: list[SpanContext]) -> Spans:
    return Spans(
        np.array([context.token_start for context in contexts], np.int64),
        np.array([context.token_end for context in contexts], np.int64),
    )
