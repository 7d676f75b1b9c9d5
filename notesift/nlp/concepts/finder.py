"""Find the mentions in a batch and link them to concepts."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from notesift.errors import NotesiftError
from notesift.nlp.cleaning import CleanNotes
from notesift.nlp.concepts import uncoded
from notesift.nlp.concepts.abbreviations import AbbreviationDefinition, find_definitions, link_short_forms
from notesift.nlp.concepts.composition import compose_with_sites, remove_misattached_sizes
from notesift.nlp.concepts.concept import (
    NO_CONCEPT,
    Links,
    Mentions,
    get_link_spans,
    merge_priority_links,
    remove_unlinked,
    resolve_overlaps,
    to_links,
)
from notesift.nlp.concepts.coordination import ShorthandLinker, link_conjuncts
from notesift.nlp.concepts.proper_names import suppress_proper_names
from notesift.nlp.concepts.roles import read_words
from notesift.nlp.concepts.rule_terms import RuleTermLinks, RuleTerms
from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary
from notesift.nlp.options import PipelineOptions, collect_stage_results
from notesift.nlp.rulebook import Rulebook, load_rulebook
from notesift.nlp.sections import SectionFinder
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import Concept, ConceptLinker, Entity, MentionRecognizer, SpanBatch


class ConceptFinder:
    """The built-in `MentionRecognizer` and `ConceptLinker`: a dictionary search that does both in one pass.

    Args:
        options: Selects the vocabulary, the rule files and the stages that extend the dictionary.
        rulebook: The contents of `options.rules`, if they are already loaded.
    """

    def __init__(self, options: PipelineOptions = PipelineOptions(), rulebook: Rulebook | None = None) -> None:
        self._rulebook = rulebook or load_rulebook(options.rules)
        self.vocabulary = Vocabulary.load(options.vocab or EMBEDDED_VOCABULARY_PATH)
        self.fingerprint = self.vocabulary.fingerprint if options.vocab else None
        """Identifies a user's vocabulary by its contents."""
        self._options = options
        self._rule_terms = RuleTerms(self._rulebook.terms, self.vocabulary)
        self._link_shorthand = ShorthandLinker(self.vocabulary.look_up)
        self.care_ids = self._rule_terms.care_ids
        self._recognizer: MentionRecognizer | None = options.load_stage("ner")
        self._linker: ConceptLinker | None = options.load_stage("linker")
        self.has_custom_stages = self._recognizer is not None or self._linker is not None
        self._find_definitions: Callable[[Segmentation], list[AbbreviationDefinition]] = find_definitions
        self._correct_spelling = None
        # Imported on use, because the adapters import spaCy.
        if options.abbreviations == "scispacy":
            from notesift.nlp.concepts.scispacy_adapters import ScispacyDefinitions

            self._find_definitions = ScispacyDefinitions()
        if options.fuzzy:
            from notesift.nlp.concepts.scispacy_adapters import SpellingCorrector

            self._correct_spelling = SpellingCorrector(self.vocabulary)

    def __reduce__(self) -> tuple[type, tuple[PipelineOptions]]:
        # The caches and compiled predicates cannot be pickled, so a worker process rebuilds them.
        return type(self), (self._options,)

    def find_entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        """Return the linked entities of each of `texts`."""
        notes = CleanNotes(texts)
        segmentation = Segmentation(notes.tokens, SectionFinder(self._rulebook.sections))
        mentions = self.find_mentions(segmentation, {})
        entities: list[list[Entity]] = [[] for _ in segmentation.tokens.texts]
        for note_index, start, end, concept in zip(
            *segmentation.get_offsets(mentions.spans), mentions.list_concepts(), strict=True
        ):
            entities[note_index].append(Entity(*notes.map_to_source(note_index, start, end), concept.type, concept))
        return entities

    def link_spans(self, spans: SpanBatch) -> list[Concept | None]:
        """Return, for each of `spans`, the concept of the term that ends where the span ends, or None."""
        mentions = self.find_mentions(spans.segmentation, {})
        concept_by_end = dict(zip(mentions.spans.end.tolist(), mentions.list_concepts(), strict=True))
        return [concept_by_end.get(token_end) for token_end in spans.token_spans.end.tolist()]

    def find_mentions(self, segmentation: Segmentation, provided_entities: Mapping[int, Iterable[Entity]]) -> Mentions:
        """Return the mentions from the dictionary, the recognizer and `provided_entities` (by note index)."""
        extra_concepts = list(self._rule_terms.concepts)
        term_links = self._rule_terms(segmentation)
        corrected = self._correct_spelling(segmentation) if self._correct_spelling else segmentation
        links = self._find_dictionary_links(corrected, term_links)
        self._add_uncoded_concepts(segmentation, links, extra_concepts)
        if self._recognizer is not None:
            texts = segmentation.tokens.texts
            entities = collect_stage_results("ner", self._recognizer.find_entities(texts), len(texts))
            links = self._add_entities(segmentation, dict(enumerate(entities)), links, extra_concepts)
            links = merge_priority_links(resolve_overlaps(term_links.user), links)
        if provided_entities:
            links = self._add_entities(segmentation, provided_entities, links, extra_concepts)
        if self._linker is not None:
            links = remove_unlinked(links)
            results = self._linker.link_spans(SpanBatch(segmentation, get_link_spans(links)))
            for column, concept in enumerate(collect_stage_results("linker", results, links.shape[1])):
                if concept is not None:
                    links[2, column] = self._append_concept(concept, extra_concepts)
        if term_links.care.size:
            links = merge_priority_links(resolve_overlaps(term_links.care), links)
        return self._build_mentions(links, extra_concepts)

    def find_care_mentions(self, segmentation: Segmentation) -> Mentions:
        """Return the mentions of `care_ids`. They take precedence over all others, so no vocabulary search runs."""
        links = resolve_overlaps(self._rule_terms(segmentation, care_only=True).care)
        return self._build_mentions(links, self._rule_terms.concepts)

    def look_up(self, term: str) -> Concept | None:
        """Return the concept of a whole term, ignoring conditions on its case and context."""
        by_kind = self._rule_terms.look_up(term)
        ranked = (by_kind.get("care"), by_kind.get("user"), *self.vocabulary.look_up([term]), by_kind.get("senses"))
        index = next((index for index in ranked if index is not None), NO_CONCEPT)
        return None if index == NO_CONCEPT else self._get_concept(index, self._rule_terms.concepts)

    def has_concept(self, concept_id: str) -> bool:
        is_rule_concept = any(concept.id == concept_id for concept in self._rule_terms.concepts)
        return is_rule_concept or self.vocabulary.has_concept(concept_id)

    def _find_dictionary_links(self, segmentation: Segmentation, term_links: RuleTermLinks) -> Links:
        heading = segmentation.sections.heading
        # A heading such as "Allergies:" is not a mention.
        headings = np.array((heading.start, heading.end, np.full(len(heading), NO_CONCEPT)))
        links = remove_misattached_sizes(segmentation, self.vocabulary.find_links(segmentation))
        links = resolve_overlaps(headings, links, term_links.senses)
        if (shorthand_links := self._link_shorthand(segmentation)).size:
            links = merge_priority_links(shorthand_links, links)
        links = suppress_proper_names(segmentation, links)
        if term_links.user.size:
            links = resolve_overlaps(term_links.user, links)
        if len(segmentation.tokens):
            links = self._compose_links(segmentation, links)
        if term_links.user.size:
            links = resolve_overlaps(term_links.user, links)
        if definitions := self._find_definitions(segmentation):
            links = resolve_overlaps(link_short_forms(segmentation, definitions, links, self.vocabulary), links)
        return links

    def _compose_links(self, segmentation: Segmentation, links: Links) -> Links:
        words, look_up_keys = read_words(segmentation, links), self.vocabulary.look_up_keys
        get_concept = functools.partial(self._get_concept, extra_concepts=self._rule_terms.concepts)
        composed = [
            compose_with_sites(segmentation, words, links, look_up_keys),
            uncoded.link_abnormal_results(words, links, look_up_keys, get_concept),
        ]
        if self._options.vocab:
            # A user's vocabulary defines which concepts are of interest.
            composed = [group[:, group[2] >= 0] for group in composed]
        links = resolve_overlaps(*composed, links)
        additions = [link_conjuncts(words, links, look_up_keys)]
        if not self._options.vocab:
            additions += (
                uncoded.link_impairments(segmentation, words),
                uncoded.link_technical_words(segmentation, words),
            )
        return merge_priority_links(links, resolve_overlaps(*additions))

    def _add_uncoded_concepts(self, segmentation: Segmentation, links: Links, extra_concepts: list[Concept]) -> None:
        """Replace, in place, each provisional index in `links` with that of a new concept."""
        columns = np.flatnonzero(links[2] < NO_CONCEPT)
        for column, span in zip(columns, SpanBatch(segmentation, get_link_spans(links[:, columns])), strict=True):
            concept = uncoded.build_uncoded_concept(span.text, links[2, column])
            links[2, column] = self._append_concept(concept, extra_concepts)

    def _add_entities(
        self,
        segmentation: Segmentation,
        entities_by_note: Mapping[int, Iterable[Entity]],
        links: Links,
        extra_concepts: list[Concept],
    ) -> Links:
        """Merge entities into `links`. In an overlap a linked entity takes precedence; an unlinked one is dropped."""
        entities = [(note_index, Entity(*item)) for note_index, items in entities_by_note.items() for item in items]
        offsets = [(note_index, entity.start, entity.end) for note_index, entity in entities]
        for note_index, start, end in offsets:
            if not 0 <= start <= end <= (length := len(segmentation.tokens.texts[note_index])):
                raise NotesiftError(f"ner: entity offsets must be in [0, {length}] and ordered; got {start} to {end}.")
        spans = segmentation.align_spans(*np.array(offsets, np.int64).reshape(-1, 3).T)
        links = remove_unlinked(links)
        linked_rows: list[tuple[int, int, int]] = []
        unlinked_rows: list[tuple[int, int, int]] = []
        for start, end, (_, entity) in zip(spans.start.tolist(), spans.end.tolist(), entities, strict=True):
            if start >= end:
                continue
            concept = entity.concept or Concept(f"ner:{entity.label}", None, entity.label, entity.label, None)
            if not concept.name:
                # The entity has only a CUI. An overlapping match with that CUI supplies the other fields.
                indices = links[2, links[1].searchsorted(start, "right") : links[0].searchsorted(end)].tolist()
                matches = (self._get_concept(index, extra_concepts) for index in indices)
                concept = next((m for m in matches if m.cui == concept.cui), concept._replace(name=entity.label))
            rows = linked_rows if entity.concept else unlinked_rows
            rows.append((start, end, self._append_concept(concept, extra_concepts)))
        links = merge_priority_links(resolve_overlaps(to_links(linked_rows)), links)
        return merge_priority_links(links, resolve_overlaps(to_links(unlinked_rows)))

    def _append_concept(self, concept: Concept, extra_concepts: list[Concept]) -> int:
        """Append `concept` to `extra_concepts`, whose indices follow the vocabulary's, and return its index."""
        if not isinstance(concept, Concept):
            raise NotesiftError(f"A stage's concept must be a notesift.Concept or None; got {type(concept).__name__}.")
        extra_concepts.append(concept)
        return len(self.vocabulary) + len(extra_concepts) - 1

    def _get_concept(self, index: int, extra_concepts: Sequence[Concept]) -> Concept:
        vocabulary_size = len(self.vocabulary)
        return self.vocabulary.concept(index) if index < vocabulary_size else extra_concepts[index - vocabulary_size]

    def _build_mentions(self, links: Links, extra_concepts: Sequence[Concept]) -> Mentions:
        links = remove_unlinked(links)
        indices, inverse = np.unique(links[2], return_inverse=True)
        extra_start = indices.searchsorted(len(self.vocabulary))
        concepts = list(map(self.vocabulary.concept, indices[:extra_start].tolist()))
        concepts += map(extra_concepts.__getitem__, (indices[extra_start:] - len(self.vocabulary)).tolist())
        return Mentions(get_link_spans(links), inverse, concepts)
