"""Read a condition's attributes from the tokens around it: descriptive words, side and encounter."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from notesift.nlp.arrays import BoolArray, IntArray, expand_ranges, find_next_position
from notesift.nlp.matcher import Matcher
from notesift.nlp.patterns import Pattern
from notesift.nlp.phrases import Spans, select_longest
from notesift.nlp.segmentation import Segmentation, SpanContext, normalize_text, to_spans
from notesift.nlp.tokens import hash_token
from notesift.rules.coding.quantities import convert_clock_position, count_ribs
from notesift.rules.coding.schema import Attributes, CodeRule
from notesift.rules.coding.sites import SiteCode, SiteMention
from notesift.rules.coding.titles import extract_words
from notesift.rules.engine import RuleMatch

_MARKERS = ("boundary", "link", "separator", "ignored", "left", "right", "bilateral")
_BOUNDARY, _LINK, _SEPARATOR, _IGNORED, _FIRST_SIDE = range(5)
_DENIAL_HASHES = np.array([hash_token("non"), hash_token("without")], np.uint64)
_MAX_SIDE_DISTANCE, _MAX_PHRASE_LENGTH, _OPENING_LENGTH = 5, 30, 70
"""In tokens: from a side to its site, on each side of a condition, and the start of a note that describes the exam."""


class AttributeLexicon:
    """The compiled `[attributes]` table."""

    def __init__(self, settings: Attributes) -> None:
        self.settings = settings
        markers = [Pattern.model_construct(id=name, phrases=getattr(settings, name)) for name in _MARKERS]
        self.markers = Matcher(markers, inflected=True)
        self.marker_kinds = np.array([_MARKERS.index(pairs[0][0].id) for pairs in self.markers.phrase_patterns])
        synonyms = [Pattern.model_construct(id=words, phrases=phrases) for words, phrases in settings.implied.items()]
        self.synonyms = Matcher(synonyms, inflected=True)
        self.implied_words = [
            extract_words(" ".join(pattern.id for pattern, _ in pairs)) for pairs in self.synonyms.phrase_patterns
        ]
        self.words_by_hash: dict[int, str] = {}

    def register_words(self, words: Iterable[str]) -> None:
        """Make `BatchAttributes.read_words` report these stems, which tokens hold only as hashes."""
        self.words_by_hash.update((hash_token(word), word) for word in words)


@dataclass(slots=True)
class Condition:
    """One match at one site."""

    attributes: BatchAttributes
    context: SpanContext
    site: SiteMention | None
    all_sites: Sequence[SiteCode]
    """Every site of the match."""
    exam_sites: Sequence[SiteMention]


class BatchAttributes:
    """The phrase that describes each of a batch's matches, which must be in text order and have their flags."""

    def __init__(
        self, lexicon: AttributeLexicon, segmentation: Segmentation, matches: Sequence[RuleMatch[CodeRule]]
    ) -> None:
        self._lexicon, self._segmentation = lexicon, segmentation
        tokens, spans = segmentation.tokens, to_spans([match.context for match in matches])
        self._note_starts: IntArray = tokens.note.searchsorted(np.arange(len(tokens.texts) + 1))
        self._opening_ends: IntArray = np.minimum(self._note_starts[:-1] + _OPENING_LENGTH, self._note_starts[1:])
        sentence_tokens = segmentation.expand_to_sentences(spans.start)
        is_read = np.zeros(len(tokens), bool)
        is_read[sentence_tokens] = is_read[expand_ranges(self._note_starts[:-1], self._opening_ends)] = True
        markers, phrases = lexicon.markers.find_phrases(segmentation, np.flatnonzero(is_read))
        longest = select_longest(markers)
        markers, kinds = markers[longest], lexicon.marker_kinds[phrases[longest]]
        self._side_positions: list[int] = markers.start[kinds >= _FIRST_SIDE].tolist()
        self._sides = [_MARKERS[kind] for kind in kinds[kinds >= _FIRST_SIDE].tolist()]

        self._is_follow_up_by_note: dict[int, bool] = {}
        self._stems = tokens.stem.copy()
        self._stems[expand_ranges(markers.start[kinds == _IGNORED], markers.end[kinds == _IGNORED])] = 0
        # "Non-obstructing" must not imply an obstruction.
        is_denied = np.isin(tokens.lower[sentence_tokens - 1], _DENIAL_HASHES)
        self._stems[sentence_tokens[is_denied]] = 0
        synonyms, phrases = lexicon.synonyms.find_phrases(segmentation, sentence_tokens[~is_denied])
        self._synonym_positions: list[int] = synonyms.start.tolist()
        self._synonym_words = [lexicon.implied_words[phrase] for phrase in phrases.tolist()]

        is_affirmed = np.array([not match.flags or match.flags.keys() == {"historical"} for match in matches], bool)
        starts, ends = _find_phrase_bounds(segmentation, spans, is_affirmed, markers.start, kinds)
        self._bounds = dict(zip(spans.start.tolist(), zip(starts.tolist(), ends.tolist(), strict=True), strict=True))

    def read_words(self, condition: Condition) -> set[str]:
        """Return the registered stems of the condition's phrase, and the words that they imply."""
        start, end = self._bounds[condition.context.token_start]
        ranges, site = _exclude_other_sites(start, end, condition), condition.site
        if site and site.sentence == condition.context.sentence and not start <= site.token_start < end:
            ranges.append((site.token_start, site.token_end))
        words: set[str] = set()
        positions = self._synonym_positions
        for range_start, range_end in ranges:
            words.update(
                filter(None, map(self._lexicon.words_by_hash.get, self._stems[range_start:range_end].tolist())),
                *self._synonym_words[bisect_left(positions, range_start) : bisect_left(positions, range_end)],
            )
        if condition.site:
            if "rib" in condition.site.path:
                words.update(count_ribs(self._read_text(condition, start, end)))
            elif "breast" in condition.site.path:
                side = self.find_side(condition, use_exam=True)
                words.update(convert_clock_position(self._read_text(condition, start, end), side))
        return words

    def find_side(self, condition: Condition, *, use_exam: bool) -> str | None:
        """Return the side before the site, in the phrase, or, with `use_exam`, in the sentence or the exam's title."""
        context, site = condition.context, condition.site
        start, end = self._bounds[context.token_start]
        sides = (
            (site and site.sentence == context.sentence and self._list_site_sides(site))
            or self._list_sides(start, context.token_end)[-1:]
            or self._list_sides(context.token_end, end)[:1]
        )
        if sides or not use_exam:
            return sides[0] if sides else None
        sentences = self._segmentation.sentences
        sides = (
            self._list_sides(sentences.start[context.sentence], sentences.end[context.sentence])
            or list(chain.from_iterable(map(self._list_site_sides, condition.exam_sites)))
            or self._list_sides(*self._get_opening(context))
        )
        # A bilateral exam does not make its findings bilateral.
        return sides[0] if len(set(sides)) == 1 and sides[0] != "bilateral" else None

    def is_subsequent_encounter(self, condition: Condition) -> bool:
        context, settings = condition.context, self._lexicon.settings
        is_subsequent = bool(settings.subsequent.search(context.passage))
        if not is_subsequent and "fracture" in context.passage:
            if context.note not in self._is_follow_up_by_note:
                opening = self._read_text(condition, *self._get_opening(context))
                self._is_follow_up_by_note[context.note] = bool(settings.subsequent.search(opening))
            is_subsequent = self._is_follow_up_by_note[context.note]
        return is_subsequent and not settings.initial.search(context.passage)

    def _get_opening(self, context: SpanContext) -> tuple[int, int]:
        return int(self._note_starts[context.note]), int(self._opening_ends[context.note])

    def _list_site_sides(self, site: SiteMention) -> list[str]:
        sentence_start = self._segmentation.sentences.start[site.sentence]
        return self._list_sides(max(site.token_start - _MAX_SIDE_DISTANCE, sentence_start), site.token_end)[-1:]

    def _list_sides(self, start: int, end: int) -> list[str]:
        return self._sides[bisect_left(self._side_positions, start) : bisect_left(self._side_positions, end)]

    def _read_text(self, condition: Condition, start: int, end: int) -> str:
        tokens = self._segmentation.tokens
        return normalize_text(condition.context.note_text[tokens.start[start] : tokens.end[end - 1]])


def _find_phrase_bounds(
    segmentation: Segmentation, spans: Spans, is_affirmed: BoolArray, markers: IntArray, kinds: IntArray
) -> tuple[IntArray, IntArray]:
    """Extend each span to the nearest boundaries, or to the last separator between it and a neighbouring span.

    A span also takes in the next one if that is affirmed and linked to it: "appendicitis with abscess".
    """

    def find_previous(positions: IntArray, queries: IntArray) -> IntArray:
        previous: IntArray = np.append(-1, positions)[positions.searchsorted(queries)]
        return previous

    sentence, token_count = segmentation.sentence[spans.start], len(segmentation.tokens)
    boundaries, links = markers[kinds == _BOUNDARY], markers[kinds == _LINK]
    starts = np.maximum(find_previous(boundaries, spans.start) + 1, segmentation.sentences.start[sentence])
    ends = np.minimum(find_next_position(boundaries, spans.end, token_count), segmentation.sentences.end[sentence])
    left = np.flatnonzero(sentence[:-1] == sentence[1:])
    gap_starts, gap_ends = spans.end[left], spans.start[left + 1]
    separators = find_previous(markers[(kinds == _SEPARATOR) | (kinds == _LINK)], gap_ends)
    is_separated = separators >= gap_starts
    starts[left + 1] = np.maximum(starts[left + 1], np.where(is_separated, separators + 1, gap_starts))
    own_ends = ends.copy()
    own_ends[left] = np.minimum(ends[left], np.where(is_separated, separators, gap_ends))
    linked = left[(find_previous(links, gap_ends) >= gap_starts) & is_affirmed[left + 1]]
    own_ends[linked] = np.minimum(ends[linked], own_ends[linked + 1])
    return (
        np.clip(starts, spans.start - _MAX_PHRASE_LENGTH, spans.start),
        np.clip(own_ends, spans.end, spans.end + _MAX_PHRASE_LENGTH),
    )


def _exclude_other_sites(start: int, end: int, condition: Condition) -> list[tuple[int, int]]:
    """Split a token range around other sites: in "distal radius and ulnar styloid", the styloid is not the radius's."""
    ranges = []
    if len(condition.all_sites) > 1:
        own_code = next(code for code, site in condition.all_sites if site is condition.site)
        for site in sorted(site for code, site in condition.all_sites if code != own_code):
            if start <= site.token_start < end:
                ranges.append((start, site.token_start))
                start = site.token_end
    return [*ranges, (start, end)]
