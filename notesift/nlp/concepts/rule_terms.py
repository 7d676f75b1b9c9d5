"""Terms from rule files: user terms, goals-of-care terms, and words whose sense depends on their context."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from notesift.errors import NotesiftError
from notesift.nlp import lexicon as lex
from notesift.nlp.concepts.concept import DATA_DIRECTORY, NO_CONCEPT, Concept, Links, to_links
from notesift.nlp.concepts.vocabulary import Vocabulary, compute_stems
from notesift.nlp.matcher import Matcher
from notesift.nlp.patterns import StrictModel, read_rules
from notesift.nlp.segmentation import Segmentation, SpanContext
from notesift.nlp.stages import Codes
from notesift.nlp.term import Term


class _TermFile(StrictModel):
    terms: tuple[Term, ...]


@functools.cache
def load_packaged_terms(name: str) -> tuple[Term, ...]:
    return read_rules(DATA_DIRECTORY / f"{name}.toml", _TermFile).terms


class RuleTermLinks(NamedTuple):
    care: Links
    user: Links
    senses: Links


class RuleTerms:
    def __init__(self, user_terms: Sequence[Term], vocabulary: Vocabulary) -> None:
        care, senses = load_packaged_terms("care"), load_packaged_terms("senses")
        self.care_ids = care_ids = {term.id for term in care}
        concepts = _build_concepts([*care, *user_terms])
        self.concepts = list(concepts.values())
        """Their concept indices follow the vocabulary's."""
        concept_indices = {concept_id: index for index, concept_id in enumerate(concepts, len(vocabulary))}
        terms = [*user_terms, *care, *senses]
        self._targets: dict[int, tuple[str, int]] = {}
        for index, (term, target_index) in enumerate(
            zip(terms, vocabulary.look_up([t.means or "" for t in terms]), strict=True)
        ):
            kind = "senses" if index >= len(user_terms) + len(care) else "care" if term.id in care_ids else "user"
            concept_index = NO_CONCEPT if term.ignore else target_index if term.means else concept_indices[term.id]
            if concept_index is not None:
                self._targets[id(term)] = kind, concept_index
            elif index < len(user_terms):
                raise NotesiftError(f"Term {term.id}: the vocabulary does not have {term.means!r}.")
        active_terms = [term for term in terms if id(term) in self._targets]
        self._active_terms = active_terms
        self._all_matchers = _build_matchers(active_terms)
        self._care_matchers = _build_matchers([term for term in active_terms if self._targets[id(term)][0] == "care"])

    def __call__(self, segmentation: Segmentation, *, care_only: bool = False) -> RuleTermLinks:
        match_cased, match_uncased = self._care_matchers if care_only else self._all_matchers
        rows_by_kind: dict[str, list[tuple[int, int, int]]] = {kind: [] for kind in RuleTermLinks._fields}
        capitalized_indices = np.flatnonzero(segmentation.tokens.has_flags(lex.UPPER | lex.TITLE | lex.NUMBER))
        for context, term in match_cased(segmentation, capitalized_indices) + match_uncased(segmentation):
            if term.case == "any" or (
                _is_uppercase(context.text) and not (term.case == "distinct" and is_uppercase_sentence(context))
            ):
                kind, concept_index = self._targets[id(term)]
                rows_by_kind[kind].append((context.token_start, context.token_end, concept_index))
        return RuleTermLinks(*map(to_links, rows_by_kind.values()))

    def look_up(self, text: str) -> dict[str, int]:
        """Return, by kind, the concept index of the first term with the phrase `text`, ignoring its conditions."""
        stems = compute_stems(text)
        terms = [term for term in self._active_terms if stems in map(compute_stems, term.phrases)]
        return dict(self._targets[id(term)] for term in reversed(terms))


def _build_matchers(terms: Sequence[Term]) -> tuple[Matcher[Term], Matcher[Term]]:
    """Return the matchers for the case-sensitive terms and for the case-insensitive terms."""
    return (
        Matcher([term for term in terms if term.case != "any"], inflected=True),
        Matcher([term for term in terms if term.case == "any"], inflected=True),
    )


def is_uppercase_sentence(context: SpanContext) -> bool:
    """Whether the sentence is all uppercase, in which case uppercase does not indicate an acronym."""
    return context.note_text[context.passage_start : context.passage_end].isupper()


def _is_uppercase(text: str) -> bool:
    return text.isupper() or (len(text) > 2 and text.removesuffix("s").isupper())


def _build_concepts(terms: Sequence[Term]) -> dict[str, Concept]:
    """Entries with the same id are one concept. Any of them may describe it, but they may not disagree."""
    fields_by_id: dict[str, dict[str, str]] = {}
    first_phrase: dict[str, str] = {}
    for term in terms:
        if not (term.means or term.ignore):
            first_phrase.setdefault(term.id, term.phrases[0])
            concept_fields = fields_by_id.setdefault(term.id, {})
            for field in ("cui", "name", "type", "icd9"):
                if (value := getattr(term, field)) and concept_fields.setdefault(field, value) != value:
                    raise NotesiftError(
                        f"Term {term.id} has two values of {field}: {concept_fields[field]!r} and {value!r}."
                    )
    return {
        concept_id: Concept(
            concept_id,
            concept_fields.get("cui"),
            concept_fields.get("name", first_phrase[concept_id]),
            concept_fields.get("type", "term"),
            icd9 := concept_fields.get("icd9"),
            Codes({"ICD9CM": [icd9] if icd9 else []}),
        )
        for concept_id, concept_fields in fields_by_id.items()
    }
