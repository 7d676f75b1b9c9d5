"""Find the passages that contain the words of a code's official title."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import HashArray, expand_ranges
from notesift.nlp.tokens import hash_token
from notesift.terminology import icd10
from notesift.terminology.code_system import ICD10CM, CodeSystem
from notesift.training.features import deduplicate_features, hash_pair
from notesift.training.passages import Passages, SparseFeatures, look_up

TITLE_DTYPE = np.dtype([("key", "u8"), ("title", "i4"), ("label", "i4"), ("weight", "f8")])
"""One word of a title. The weights of a title's words sum to 1."""
_PREFIX_LENGTH = 7
_MIN_COVERAGE, _FULL_COVERAGE = 0.45, 0.999
_OPTIONAL_TEXT = re.compile(r"\(.*?\)|\[.*?\]|\b(?:without|not elsewhere|not specified)\b.*")
_STOPWORD = re.compile(
    "a|an|and|as|at|by|condition|disease|disorder|due|for|in|nos|of|on|or|organism|other|part|site|specified|the|to|"
    "type|uncomplicated|unspecified|with"
)


@lru_cache(2**15)
def _hash_prefix(word: str) -> int:
    """A prefix matches derived forms, such as cytomegalovirus and cytomegaloviral."""
    return hash_token(lex.stem_word(lex.normalize_token(word))[:_PREFIX_LENGTH])


def _extract_prefixes(passages: Passages) -> SparseFeatures:
    keys = np.fromiter(passages.words, np.uint64)
    order, prefixes = keys.argsort(), np.fromiter(map(_hash_prefix, passages.words.values()), np.uint64)
    entries = passages.word_features
    entries = entries._replace(key=prefixes[order][look_up(keys[order], entries.key)])
    return deduplicate_features(entries.filter_entries(entries.row.argsort(kind="stable")))


def hash_prefix_features(prefixes: HashArray) -> HashArray:
    """Return the feature keys of `prefixes`, which are distinct from those of equal whole words."""
    return hash_pair(prefixes, np.uint64(hash_token("prefix")))


def extract_prefix_features(passages: Passages) -> SparseFeatures:
    """Return each note's distinct word prefixes, at their first passage."""
    entries = deduplicate_features(_extract_prefixes(passages), passages.note)
    return entries._replace(key=hash_prefix_features(entries.key))


def build_title_index(codes: Iterable[str], code_system: CodeSystem, passages: Passages) -> NDArray[np.void]:
    """Index the titles and inclusion terms of `codes`, sorted by key. Words are weighted by idf in `passages`."""
    keys, counts = np.unique(_extract_prefixes(passages).key, return_counts=True)
    frequencies = dict(zip(keys.tolist(), counts.tolist(), strict=True))
    rows: list[tuple[int, int, int, float]] = []
    for label, code in enumerate(codes):
        entry = icd10.find_entry(code) if code_system is ICD10CM else None
        for title in (code_system.get_title(code) or "", *(entry.inclusion_terms if entry else ())):
            words = lex.split_words(_OPTIONAL_TEXT.sub(" ", title))
            prefixes = {
                _hash_prefix(word) for word in words if word.isalpha() and not _STOPWORD.fullmatch(lex.stem_word(word))
            }
            idf = {key: np.log((len(passages) + 2) / (frequencies.get(key, 0) + 1)) for key in sorted(prefixes)}
            rows += [(key, len(rows), label, weight / sum(idf.values())) for key, weight in idf.items()]
    return np.sort(np.array(rows, TITLE_DTYPE), order=["key", "title"])


def match_titles(passages: Passages, index: NDArray[np.void], codes: list[str]) -> list[Prediction]:
    """Score a code as positive where one passage has every word of a title, and as weak where it has part."""
    entries, predictions = _extract_prefixes(passages), [Prediction() for _ in passages.texts]
    keys = np.ascontiguousarray(index["key"])
    starts, ends = keys.searchsorted(entries.key), keys.searchsorted(entries.key, "right")
    words, rows = index[expand_ranges(starts, ends)], entries.row.repeat(ends - starts).astype(np.int64)
    _, first, inverse = np.unique(rows << 32 | words["title"], return_index=True, return_inverse=True)
    coverage = np.bincount(inverse, words["weight"], len(first))
    first, coverage = first[coverage >= _MIN_COVERAGE], coverage[coverage >= _MIN_COVERAGE]
    scores = np.where(coverage >= _FULL_COVERAGE, 1, DEFAULT_THRESHOLD / 2)
    for row, label, score in zip(rows[first].tolist(), words["label"][first].tolist(), scores.tolist(), strict=True):
        prediction, code = predictions[passages.note[row]], codes[label]
        if score > prediction.scores.get(code, 0):
            prediction.scores[code] = score
            prediction.evidence[code] = [Evidence(int(passages.start[row]), int(passages.end[row]), "title")]
    return predictions
