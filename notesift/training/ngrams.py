"""Hashed character n-grams of words. The hash is part of the model directory format."""

from collections.abc import Iterable

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.training.passages import SparseFeatures

_MIN_SIZE, _MAX_SIZE = 3, 5
_MAX_WORD_LENGTH = 40
_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def hash_character_ngrams(words: Iterable[str]) -> SparseFeatures:
    """Return a row for each word, with the n-grams of its space-padded stem. An empty word has none.

    Example: "Legs" gives " le", "leg", "eg ", " leg", "leg " and " leg ".
    """
    padded = [f" {lex.stem_word(lex.normalize_token(word))[:_MAX_WORD_LENGTH]} " for word in words]
    code_points = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.arange(len(padded)).repeat(np.fromiter(map(len, padded), np.int64))
    hashes, parts = np.zeros_like(code_points), []
    for size in range(1, _MAX_SIZE + 1):
        last = code_points[size - 1 :]
        hashes = (hashes[: len(last)] + last) * _HASH_MULTIPLIER
        if size >= _MIN_SIZE:
            starts = np.flatnonzero(rows[: len(last)] == rows[size - 1 :])
            parts.append(SparseFeatures.from_arrays(rows[starts], hashes[starts]))
    return SparseFeatures.join_parts(*parts)
