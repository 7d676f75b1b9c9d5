"""Extract hashed passage features from a batch. The hashed strings are part of the model directory format."""

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.models.task import TaskSpec
from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, HashArray, IntArray, expand_ranges
from notesift.nlp.assertion import AssertionFlags
from notesift.nlp.pipeline import Batch
from notesift.nlp.tokens import hash_token
from notesift.terminology.code_system import ICD9CM, CodeSystem
from notesift.training.passages import FloatArray, Passages, SparseFeatures, look_up

MAX_PASSAGE_LENGTH = 60
"""In tokens. A longer sentence is split into equal parts."""
_CONCEPT_WEIGHT = 16
_CONCEPT_VALUE, _TYPE_VALUE = 2, 14
"""Relative to a character n-gram, of which a word has about 15."""
_MAX_ANCESTORS = 6
_LENGTH_SMOOTHING = 5
_ASSERTION_STATUSES = ("present", "historical", "uncertain", "absent")
_PRESENT, _HISTORICAL, _UNCERTAIN, _ABSENT = range(len(_ASSERTION_STATUSES))
_STATUS_BY_FLAG = {
    "negated": _ABSENT,
    "family": _ABSENT,
    "hypothetical": _UNCERTAIN,
    "uncertain": _UNCERTAIN,
    "historical": _HISTORICAL,
}
STATUS_HASHES = np.array([hash_token(f"stance {name}") for name in _ASSERTION_STATUSES], np.uint64)
_LOW_BITS = np.uint64(2**32 - 1)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_rule_feature(label: str, kind: str) -> int:
    return hash_token(f"rule {kind} {label}")


def map_to_training_code(code: str, labels: Collection[str]) -> str:
    """Map a code to its ancestor in `labels`: 780.60 is 780.6 in a file that predates its subdivision."""
    return next((code[:size] for size in range(len(code), 2, -1) if code[:size] in labels), code)


def find_untrained_codes(rule_prediction: Prediction, labels: Collection[str]) -> list[str]:
    """Return the codes that the rules predict and that are absent from `labels`."""
    predicted = (code for code, score in rule_prediction.scores.items() if score >= DEFAULT_THRESHOLD)
    return sorted(code for code in predicted if map_to_training_code(code, labels) not in labels)


def hash_pair(left: HashArray, right: HashArray | np.uint64) -> HashArray:
    return left * _HASH_MULTIPLIER + right


def get_assertion_statuses(flags: Sequence[AssertionFlags]) -> IntArray:
    return np.array([max(map(_STATUS_BY_FLAG.__getitem__, names)) if names else _PRESENT for names in flags], np.int64)


class BatchColumns:
    """Columns of a batch that several kinds of feature share."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.tokens = batch, batch.segmentation.tokens
        sentences = batch.segmentation.sentences
        lengths = sentences.end - sentences.start
        parts = -(-lengths // MAX_PASSAGE_LENGTH)
        steps = expand_ranges(np.zeros_like(parts), parts) * lengths.repeat(parts) // parts.repeat(parts)
        self.token_starts = sentences.start.repeat(parts) + steps
        """Each passage's first token."""
        self.sizes = np.diff(self.token_starts, append=len(self.tokens))
        self.passage = np.arange(len(self.token_starts), dtype=np.int32).repeat(self.sizes)
        """Each token's passage."""
        # Numbers are mostly dates, ids and measurements, which a model must neither learn nor keep.
        self.word = np.where(self.tokens.has_flags(lex.NUMBER), np.uint64(hash_token("0")), self.tokens.stem)

    def build_passages(
        self, text_features: SparseFeatures, rule_predictions: Sequence[Prediction], task: TaskSpec
    ) -> Passages:
        tokens, is_affirmed = self.tokens, np.zeros(len(self.token_starts), bool)
        if task.code_system:
            is_affirmed[self.passage[self.batch.mentions.spans.start[self.mention_status < _UNCERTAIN]]] = True
        spans = (
            tokens.note[self.token_starts],
            tokens.start[self.token_starts],
            tokens.end[self.token_starts + self.sizes - 1],
        )
        rule_features = SparseFeatures.from_arrays()
        return Passages(self.batch.texts, *spans, is_affirmed, text_features, rule_features, rule_predictions)

    @cached_property
    def concept(self) -> HashArray:
        """Each mention's concept hash."""
        mentions = self.batch.mentions
        return np.array([hash_token(f"concept {concept.id}") for concept in mentions.concepts], np.uint64)[
            mentions.concept
        ]

    @cached_property
    def mention_status(self) -> IntArray:
        return get_assertion_statuses(self.batch.mention_flags)

    @cached_property
    def token_status(self) -> IntArray:
        """Each token's assertion status: that of the next mention in its passage, or else of the last."""
        spans = self.batch.mentions.spans
        passage = np.concatenate((self.passage[spans.start], [-1]))
        token_status = np.concatenate((self.mention_status, [_PRESENT]))
        following = spans.end.searchsorted(np.arange(len(self.tokens)), "right")
        nearest = np.where(passage[following] == self.passage, following, following - 1)
        return np.asarray(np.where(passage[nearest] == self.passage, token_status[nearest], _PRESENT))

    @cached_property
    def in_mention(self) -> BoolArray:
        is_inside, spans = np.zeros(len(self.tokens), bool), self.batch.mentions.spans
        is_inside[expand_ranges(spans.start, spans.end)] = True
        return is_inside

    @cached_property
    def in_indication(self) -> BoolArray:
        """Whether each token is in the indication section."""
        sections = self.batch.segmentation.sections
        indication = np.array([header.id == "indication" for header in sections.headers], bool)
        return np.asarray(
            np.append(indication[sections.header], False)[sections.find_indices(np.arange(len(self.tokens)))]
        )


def find_distinct_entries(entries: SparseFeatures, group: IntArray | None = None) -> IntArray:
    """Return the index of each key's first entry in each passage, or in each `group`, ordered by key.

    A key's entries must be in row order.
    """
    # Packing the index into the low bits gives a stable sort at quicksort speed. Sorted keys also speed up lookup.
    packed = entries.key & ~_LOW_BITS | np.arange(len(entries.key), dtype=np.uint64)
    packed.sort()
    order = (packed & _LOW_BITS).view(np.int64)
    keys, rows, is_first = entries.key[order], entries.row[order], np.ones(len(packed), bool)
    groups = rows if group is None else group[rows]
    is_first[1:] = (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])
    return order[is_first]


def deduplicate_features(entries: SparseFeatures, group: IntArray | None = None) -> SparseFeatures:
    return entries.filter_entries(find_distinct_entries(entries, group))


def pool_by_note(entries: SparseFeatures, passages: Passages) -> SparseFeatures:
    """Convert rows of passages to rows of notes, with each key once."""
    return deduplicate_features(entries, passages.note).map_rows(passages.note)


def compute_length_scales(word_features: SparseFeatures, row_count: int) -> FloatArray:
    """Return each row's factor for length normalisation, which approximates the L2 norm at no cost."""
    return np.asarray((np.bincount(word_features.row, minlength=row_count) + _LENGTH_SMOOTHING) ** -0.5)


def extract_words(columns: BatchColumns) -> tuple[SparseFeatures, dict[int, str]]:
    """Return `Passages.word_features` and `Passages.words`."""
    entries, tokens = SparseFeatures.from_arrays(columns.passage, columns.word), columns.tokens
    indices = find_distinct_entries(entries)
    entries = entries.filter_entries(indices)
    indices = indices[np.flatnonzero(np.diff(entries.key, prepend=np.uint64(0)))]
    ends = np.where(tokens.has_flags(lex.WORD, indices), tokens.end[indices], 0)
    spans = np.stack([tokens.note[indices], tokens.start[indices], ends]).tolist()
    words = [tokens.texts[note][start:end] for note, start, end in zip(*spans, strict=True)]
    return entries, dict(zip(columns.word[indices].tolist(), words, strict=True))


@lru_cache(2**14)
def _hash_concept_lineage(concept_id: str, ancestors: tuple[str, ...]) -> list[int]:
    return [hash_token(f"concept {name}") for name in (concept_id, *ancestors[:_MAX_ANCESTORS])]


def extract_text_features(columns: BatchColumns, weighted_keys: HashArray | None = None) -> SparseFeatures:
    """Word bigrams, concept types, and concepts and their ancestors crossed with assertion status.

    Assertion dominates the run time, so it skips the mentions that have no feature in `weighted_keys`.
    """
    mentions, passage = columns.batch.mentions, columns.passage
    pairs = np.flatnonzero(passage[:-1] == passage[1:])
    types = np.array([hash_token(f"type {concept.type}") for concept in mentions.concepts], np.uint64)
    lineages = [_hash_concept_lineage(concept.id, concept.ancestors) for concept in mentions.concepts]
    lineage_keys = np.fromiter(chain.from_iterable(lineages), np.uint64)
    bounds = np.cumsum([0, *map(len, lineages)])
    if weighted_keys is not None:
        is_weighted = (look_up(weighted_keys, hash_pair(lineage_keys[:, None], STATUS_HASHES)) >= 0).any(axis=1)
        lineage_keys, bounds = lineage_keys[is_weighted], np.append(0, is_weighted.cumsum())[bounds]
    selected = np.flatnonzero(np.diff(bounds)[mentions.concept])
    spans, starts, ends = mentions.spans[selected], *(bounds[mentions.concept[selected] + step] for step in (0, 1))
    statuses = get_assertion_statuses(columns.batch.compute_flags(spans)).repeat(ends - starts)
    concepts = hash_pair(lineage_keys[expand_ranges(starts, ends)], STATUS_HASHES[statuses])
    return deduplicate_features(
        SparseFeatures.join_parts(
            SparseFeatures.from_arrays(passage[pairs], hash_pair(columns.word[pairs], columns.word[pairs + 1])),
            SparseFeatures.from_arrays(passage[mentions.spans.start], types[mentions.concept], _TYPE_VALUE),
            SparseFeatures.from_arrays(passage[spans.start].repeat(ends - starts), concepts, _CONCEPT_VALUE),
        )
    )


def extract_document_features(columns: BatchColumns, plain: bool = False) -> SparseFeatures:
    """Binary unigrams, bigrams and concepts, crossed with assertion status, with and without their section.

    With `plain`, they are also included uncrossed.
    """
    words = np.flatnonzero(columns.tokens.has_flags(lex.WORD))
    pairs = words[:-1][(np.diff(words) == 1) & (columns.passage[words[:-1]] == columns.passage[words[1:]])]
    token_indices = np.concatenate([words, pairs, columns.batch.mentions.spans.start])
    keys = np.concatenate(
        [columns.word[words], hash_pair(columns.word[pairs], columns.word[pairs + 1]), columns.concept]
    )
    plain_entries = [SparseFeatures.from_arrays(columns.passage[token_indices], keys)] * plain
    keys = hash_pair(keys, STATUS_HASHES[columns.token_status[token_indices]])
    section = np.where(
        columns.in_indication[token_indices],
        np.uint64(hash_token("section asked")),
        np.uint64(hash_token("section found")),
    )
    entries = SparseFeatures.join_parts(
        SparseFeatures.from_arrays(columns.passage[token_indices], keys),
        SparseFeatures.from_arrays(columns.passage[token_indices], hash_pair(keys, section)),
        *plain_entries,
    )
    return deduplicate_features(entries, columns.tokens.note[columns.token_starts])


def predict_concept_codes(columns: BatchColumns, code_system: CodeSystem) -> list[Prediction]:
    """Return the codes of each note's concepts. Only an affirmed mention has a positive score."""
    mentions, predictions = columns.batch.mentions, [Prediction() for _ in columns.batch.texts]
    system = code_system.name.replace("-", "")
    codes = [
        concept.codes.get(system) or ((concept.icd9,) if concept.icd9 and code_system is ICD9CM else ())
        for concept in mentions.concepts
    ]
    scores = np.where(columns.mention_status < _UNCERTAIN, 1, DEFAULT_THRESHOLD / 2).tolist()
    offsets = columns.batch.segmentation.get_offsets(mentions.spans)
    for concept, score, note, start, end in zip(mentions.concept.tolist(), scores, *offsets, strict=True):
        for code in codes[concept]:
            if score > predictions[note].scores.get(code, 0):
                predictions[note].scores[code] = score
                predictions[note].evidence[code] = [Evidence(start, end, f"concept:{mentions.concepts[concept].id}")]
    return predictions


def extract_bag_features(columns: BatchColumns) -> SparseFeatures:
    """A passage's distinct words and concepts. Negated mentions have separate keys."""
    words = np.flatnonzero(columns.tokens.has_flags(lex.WORD))
    token_indices = np.concatenate([words, columns.batch.mentions.spans.start])
    is_negated = columns.in_mention[token_indices] & (columns.token_status[token_indices] == _ABSENT)
    keys = hash_pair(np.concatenate([columns.word[words], columns.concept]), STATUS_HASHES[is_negated * _ABSENT])
    return deduplicate_features(SparseFeatures.from_arrays(columns.passage[token_indices], keys))


def extract_overlap_features(columns: BatchColumns, concept_weight: bool, drop_negated: bool) -> SparseFeatures:
    """A sentence's distinct words, excluding section headings."""
    is_included, headings = columns.tokens.has_flags(lex.WORD), columns.batch.segmentation.sections.heading
    is_included[expand_ranges(headings.start, headings.end)] = False
    if drop_negated:
        is_included &= columns.token_status < _UNCERTAIN
    weights = np.where(columns.in_mention[is_included] & concept_weight, _CONCEPT_WEIGHT, 1)
    return deduplicate_features(
        SparseFeatures.from_arrays(columns.passage[is_included], columns.word[is_included], weights)
    )
