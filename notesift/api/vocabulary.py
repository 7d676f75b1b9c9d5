"""Compile a vocabulary, and look up terms."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from notesift.corpora.output import check_output, write_file_atomically
from notesift.errors import NotesiftError
from notesift.nlp.concepts import Concept, ConceptFinder
from notesift.nlp.concepts.selection import clean_term
from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary, compute_stems
from notesift.nlp.options import PipelineOptions
from notesift.nlp.stages import Codes
from notesift.terminology.thesaurus import Thesaurus, read_thesaurus

_EMBEDDED_PRECEDENCE = 9

type _Entries = list[tuple[Concept, str, int]]
type _ParentIds = Mapping[str, Collection[str]]


@dataclass(frozen=True, slots=True)
class BuiltVocabulary:
    types: dict[str, int]
    """The number of concepts of each type."""
    terms: int
    left_out: int
    """The number of thesaurus strings excluded as common words, numbers or too long."""
    ambiguous: int
    """The number of terms listed for several concepts. Each links to only one."""
    fingerprint: str


def build_vocabulary(
    source: str | Path,
    output: str | Path,
    *,
    sources: Collection[str] = (),
    types: Collection[str] = (),
    with_embedded: bool = False,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> BuiltVocabulary:
    """Compile terms into a vocabulary file for `PipelineOptions.vocab`.

    Args:
        source: A UMLS release directory, a scispaCy knowledge base (.jsonl) or a table with a term column.
        output: The vocabulary file to write.
        sources: The UMLS source abbreviations to keep; all if empty.
        types: The semantic types or groups to keep; the clinical groups if empty.
        with_embedded: Also include the embedded terms that `source` lacks.
        encoding: The text encoding of `source`.
        overwrite: Replace `output` if it exists.

    Returns:
        The counts of concepts and terms, and the vocabulary's fingerprint.
    """
    check_output(output, overwrite=overwrite, inputs=[source])
    thesaurus = read_thesaurus(Path(source), sources, types, encoding)
    entries = list(_iter_entries(thesaurus))
    if not entries:
        raise NotesiftError(
            f"{source} has no usable English terms{' of that source and type' * bool(sources or types)}."
        )
    left_out = sum(len(entry.terms) for entry in thesaurus.entries) - len(entries)
    parent_ids = thesaurus.parent_ids
    del thesaurus
    if with_embedded:
        entries, parent_ids = _merge_embedded(entries, parent_ids)
    counts = Counter(concept.type for concept in {concept for concept, _, _ in entries})
    vocabulary = Vocabulary.from_entries(entries, parent_ids)
    with write_file_atomically(output, private=False) as temporary_path, temporary_path.open("wb") as file:
        vocabulary.save_arrays(file)
    by_type = dict(sorted(counts.items()))
    return BuiltVocabulary(by_type, len(entries), left_out, vocabulary.ambiguous, vocabulary.fingerprint)


def look_up(
    terms: str | Sequence[str], vocab: str | Path | None = None, rules: Sequence[str | Path] = ()
) -> list[Concept | None]:
    """Look up whole terms, case-insensitively.

    Args:
        terms: One term or several.
        vocab: A vocabulary file; the embedded vocabulary if None.
        rules: Rule files with additional terms.

    Returns:
        For each term, the concept that `annotate` links it to, or None.
    """
    options = PipelineOptions(Path(vocab) if vocab else None, tuple(map(Path, rules)))
    finder = ConceptFinder(options)
    return [finder.look_up(term) for term in ([terms] if isinstance(terms, str) else terms)]


def _iter_entries(thesaurus: Thesaurus) -> Iterator[tuple[Concept, str, int]]:
    for entry in thesaurus.entries:
        concept = Concept(entry.id, entry.cui, entry.name, entry.type, entry.icd9, Codes(entry.codes))
        for text, precedence in entry.terms.items():
            if term := text if thesaurus.is_curated else clean_term(text):
                yield concept, term, precedence


def _merge_embedded(entries: _Entries, parent_ids: _ParentIds) -> tuple[_Entries, _ParentIds]:
    """Add the embedded terms that `entries` lack, and the embedded hierarchy.

    A concept with the same id or CUI in both keeps its fields from `entries`, and gains the code systems that it lacks.
    """
    user_concepts = {key: concept for concept, _, _ in entries for key in (concept.cui, concept.id) if key}
    user_stems = {compute_stems(term) for _, term, _ in entries}
    embedded = Vocabulary.load(EMBEDDED_VOCABULARY_PATH)
    merged: dict[str, Concept] = {}
    merged_ids: dict[str, str] = {}
    for concept in map(embedded.concept, range(len(embedded))):
        if user_concept := user_concepts.get(concept.id) or user_concepts.get(concept.cui or ""):
            merged_ids[concept.id] = user_concept.id
            codes = {**concept.codes, **merged.get(user_concept.id, user_concept).codes}
            if user_concept.icd9 and "ICD9CM" not in user_concept.codes:
                codes["ICD9CM"] = (user_concept.icd9,)
            merged[user_concept.id] = user_concept._replace(codes=Codes(codes))
    entries = [(merged.get(concept.id, concept), term, precedence) for concept, term, precedence in entries]
    entries += [
        (merged[merged_ids[concept.id]] if concept.id in merged_ids else concept, term, _EMBEDDED_PRECEDENCE)
        for concept, term in embedded.iter_entries()
        if compute_stems(term) not in user_stems
    ]
    parent_ids = dict(parent_ids)
    for child, parents in embedded.get_parent_ids().items():
        child = merged_ids.get(child, child)
        parent_ids[child] = [*parent_ids.get(child, ()), *(merged_ids.get(parent, parent) for parent in parents)]
    return entries, parent_ids
