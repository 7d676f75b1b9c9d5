"""Read and write the entities of a batch of Docs as token arrays, which is several times faster than through Spans."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from spacy.attrs import ENT_ID, ENT_IOB, ENT_KB_ID, ENT_TYPE, IDX, LENGTH
from spacy.tokens import Doc

from notesift.nlp.arrays import HashArray, IntArray, expand_ranges, iter_rows
from notesift.nlp.stages import Concept

_INSIDE, _BEGIN = 1, 3  # values of ENT_IOB
_ENTITY_ATTRIBUTES = [ENT_IOB, ENT_TYPE, ENT_KB_ID, ENT_ID]
_OFFSET_BITS = 32


def _read_attributes(docs: Sequence[Doc], attributes: list[int]) -> tuple[HashArray, IntArray, IntArray]:
    """Return the attributes, of shape (token_count, attribute_count), each token's Doc index, and the Docs' bounds."""
    token_counts = list(map(len, docs))
    values = np.concatenate([doc.to_array([*attributes]) for doc in docs], dtype=np.uint64)
    return values, np.arange(len(docs)).repeat(token_counts), np.cumsum([0, *token_counts])


def read_entity_offsets(docs: Sequence[Doc]) -> tuple[list[int], list[int], list[int]]:
    """Return the Doc index, `start_char` and `end_char` of each span of each `doc.ents`."""
    values, doc_indices, bounds = _read_attributes(docs, [ENT_IOB, ENT_TYPE, IDX, LENGTH])
    iob, label, offset, length = values.T
    is_boundary = np.append(iob != _INSIDE, True)
    is_boundary[bounds] = True
    boundaries = is_boundary.nonzero()[0]
    first = ((iob == _BEGIN) & (label != 0)).nonzero()[0]
    last = boundaries[boundaries.searchsorted(first, "right")] - 1
    return doc_indices[first].tolist(), offset[first].tolist(), (offset[last] + length[last]).tolist()


def add_entities(
    docs: Sequence[Doc], offsets: IntArray, concept_indices: IntArray, concepts: list[Concept]
) -> IntArray:
    """Add mentions to `doc.ents`, expanded to whole tokens, and return the indices of those that were added.

    A mention that overlaps an existing entity or an earlier mention is skipped.

    Args:
        docs: The batch.
        offsets: Shape (3, mention_count), in text order: the Doc index, start character and end character.
        concept_indices: Each mention's index in `concepts`.
        concepts: Their type, CUI and id become `label_`, `kb_id_` and `id_`.
    """
    values, doc_indices, bounds = _read_attributes(docs, [*_ENTITY_ATTRIBUTES, IDX])
    positions = (doc_indices << _OFFSET_BITS) + values[:, -1].astype(np.int64)
    starts = positions.searchsorted((offsets[0] << _OFFSET_BITS) + offsets[1], "right") - 1
    ends = positions.searchsorted((offsets[0] << _OFFSET_BITS) + offsets[2])
    entity_tokens = (values[:, 1] != 0).nonzero()[0]
    is_added = entity_tokens.searchsorted(starts) == entity_tokens.searchsorted(ends)
    if (starts[1:] < ends[:-1]).any():  # another tokenizer's token may hold two mentions
        previous_end, candidates = 0, is_added.nonzero()[0]
        for index, start, end in iter_rows(candidates, starts[candidates], ends[candidates]):
            if start < previous_end:
                is_added[index] = False
            else:
                previous_end = end
    added = is_added.nonzero()[0]
    starts, ends = starts[added], ends[added]
    strings = [string for concept in concepts for string in (concept.type, concept.cui or "", concept.id)]
    for vocab in {id(doc.vocab): doc.vocab for doc in docs}.values():
        hashes = np.array(list(map(vocab.strings.add, strings)), np.uint64).reshape(-1, 3)
    token_indices = expand_ranges(starts, ends)
    values[token_indices, 1:4] = hashes[concept_indices[added].repeat(ends - starts)]
    values[token_indices, 0] = _INSIDE
    values[starts, 0] = _BEGIN
    for doc, (start, end) in zip(docs, pairwise(bounds.tolist()), strict=True):
        doc.from_array(_ENTITY_ATTRIBUTES, values[start:end, :-1])  # type: ignore[arg-type]
    return np.asarray(added)
