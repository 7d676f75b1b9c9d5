"""The clean text of a batch of notes: no markup, and corrected spelling.

Every stage and model reads the clean text. Offsets are mapped to the notes as given only on output.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import IntArray
from notesift.nlp.edits import Edit, EditedText
from notesift.nlp.layout import WordSet
from notesift.nlp.markup import find_markup_candidates, remove_markup
from notesift.nlp.spelling import ABBREVIATED_WORDS, ABBREVIATION, correct_word, expand_abbreviation, is_known_word
from notesift.nlp.stages import AnnotatedText, AssertionTrigger, Entity
from notesift.nlp.tokens import Tokens, read_tokens

_ABBREVIATED = WordSet(" ".join(ABBREVIATED_WORDS))
_SPLIT_WORD = re.compile(r"(?P<head>[^\W\d_]+)[-\u2010](?P<gap>[ \t]*\r?\n[ \t]*| )(?P<tail>[^\W\d_]+)")
_MIN_WRAPPED_LINE_LENGTH = 30
_MIN_FLATTENED_WORD_LENGTH = 8
_ANSWERS = frozenset({"no", "none", "not", "yes", "denies", "denied", "negative", "absent"})


class CleanNotes:
    """The clean `texts` of `source_texts`, their `tokens`, and the offset maps of the notes whose offsets differ."""

    def __init__(self, source_texts: Sequence[str]) -> None:
        self.source_texts = source_texts
        self.texts = [text if text.isascii() else _convert_to_ascii(text) for text in source_texts]
        self.edited = {
            index: edited
            for index in find_markup_candidates(self.texts)
            if (edited := remove_markup(self.texts[index]))
        }
        for index, edited in self.edited.items():
            self.texts[index] = edited.text
        self.tokens = read_tokens(self.texts)
        if spelling_edits := _find_spelling_edits(self.tokens):
            for index, edits in spelling_edits.items():
                edited = self.edited.get(index) or EditedText.from_source(self.texts[index])
                self.edited[index] = edited.apply_edits(sorted(edits, key=lambda edit: (edit[0], -edit[1])))
                self.texts[index] = self.edited[index].text
            self.tokens = _retokenize_notes(self.tokens, self.texts, sorted(spelling_edits))

    def map_to_source(self, note_index: int, start: int, end: int) -> tuple[int, int]:
        """Convert offsets in a clean text to offsets in the note as given."""
        return edited.map_to_source(start, end) if (edited := self.edited.get(note_index)) else (start, end)

    def map_from_source(self, note_index: int, start: int, end: int) -> tuple[int, int]:
        """Convert offsets in a note as given to offsets in its clean text."""
        return edited.map_from_source(start, end) if (edited := self.edited.get(note_index)) else (start, end)

    def map_annotations(self, note_index: int, source: AnnotatedText) -> AnnotatedText:
        """Return the clean text of a note, with its upstream annotations."""
        if not (edited := self.edited.get(note_index)):
            return source
        text, map_range = AnnotatedText(edited.text), edited.map_from_source
        text.has_all_sentences = source.has_all_sentences
        text.sentence_starts = [map_range(start, start)[0] for start in source.sentence_starts]
        text.entities = [
            Entity(*map_range(start, end), label, concept) for start, end, label, concept in source.entities
        ]
        text.entity_flags = [
            {
                flag: value if isinstance(value, bool) else AssertionTrigger(*map_range(*value[:2]), value.rule)
                for flag, value in values.items()
            }
            for values in source.entity_flags
        ]
        return text


def _convert_to_ascii(text: str) -> str:
    """A fast path for the two commonest non-ASCII characters. It preserves offsets, so it needs no offset map."""
    converted = text.replace("\xa0", " ").replace("\u2019", "'")
    return converted if converted.isascii() else text


def _find_spelling_edits(tokens: Tokens) -> dict[int, list[Edit]]:
    """Return the edits by note index. Array operations select the few tokens at which a pattern can match."""
    edits = defaultdict(list)
    for note, start, end in _iter_offsets(tokens, np.flatnonzero(tokens.has_flags(lex.MISSPELLED))):
        edits[note].append((start, end, correct_word(tokens.texts[note][start:end])))

    words = tokens.find_symbols(lex.PERIOD | lex.HYPHEN) - 1
    words = words[words >= 0]
    words = words[tokens.has_flags(lex.WORD, words) & (tokens.end[words] == tokens.start[words + 1])]
    precedes_hyphen = tokens.has_flags(lex.HYPHEN, words + 1)
    for note, start, _ in _iter_offsets(tokens, words[precedes_hyphen]):
        if (match := _SPLIT_WORD.match(tokens.texts[note], start)) and (edit := _join_split_word(match)):
            edits[note].append(edit)

    words = words[~precedes_hyphen]
    is_letter = tokens.end[words] - tokens.start[words] == 1
    words = words[is_letter | _ABBREVIATED.mask_tokens(tokens, words)]
    for note, start, _ in _iter_offsets(tokens, words):
        text = tokens.texts[note]
        match = ABBREVIATION.match(text, start)
        if not match and start > 1 and text[start - 1] == "/":  # the token is the last letter of "h/o."
            match = ABBREVIATION.match(text, start - 2)
        if match and (replacement := expand_abbreviation(match)) != match[0]:
            edits[note].append((*match.span(), replacement))
    return edits


def _iter_offsets(tokens: Tokens, indices: IntArray) -> Iterator[tuple[int, int, int]]:
    return zip(tokens.note[indices].tolist(), tokens.start[indices].tolist(), tokens.end[indices].tolist(), strict=True)


def _join_split_word(match: re.Match[str]) -> Edit | None:
    """Join "pneumo-" and "thorax" into one word, and "life-" and "sustaining" into a compound."""
    head, gap, tail = match.groups()
    if not (tail.islower() or (head + tail).isupper()) or tail.lower() in _ANSWERS:
        return None
    word = correct_word(head + tail)
    if is_known_word(word.lower()) and (gap != " " or len(word) >= _MIN_FLATTENED_WORD_LENGTH):
        return *match.span(), word
    line_start = match.start("gap") - _MIN_WRAPPED_LINE_LENGTH
    is_wrapped = gap[0] in "\r\n" and line_start >= 0 and match.string.find("\n", line_start, match.start()) < 0
    return (*match.span("gap"), "") if is_wrapped and tail.islower() else None


def _retokenize_notes(tokens: Tokens, texts: Sequence[str], note_indices: list[int]) -> Tokens:
    """Return the tokens of `texts`, of which only those at the sorted `note_indices` differ from `tokens`."""
    replacement = read_tokens([texts[index] for index in note_indices])
    kept_starts = [0, *tokens.note.searchsorted(note_indices, "right").tolist()]
    kept_ends = [*tokens.note.searchsorted(note_indices).tolist(), len(tokens)]
    bounds = replacement.note.searchsorted(np.arange(len(note_indices) + 2)).tolist()
    columns = {}
    for name in (field.name for field in fields(Tokens) if field.name != "texts"):
        kept, new = getattr(tokens, name), getattr(replacement, name)
        if name == "note":
            new = np.array(note_indices)[new]
        ranges = zip(kept_starts, kept_ends, bounds, bounds[1:], strict=False)
        columns[name] = np.concatenate([part for a, b, c, d in ranges for part in (kept[a:b], new[c:d])])
    return Tokens(texts, **columns)
