"""Parse a batch of notes once, running each stage only when its result is first requested."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from notesift.errors import NotesiftError
from notesift.nlp.assertion import AssertionChain, AssertionFlags, update_flags
from notesift.nlp.cleaning import CleanNotes
from notesift.nlp.concepts import ConceptFinder, Mentions
from notesift.nlp.options import PipelineOptions
from notesift.nlp.phrases import Spans
from notesift.nlp.rulebook import load_rulebook
from notesift.nlp.sections import SectionFinder
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import AnnotatedText, Concept, FlagValues, SpanBatch

MAX_NOTE_CHARACTERS = 2_000_000


class Mention(NamedTuple):
    """A mention of `concept` at the code point offsets `start` to `end` of its note."""

    start: int
    end: int
    text: str
    concept: Concept
    section: str | None
    flags: AssertionFlags
    """The assertion flags that are set, each with its trigger. Empty for an affirmed mention."""


class Pipeline:
    def __init__(self, options: PipelineOptions = PipelineOptions()) -> None:
        self.rulebook = rulebook = load_rulebook(options.rules)
        self.options = options
        self.find_sections = SectionFinder(rulebook.sections)
        self.find_concepts = ConceptFinder(options, rulebook)
        self.assign_flags = AssertionChain(rulebook, options)

    def parse_texts(self, texts: Sequence[str]) -> Batch:
        for text in texts:
            if len(text) > MAX_NOTE_CHARACTERS:
                raise NotesiftError(f"A note has {len(text):,} characters; the limit is {MAX_NOTE_CHARACTERS:,}.")
        return Batch(self, texts)


class Batch:
    """The notes that a model scores: `texts`, and `note_mentions` if the model needs them.

    `texts` are the clean texts, without markup or misspellings, and every offset indexes them.
    """

    def __init__(self, pipeline: Pipeline, texts: Sequence[str]) -> None:
        self.pipeline = pipeline
        annotated_notes = AnnotatedText.select_from(texts)
        self.notes = CleanNotes(list(map(str, texts)) if annotated_notes else texts)
        self.texts: Sequence[str] = self.notes.texts
        self._annotated_notes = {
            index: self.notes.map_annotations(index, text) for index, text in annotated_notes.items()
        }

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def segmentation(self) -> Segmentation:
        segmentation = Segmentation(self.notes.tokens, self.pipeline.find_sections)
        if self._annotated_notes:
            _apply_sentence_starts(segmentation, self._annotated_notes)
        return segmentation

    @cached_property
    def note_mentions(self) -> list[list[Mention]]:
        """For each of `texts`, its mentions in text order."""
        mentions = self.mentions
        note_mentions: list[list[Mention]] = [[] for _ in self.texts]
        for (note_index, start, end, text), concept_index, section, flags in zip(
            SpanBatch(self.segmentation, mentions.spans),
            mentions.concept.tolist(),
            self.segmentation.sections.get_names(mentions.spans.start),
            self.mention_flags,
            strict=True,
        ):
            concept = mentions.concepts[concept_index]
            note_mentions[note_index].append(Mention(start, end, text, concept, section, flags.copy()))
        return note_mentions

    @cached_property
    def mentions(self) -> Mentions:
        """The mentions of all notes, as arrays."""
        entities = {note_index: text.entities for note_index, text in self._annotated_notes.items()}
        return self.pipeline.find_concepts.find_mentions(self.segmentation, entities)

    def find_mentions_including(self, concept_ids: Iterable[str]) -> Mentions:
        """Return a subset of `mentions` that includes every mention of `concept_ids`."""
        finder = self.pipeline.find_concepts
        if finder.care_ids.issuperset(concept_ids) and not (self._annotated_notes or finder.has_custom_stages):
            return finder.find_care_mentions(self.segmentation)
        return self.mentions

    @cached_property
    def mention_flags(self) -> list[AssertionFlags]:
        return self.compute_flags(self.mentions.spans)

    def compute_flags(self, spans: Spans) -> list[AssertionFlags]:
        """Return the assertion flags of arbitrary token spans. Only their sentences are processed."""
        flags = self.pipeline.assign_flags(self.segmentation, spans)
        if overrides := self._flag_overrides:
            token_ranges = map(range, spans.start.tolist(), spans.end.tolist(), strict=True)
            for span, span_flags, tokens in zip(SpanBatch(self.segmentation, spans), flags, token_ranges, strict=True):
                for token_index in filter(overrides.__contains__, tokens):
                    update_flags(span_flags, overrides[token_index], span, "doc")
        return flags

    @cached_property
    def _flag_overrides(self) -> dict[int, FlagValues]:
        return self.pipeline.assign_flags.find_overrides(self.segmentation, self._annotated_notes)


def _apply_sentence_starts(segmentation: Segmentation, notes: Mapping[int, AnnotatedText]) -> None:
    tokens, is_sentence_start = segmentation.tokens, segmentation.is_sentence_start.copy()
    for note_index, text in notes.items():
        token_start, token_end = tokens.note.searchsorted([note_index, note_index + 1])
        if text.has_all_sentences:
            is_sentence_start[token_start + 1 : token_end] = False
        starts = tokens.end[token_start:token_end].searchsorted(np.array(text.sentence_starts, np.int64), "right")
        is_sentence_start[token_start + starts] = True
    segmentation.set_sentence_starts(is_sentence_start)
