"""Link the conjuncts that share words with a mention ("chest or abdominal pain"), and slash shorthand ("f/c/n/v")."""

import functools
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from notesift.nlp.arrays import HashArray, IntArray
from notesift.nlp.concepts import roles as r
from notesift.nlp.concepts.composition import KeyLookup
from notesift.nlp.concepts.concept import DATA_DIRECTORY, NO_CONCEPT, NO_LINKS, Links, remove_unlinked, to_links
from notesift.nlp.concepts.roles import Words
from notesift.nlp.phrases import Spans
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

_MAX_CONJUNCTS = 3
_SEPARATOR = r.CONJUNCTION | r.COMMA
_CONJUNCT = r.UNKNOWN | r.SITE | r.POSITION | r.ADJECTIVE
_SLASH = hash_token("/")


def link_conjuncts(words: Words, links: Links, look_up_keys: KeyLookup) -> Links:
    """Return a link for each word that replaces the first or last words of one of `links`, which must not overlap."""
    start, end = words.get_ranges(remove_unlinked(links))
    start, end = start[end - start > 1], end[end - start > 1]
    leading = np.flatnonzero(words.has_role(_SEPARATOR | r.ADJECTIVE, start - 1))
    trailing = np.flatnonzero(words.has_role(_SEPARATOR, end))
    return np.concatenate(
        (
            _follow_conjuncts(words, start[leading], end[leading], -1, look_up_keys),
            _follow_conjuncts(words, start[trailing], end[trailing], 1, look_up_keys),
        ),
        axis=1,
    )


def _follow_conjuncts(words: Words, start: IntArray, end: IntArray, step: int, look_up_keys: KeyLookup) -> Links:
    """Extend each range [start, end) in the direction `step`, for as long as the conjuncts link."""
    results = [NO_LINKS]
    index = start - 1 if step < 0 else end
    has_conjunction = np.zeros(len(start), bool)
    for _ in range(_MAX_CONJUNCTS):
        if not len(index):
            break
        has_conjunction |= words.has_role(r.CONJUNCTION, index) | (
            words.has_role(r.COMMA, index) & words.has_role(r.CONJUNCTION, index + step)
        )
        has_separator = words.has_role(_SEPARATOR, index)
        index = index + step * has_separator
        index += step * (has_separator & words.has_role(_SEPARATOR, index))
        if step < 0:
            # Adjectives need no conjunction: "high, narrow palate". In "CT of the chest and abdominal pain", the
            # conjunct belongs to the preposition.
            follows_article = words.token_start[index] > words.token_end[index - 1]
            is_bound = words.has_role(r.PREPOSITION | r.COPULA, index - 1) & follows_article
            are_adjectives = words.has_role(r.ADJECTIVE, index) & words.is_adjective[start]
            is_conjunct = are_adjectives | (has_separator & has_conjunction & ~is_bound)
        else:
            index += words.has_role(r.POSITION, index) & words.has_role(r.SITE, index + 1)
            is_in_list = words.has_role(r.SITE, index) & words.has_role(_SEPARATOR, index + 1)
            is_conjunct = has_separator & (has_conjunction | is_in_list)
            is_conjunct &= ~words.has_role(_CONJUNCT | r.TERM | r.NOUN | r.COPULA, index + 1)
        is_conjunct &= words.has_role(_CONJUNCT, index)
        start, end, index = np.array((start, end, index))[:, is_conjunct]
        concepts = np.full(len(index), NO_CONCEPT)
        for replaced_count in (2, 1):
            shared = (start + replaced_count, end) if step < 0 else (start, end - replaced_count)
            candidates = look_up_keys(words.sum_keys(*shared) + words.key[index])
            concepts = np.where((candidates != NO_CONCEPT) & (end - start > replaced_count), candidates, concepts)
        is_linked = concepts != NO_CONCEPT
        results.append(words.build_links(index, index + 1, concepts)[:, is_linked])
        start, end, index = np.array((start, end, index + step))[:, is_linked]
        has_conjunction = has_conjunction[is_conjunct][is_linked]
    return np.concatenate(results, axis=1)


class ShorthandLinker:
    """Links the runs of items that data/shorthand.toml lists."""

    def __init__(self, look_up_terms: Callable[[Sequence[str]], list[int | None]]) -> None:
        self._look_up_terms = look_up_terms
        self._link_items = functools.lru_cache(10_000)(self._resolve_items)

    def __call__(self, segmentation: Segmentation) -> Links:
        tokens = segmentation.tokens
        slashes = np.flatnonzero(tokens.lower[1:-1] == _SLASH) + 1
        item_hashes = _load_item_hashes()
        slashes = slashes[(tokens.lower[slashes - 1, None] == item_hashes).any(axis=1)]
        slashes = slashes[(tokens.lower[slashes + 1, None] == item_hashes).any(axis=1)]
        slashes = slashes[segmentation.sentence[slashes - 1] == segmentation.sentence[slashes + 1]]
        if not len(slashes):
            return NO_LINKS
        is_gap = np.diff(slashes) != 2
        runs = Spans(slashes[np.append(True, is_gap)] - 1, slashes[np.append(is_gap, True)] + 2)
        return to_links(
            [
                (token_index, token_index + 1, concept_index)
                for context in segmentation.build_contexts(runs)
                for token_index, concept_index in zip(
                    range(context.token_start, context.token_end, 2), self._link_items(context.text), strict=False
                )
                if concept_index is not None
            ]
        )

    def _resolve_items(self, text: str) -> list[int | None]:
        table, text = _load_shorthand(), "".join(text.lower().split())
        items = text.split("/")
        if len(items) == 2:
            return self._look_up_terms(table["pairs"].get(text, []))
        for group in table["groups"]:
            if group.keys() >= set(items):
                # A repeated letter has successive meanings: "c/c/e" is clubbing, cyanosis and edema.
                meanings = [group[item] if isinstance(group[item], list) else [group[item]] for item in items]
                return self._look_up_terms(
                    [terms[items[:index].count(items[index]) % len(terms)] for index, terms in enumerate(meanings)]
                )
        return []


@functools.cache
def _load_shorthand() -> dict[str, Any]:
    return tomllib.loads((DATA_DIRECTORY / "shorthand.toml").read_text(encoding="utf-8"))


@functools.cache
def _load_item_hashes() -> HashArray:
    return np.array([hash_token(item) for item in set().union(*_load_shorthand()["groups"])], np.uint64)
