"""Concepts, and their mentions in a batch."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from notesift.nlp.arrays import IntArray
from notesift.nlp.phrases import Spans, select_longest
from notesift.nlp.stages import Concept as Concept

DATA_DIRECTORY = Path(__file__).with_name("data")
NO_CONCEPT = -1
"""The concept index of a span that is not a mention, and that suppresses the shorter terms inside it."""
UNCODED_FINDING, UNCODED_PROCEDURE, UNCODED_TEST = -2, -3, -4
"""The provisional concept indices of clinical phrases that the vocabulary lacks."""

Links = NDArray[np.int64]
"""Shape (3, span_count). The rows are the token start, the exclusive token end and the concept index."""
NO_LINKS: Links = np.empty((3, 0), np.int64)


@dataclass(frozen=True, slots=True)
class Mentions:
    spans: Spans
    """In order, and never overlapping."""
    concept: IntArray
    """Each span's index in `concepts`."""
    concepts: list[Concept]

    def list_concepts(self) -> list[Concept]:
        """Return the concept of each span."""
        return [self.concepts[index] for index in self.concept.tolist()]


def to_links(rows: list[tuple[int, int, int]]) -> Links:
    return np.array(rows, np.int64).T if rows else NO_LINKS


def get_link_spans(links: Links) -> Spans:
    return Spans(links[0], links[1])


def resolve_overlaps(*candidates: Links) -> Links:
    """Keep the longest of overlapping links. For identical spans, the earlier argument takes precedence."""
    links = np.concatenate(candidates, axis=1)
    # A stable sort merges sorted runs in linear time.
    links = links.take(((links[0] << 32) - links[1]).argsort(kind="stable"), axis=1)
    return np.asarray(links.take(select_longest(get_link_spans(links)), axis=1))


def merge_priority_links(priority_links: Links, links: Links) -> Links:
    """Return `priority_links` and the `links` that overlap none of them. Each input is sorted and disjoint."""
    is_disjoint = priority_links[1].searchsorted(links[0], "right") == priority_links[0].searchsorted(links[1])
    links = np.concatenate((priority_links, links.compress(is_disjoint, axis=1)), axis=1)
    return np.asarray(links.take(links[0].argsort(kind="stable"), axis=1))


def remove_unlinked(links: Links) -> Links:
    """Return the `links` whose concept index is not NO_CONCEPT."""
    return links.compress(links[2] != NO_CONCEPT, axis=1)


@functools.cache
def load_common_words(kind: str = "short") -> frozenset[str]:
    """Return the list `kind` of common_words.toml, together with its stopwords."""
    lists = tomllib.loads((DATA_DIRECTORY / "common_words.toml").read_text(encoding="utf-8"))
    return frozenset(f"{lists['stopwords']} {lists[kind]}".split())
