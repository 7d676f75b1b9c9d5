"""A compiled vocabulary: concepts, their terms, and an index that loads without being rebuilt.

The file is a NumPy archive of plain arrays. The index depends on how words are hashed, so the terms are kept too.
"""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from notesift.errors import NotesiftError
from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import HashArray, IntArray
from notesift.nlp.concepts.archive import Archive, Arrays, PackedStrings, encode_lines
from notesift.nlp.concepts.concept import DATA_DIRECTORY, NO_CONCEPT, Concept, Links
from notesift.nlp.concepts.hierarchy import Hierarchy, build_edges
from notesift.nlp.concepts.roles import ROLES_PATH, accumulate, classify_stems
from notesift.nlp.concepts.word_order import generate_variants
from notesift.nlp.phrases import PhraseTable
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import Codes
from notesift.nlp.tokens import hash_token

FORMAT_VERSION = 2
"""Version 2 adds the arrays `codes` and `edges`."""
EMBEDDED_VOCABULARY_PATH = DATA_DIRECTORY / "embedded.npz"
_MAX_ACRONYM_LENGTH = 5
_MAX_KEY_WORDS = 6
_CONCEPT_CACHE_SIZE = 50_000


def compute_stems(term: str) -> tuple[str, ...]:
    return tuple(map(_stem, lex.split_words(term)))


_stem = functools.lru_cache(200_000)(lex.stem_word)


def is_acronym(term: str) -> bool:
    """Whether a term matches only in uppercase or as written: a short word such as AIDS or HFpEF."""
    return len(term) <= _MAX_ACRONYM_LENGTH and term.isalnum() and term[0].isupper() and term[1:] != term[1:].lower()


class Vocabulary:
    def __init__(self, arrays: Arrays) -> None:
        self._concepts, self.terms = PackedStrings(arrays["concepts"]), PackedStrings(arrays["terms"])
        if arrays["keying"] != _compute_hashing_fingerprint():
            arrays = {**arrays, **_build_index(list(self.terms), arrays["meaning"], arrays["precedence"])}
        self._arrays, self._concept_count = arrays, len(self._concepts)
        self._term_concepts, self._is_acronym = arrays["meaning"], arrays["acronym"]
        self._table = PhraseTable(arrays["hashes"], arrays["values"], arrays["continues"])
        self.fingerprint = str(arrays["fingerprint"])
        self.ambiguous = int(arrays["ambiguous"])
        """The number of terms that the source lists for more than one concept."""
        self.concept = functools.lru_cache(_CONCEPT_CACHE_SIZE)(self._decode_concept)
        self._get_id = functools.lru_cache(_CONCEPT_CACHE_SIZE)(lambda index: self._concepts[index].partition("\t")[0])

    @functools.cached_property
    def _key_table(self) -> PhraseTable:
        keys = self._arrays["keys"]
        return PhraseTable(keys, self._arrays["key_concepts"], np.zeros(len(keys), bool))

    @functools.cached_property
    def _codes(self) -> PackedStrings | None:
        return PackedStrings(self._arrays["codes"]) if self._arrays["format"] > 1 else None

    @functools.cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(self._arrays["edges"] if self._arrays["format"] > 1 else build_edges({}, {}), len(self))

    @classmethod
    def from_entries(
        cls, entries: Iterable[tuple[Concept, str, int]], parent_ids: Mapping[str, Iterable[str]] | None = None
    ) -> Self:
        """Compile a vocabulary.

        Args:
            entries: (concept, term, precedence). Among equal stems, the lowest precedence wins, then the first.
            parent_ids: The parents of each concept id, from which `Concept.ancestors` is derived. An id that is not
                in `entries` is replaced by its own parents. Cycles are allowed.
        """
        concept_indices: dict[Concept, int] = {}
        rows = [
            (concept_indices.setdefault(concept, len(concept_indices)), term, precedence)
            for concept, term, precedence in entries
        ]
        arrays: dict[str, NDArray[Any]] = {
            "concepts": encode_lines(
                "\t".join(_normalize_whitespace(field or "") for field in concept[:5]) for concept in concept_indices
            ),
            "terms": encode_lines(_normalize_whitespace(term) for _, term, _ in rows),
            "meaning": np.array([concept_index for concept_index, _, _ in rows], np.int32),
            "precedence": np.array([precedence for _, _, precedence in rows], np.uint8),
        }
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values()))
        arrays |= {
            "format": np.array(FORMAT_VERSION),
            "fingerprint": np.array(digest.hexdigest()[:16]),
            "codes": encode_lines(_encode_codes(concept.codes) for concept in concept_indices),
            "edges": build_edges({concept.id: index for concept, index in concept_indices.items()}, parent_ids or {}),
        }
        return cls(arrays | {"keying": np.array("")})

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise NotesiftError(f"There is no vocabulary file {path}. Make one with `notesift vocab build`.")
        archive = Archive(path)
        if archive["format"] > FORMAT_VERSION:
            raise NotesiftError(f"{path} was built by a later notesift. Upgrade, or build it again.")
        return cls(archive)

    def save_arrays(self, file: BinaryIO) -> None:
        np.savez_compressed(file, allow_pickle=False, **self._arrays)

    def __len__(self) -> int:
        return self._concept_count

    def has_concept(self, concept_id: str) -> bool:
        return self._concepts.find_prefix(f"{concept_id}\t") is not None

    def find_descendants(self, concept_id: str) -> list[Concept]:
        """Return the concepts that have `concept_id` among their ancestors."""
        index = self._concepts.find_prefix(f"{concept_id}\t")
        return [] if index is None else list(map(self.concept, self._hierarchy.find_descendants(index)))

    def find_by_code(self, system: str, code: str) -> list[Concept]:
        """Return the concepts that have `code`. `system` is a key of `Concept.codes`, or `cui`."""
        tables = (self._concepts, self._codes or ())
        indices = {index for table in tables for index, line in enumerate(table) if code in line}
        return [
            concept
            for concept in map(self.concept, sorted(indices))
            if code in ((concept.cui,) if system == "cui" else concept.codes.get(system, ()))
        ]

    def get_parent_ids(self) -> dict[str, list[str]]:
        """Return the hierarchy in the form that `from_entries` takes."""
        ids = [line.partition("\t")[0] for line in self._concepts]
        return {id: [ids[parent] for parent in self._hierarchy.get_parents(index)] for index, id in enumerate(ids)}

    def iter_entries(self) -> Iterator[tuple[Concept, str]]:
        return zip(map(self.concept, self._term_concepts.tolist()), self.terms, strict=True)

    def find_links(self, segmentation: Segmentation) -> Links:
        """Return every match of a term in a batch."""
        tokens = segmentation.tokens
        spans, terms = self._table.find_matches(tokens.stem, segmentation.is_sentence_start)
        acronym = self._is_acronym[terms]
        is_match = ~acronym
        if len(capitalized_indices := np.flatnonzero(acronym & tokens.has_flags(lex.UPPER | lex.TITLE, spans.start))):
            is_match[capitalized_indices] = [
                tokens.texts[note][start:end] in (term, term.upper(), f"{term}s")
                for note, start, end, term in zip(
                    *segmentation.get_offsets(spans[capitalized_indices]),
                    map(self.terms.__getitem__, terms[capitalized_indices].tolist()),
                    strict=True,
                )
            ]
        # "Non-bloody diarrhea" is diarrhea, not a denial of bloody diarrhea.
        after_non = (tokens.lower[spans.start - 1] == hash_token("non")) & ~segmentation.is_sentence_start[spans.start]
        is_match &= ~after_non | (spans.end == spans.start + 1)
        links: Links = np.array((spans.start, spans.end, self._term_concepts[terms]))
        return links.compress(is_match, axis=1)

    def look_up(self, terms: Sequence[str]) -> list[int | None]:
        """Return the concept index of each whole term, case-insensitively, or None."""
        phrases = [compute_stems(term) for term in terms]
        hashes = np.array([hash_token(word) for phrase in phrases for word in phrase], np.uint64)
        concept_indices = self._look_up_stems(hashes, np.array([len(phrase) for phrase in phrases], np.int64))
        return [None if concept_index == NO_CONCEPT else concept_index for concept_index in concept_indices.tolist()]

    def look_up_keys(self, keys: HashArray) -> IntArray:
        """Return the concept index of the term with each key (see roles.py), or NO_CONCEPT."""
        return self._key_table.look_up_hashes(keys)

    def _look_up_stems(self, hashes: HashArray, lengths: IntArray) -> IntArray:
        """Return each phrase's concept index, or NO_CONCEPT. `hashes` concatenates phrases of the given `lengths`."""
        ends = lengths.cumsum()
        is_phrase_start = np.zeros(len(hashes) + 1, bool)
        is_phrase_start[0] = is_phrase_start[ends] = True
        spans, terms = self._table.find_matches(hashes, is_phrase_start, np.flatnonzero(is_phrase_start[:-1]))
        is_whole_phrase = is_phrase_start[spans.end]
        concept_indices = np.full(len(lengths), NO_CONCEPT)
        concept_indices[ends.searchsorted(spans.end[is_whole_phrase])] = self._term_concepts[terms[is_whole_phrase]]
        return concept_indices

    def _decode_concept(self, concept_index: int) -> Concept:
        concept_id, cui, name, concept_type, icd9 = self._concepts[concept_index].split("\t")
        fields = self._codes[concept_index].split("\t") if self._codes else ()
        codes = {system: values.split("|") for system, _, values in (field.partition("=") for field in fields if field)}
        if icd9:
            codes["ICD9CM"] = [icd9, *codes.get("ICD9CM", ())]
        ancestors = tuple(map(self._get_id, self._hierarchy.find_ancestors(concept_index)))
        return Concept(concept_id, cui or None, name, concept_type, icd9 or None, Codes(codes), ancestors)


def _encode_codes(codes: Codes) -> str:
    return "\t".join(_normalize_whitespace(f"{system}={'|'.join(values)}") for system, values in codes.items())


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


@functools.cache
def _compute_hashing_fingerprint() -> str:
    probes = ("Cysts of the Sjögren's-like liver", "post-partum tumours", "nonspecific", "enlarged liver")
    table = PhraseTable.from_phrases(
        (variant, 0) for probe in probes for variant in generate_variants(compute_stems(probe))
    )
    signature = lex.STEMMING_SIGNATURE + ROLES_PATH.read_text(encoding="utf-8")
    return hashlib.sha256(signature.encode() + table.hashes.tobytes()).hexdigest()[:16]


def _build_index(terms: Sequence[str], term_concepts: NDArray[np.int32], precedence: NDArray[np.uint8]) -> Arrays:
    acronym = np.array([is_acronym(term) for term in terms], bool)
    # Acronyms come last: where a source has both FEVER and fever, the word matches case-insensitively.
    order = np.lexsort((precedence, acronym))
    phrases = [(phrase, term_index) for term_index in order.tolist() if (phrase := compute_stems(terms[term_index]))]
    variants = ((variant, term_index) for phrase, term_index in phrases for variant in generate_variants(phrase))
    table = PhraseTable.from_phrases(itertools.chain(phrases, variants))
    senses = np.unique(
        np.array([(hash(phrase), term_concepts[term_index]) for phrase, term_index in phrases]).reshape(-1, 2), axis=0
    )
    keys, key_terms = _build_key_index(
        [(phrase, index) for phrase, index in phrases if 1 < len(phrase) <= _MAX_KEY_WORDS]
    )
    return {
        "keys": keys,
        "key_concepts": term_concepts[key_terms],
        "hashes": table.hashes,
        "values": table.values,
        "continues": table.continues,
        "acronym": acronym,
        "ambiguous": np.array((np.unique(senses[:, 0], return_counts=True)[1] > 1).sum()),
        "keying": np.array(_compute_hashing_fingerprint()),
    }


def _build_key_index(phrases: Sequence[tuple[Sequence[str], int]]) -> tuple[HashArray, IntArray]:
    """Return the distinct keys in ascending order, and for each the term that has the fewest synonyms replaced."""
    stems = np.array([hash_token(word) for phrase, _ in phrases for word in phrase], np.uint64)
    boundaries = accumulate(np.array([len(phrase) for phrase, _ in phrases], np.int64))
    is_boundary = np.zeros(len(stems) + 1, bool)
    is_boundary[boundaries] = True
    _, word_keys = classify_stems(stems, is_boundary)
    keys = np.diff(accumulate(word_keys)[boundaries])
    order = np.diff(accumulate((word_keys != stems).astype(np.int64))[boundaries]).argsort(kind="stable")
    keys, first_indices = np.unique(keys[order], return_index=True)
    return keys, np.array([index for _, index in phrases], np.int64)[order[first_indices]]
