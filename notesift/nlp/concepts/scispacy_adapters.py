"""scispaCy's fuzzy linker as a spelling corrector for the exact search, and its abbreviation detector.

The linker proposes the vocabulary's words that share the most character trigrams. Similarity alone would turn
"hypokalemia" into "hyperkalemia", so a candidate is accepted only at edit distance 1.
"""

import copy
import dataclasses
import functools
import re
import threading
import warnings
from typing import Any

import numpy as np
import spacy

from notesift.errors import import_extra
from notesift.nlp import lexicon as lex
from notesift.nlp.concepts.abbreviations import AbbreviationDefinition, find_opening_brackets
from notesift.nlp.concepts.concept import load_common_words
from notesift.nlp.concepts.vocabulary import Vocabulary
from notesift.nlp.phrases import Spans
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

_MIN_WORD_LENGTH, _MAX_WORD_LENGTH = 7, 30
_MIN_CONSONANT_EDIT_LENGTH = 11
_CANDIDATE_COUNT = 20
_VOWELS = frozenset("aeiouy")
_SURGICAL_SUFFIX = re.compile(r"tom(y|ies)$")
"""Never corrected: gastrotomy and gastrostomy differ by one letter."""


class SpellingCorrector:
    def __init__(self, vocabulary: Vocabulary) -> None:
        words = set(re.findall(r"[a-z]+", lex.normalize_characters("\n".join(vocabulary.terms))))
        self._known_stems = np.array(
            [hash_token(lex.stem_word(word)) for word in words | load_common_words("lookalike")], np.uint64
        )
        self._generate_candidates = _build_candidate_generator(
            sorted(word for word in words if len(word) > _MIN_WORD_LENGTH)
        )
        self._get_correction = functools.lru_cache(100_000)(self._correct_word)

    def __call__(self, segmentation: Segmentation) -> Segmentation:
        """Return a copy of `segmentation` with the stems of the corrected words."""
        tokens = segmentation.tokens
        token_indices = np.flatnonzero(tokens.has_flags(lex.WORD) & (tokens.end - tokens.start >= _MIN_WORD_LENGTH))
        token_indices = token_indices[~np.isin(tokens.stem[token_indices], self._known_stems)]
        _, first_indices, inverse = np.unique(tokens.lower[token_indices], return_index=True, return_inverse=True)
        words = zip(
            *segmentation.get_offsets(Spans(token_indices[first_indices], token_indices[first_indices] + 1)),
            strict=True,
        )
        corrected_words = [
            self._get_correction(lex.normalize_characters(tokens.texts[note][start:end])) for note, start, end in words
        ]
        stem = tokens.stem.copy()
        stem[token_indices] = np.array([hash_token(lex.stem_word(word)) for word in corrected_words], np.uint64)[
            inverse
        ]
        segmentation = copy.copy(segmentation)
        segmentation.tokens = dataclasses.replace(tokens, stem=stem)
        return segmentation

    def _correct_word(self, word: str) -> str:
        if (
            not self._generate_candidates
            or not word.isalpha()
            or len(word) > _MAX_WORD_LENGTH
            or _SURGICAL_SUFFIX.search(word)
        ):
            return word
        candidates = [candidate.concept_id for candidate in self._generate_candidates([word], _CANDIDATE_COUNT)[0]]
        corrections = {
            lex.stem_word(correct)
            for correct in candidates
            for form in (word, lex.stem_word(word))
            if is_single_edit(form, correct)
        }
        return corrections.pop() if len(corrections) == 1 else word


def is_single_edit(written: str, correct: str) -> bool:
    """Whether the words differ by one deletion, insertion, transposition or substitution, away from either end."""
    if written[:2] != correct[:2] or written[-1] != correct[-1]:
        return False
    prefix_length = next((index for index, (a, b) in enumerate(zip(written, correct, strict=False)) if a != b), None)
    if prefix_length is None:
        return False
    written_suffix, correct_suffix = written[prefix_length:], correct[prefix_length:]
    if written_suffix[1:] == correct_suffix[1:]:
        return {written_suffix[0], correct_suffix[0]} <= _VOWELS or len(correct) >= _MIN_CONSONANT_EDIT_LENGTH
    return (
        written_suffix == correct_suffix[1:]
        or written_suffix[1:] == correct_suffix
        or written_suffix == correct_suffix[1::-1] + correct_suffix[2:]
    )


def _build_candidate_generator(words: list[str]) -> Any:
    generation = import_extra("scispacy.candidate_generation", "scispacy")
    linking = import_extra("scispacy.linking_utils", "scispacy")
    nmslib = import_extra("nmslib", "scispacy")
    if not words:
        # With an empty argument, CandidateGenerator downloads its own.
        return None
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    # An exact search: scispaCy's approximate index takes minutes to build, and differs from one build to the next.
    index = nmslib.init(method="seq_search", space="cosinesimil_sparse", data_type=nmslib.DataType.SPARSE_VECTOR)
    index.addDataPointBatch(vectorizer.fit_transform(words))
    index.createIndex()
    knowledge_base = linking.KnowledgeBase(linking.Entity(word, word, []) for word in words)
    return generation.CandidateGenerator(index, vectorizer, words, knowledge_base)


class ScispacyDefinitions:
    def __init__(self) -> None:
        import_extra("scispacy.abbreviation", "scispacy")
        self._nlp = spacy.blank("en")
        self._nlp.add_pipe("abbreviation_detector")
        # It warns of its own empty matcher whenever a text defines nothing.
        warnings.filterwarnings("ignore", r"\[W036\]", module="scispacy")
        self._lock = threading.Lock()

    def __call__(self, segmentation: Segmentation) -> list[AbbreviationDefinition]:
        # The detector tries every pair of brackets in its text, so it is given only the sentences that have one.
        passages = {
            (context.note, context.passage_start, context.passage_end)
            for context in find_opening_brackets(segmentation)
        }
        definitions = set()
        with self._lock, self._nlp.memory_zone():
            for note, start, end in passages:
                for short in self._nlp(re.sub(r"\s", " ", segmentation.tokens.texts[note][start:end]))._.abbreviations:
                    long = short._.long_form
                    if len(long) and min(abs(short.start - long.end), abs(long.start - short.end)) == 1:
                        offsets = (start + offset for offset in (short.start_char, long.start_char, long.end_char))
                        definitions.add(AbbreviationDefinition(note, short.text, *offsets))
        return sorted(definitions)
