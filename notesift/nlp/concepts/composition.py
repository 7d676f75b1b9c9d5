"""Compose a head (a finding or an operation) with its anatomical site.

The site follows the head ("pain in both knees", "long, thin fingers"), precedes it ("the spleen is enlarged"), or is
the heading ("EARS: low set"). Each pair is looked up by its key, with the most specific form of the site first.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, HashArray, IntArray, find_next_position
from notesift.nlp.concepts import roles as r
from notesift.nlp.concepts.concept import NO_CONCEPT, NO_LINKS, UNCODED_FINDING, Links, remove_unlinked
from notesift.nlp.concepts.roles import Words
from notesift.nlp.phrases import Spans
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

KeyLookup = Callable[[HashArray], IntArray]
"""Returns the concept index of each key, or NO_CONCEPT."""

_ADJECTIVE_SUFFIX = re.compile(r"(?i)\w{3}(\w(al|ic|ar)|ary|ous)|.renal|.nasal")
_SIZES = np.array([hash_token(word) for word in ("small", "large", "short", "long")], np.uint64)
_OF = hash_token("of")
_DESCRIPTOR = r.ADJECTIVE | r.NOUN
_SEPARATOR = r.CONJUNCTION | r.COMMA
_CONTENT_WORD = r.UNKNOWN | r.TERM | r.NOUN
_BLOCKER = r.UNKNOWN | r.FUNCTION_WORD | r.TERM
_MAX_HEADING_SCOPE = 60


class _Heads(NamedTuple):
    start: IntArray
    end: IntArray
    concept: IntArray
    """The head's own concept index, or NO_CONCEPT."""


class _Sites(NamedTuple):
    """The maximal runs of `SITE` and `POSITION` words. The last is a sentinel that pairs with no head."""

    start: IntArray
    end: IntArray
    keys: HashArray
    """Shape (4, site_count): the whole run, the run without one and two leading positions, and its sites alone."""
    key_starts: IntArray
    """Shape (4, site_count): the first word of each of `keys`."""
    has_site: BoolArray


def remove_misattached_sizes(segmentation: Segmentation, links: Links) -> Links:
    """Remove a match such as "small kidney" if its last word starts another, as in "small kidney stone".

    `links` must be sorted by start.
    """
    is_compound = links[1] - links[0] > 1
    has_size = is_compound & (_SIZES[:, None] == segmentation.tokens.stem.take(links[0])).any(axis=0)
    is_kept = ~has_size
    last_words = links[1, has_size] - 1
    is_kept[has_size] = find_next_position(links[0, is_compound], last_words, -1) != last_words
    return links.compress(is_kept, axis=1)


def compose_with_sites(segmentation: Segmentation, words: Words, links: Links, look_up_keys: KeyLookup) -> Links:
    """Return the links of the heads that have a site. They may overlap one another and `links`."""
    is_site_member = words.role & (r.SITE | r.POSITION) != 0
    if not is_site_member.any():
        return NO_LINKS
    heads, sites = _find_heads(words, links), _find_sites(segmentation, words, is_site_member)
    heading_keys = _find_heading_keys(segmentation, words, sites, heads.start)
    following = sites.start[:-1].searchsorted(heads.end)
    # Most heads have no site in reach.
    candidates = np.flatnonzero(
        (heading_keys != 0)
        | (words.count_roles(heads.end, sites.start[following]) & _BLOCKER == 0)
        | (words.count_roles(sites.end[following - 1], heads.start) & _BLOCKER == 0)
    )
    if not len(candidates):
        return NO_LINKS
    heads = _Heads(*(array[candidates] for array in heads))
    heading_keys, following = heading_keys[candidates], following[candidates]
    head_keys, role = words.sum_keys(heads.start, heads.end), words.role[heads.start]
    # A position before the head qualifies the site after it: "2-3 syndactyly of the toes".
    qualifier_keys = np.where(sites.end[following - 1] == heads.start, sites.keys[0, following - 1], heading_keys)
    concepts, is_attached = np.full(len(role), NO_CONCEPT), np.zeros(len(role), bool)
    results, fallbacks = [], []
    for site, context_keys, (is_paired, is_adjacent) in (
        (following, qualifier_keys, _pair_with_following(segmentation, words, heads, sites, following)),
        (following - 1, heading_keys, _pair_with_preceding(words, heads, sites, following - 1)),
    ):
        head = np.flatnonzero(is_paired & (concepts == NO_CONCEPT))
        site, is_adjacent = site[head], is_adjacent[head]
        concepts[head], variant = _look_up_variants(
            head_keys[head], sites.keys[:, site], context_keys[head], look_up_keys
        )
        is_found = concepts[head] != NO_CONCEPT
        start = np.minimum(heads.start[head], sites.key_starts[np.where(is_found, variant, -1), site])
        end = np.maximum(heads.end[head], sites.end[site])
        results.append(words.build_links(start, end, concepts[head])[:, is_found & is_adjacent])
        is_adjacent &= sites.has_site[site]
        is_attached[head[is_adjacent]] = True
        own_concept = heads.concept[head]
        is_uncoded = (role[head] & r.ABNORMAL != 0) & (own_concept == NO_CONCEPT)
        is_operation = (role[head] & r.OPERATION != 0) & (own_concept != NO_CONCEPT)
        fallback = words.build_links(start, end, np.where(is_uncoded, UNCODED_FINDING, own_concept))
        fallbacks.append((head, fallback, is_adjacent & (is_uncoded | is_operation)))
    head = np.flatnonzero(
        (heading_keys != 0)
        & (concepts == NO_CONCEPT)
        & ~is_attached
        & (role & _DESCRIPTOR != 0)
        & _ends_phrase(words, heads)
    )
    concepts[head] = look_up_keys(head_keys[head] + heading_keys[head])
    results += [fallback[:, is_used & (concepts[head] == NO_CONCEPT)] for head, fallback, is_used in fallbacks]
    # The head alone is the mention if its site is distant, or is a part of another mention.
    results.append(words.build_links(heads.start, heads.end, concepts)[:, concepts != NO_CONCEPT])
    return np.concatenate(results, axis=1)


def _look_up_variants(
    head_keys: HashArray, site_keys: HashArray, context_keys: HashArray, look_up_keys: KeyLookup
) -> tuple[IntArray, IntArray]:
    """Return the most specific concept of each pair, and the row of `site_keys` that gave it.

    Each row is tried with the context first, because a site may be a part of its heading: "NOSE: broad tip".
    """
    keys = np.stack((site_keys + context_keys, site_keys), axis=1).reshape(2 * len(site_keys), len(head_keys))
    concepts = np.where(keys != 0, look_up_keys((keys + head_keys).ravel()).reshape(keys.shape), NO_CONCEPT)
    best = (concepts != NO_CONCEPT).argmax(axis=0)
    return concepts[best, np.arange(len(best))], best // 2


def _find_heads(words: Words, links: Links) -> _Heads:
    links = remove_unlinked(links)
    link_start, link_end = words.get_ranges(links)
    is_head = words.role & _DESCRIPTOR != 0
    is_head[link_start] = True
    start = np.flatnonzero(is_head)
    end, concept = start + 1, np.full(len(start), NO_CONCEPT)
    link_heads = start.searchsorted(link_start)
    end[link_heads], concept[link_heads] = link_end, links[2]
    return _Heads(start, end, concept)


def _find_sites(segmentation: Segmentation, words: Words, is_member: BoolArray) -> _Sites:
    """`is_member` marks the `SITE` and `POSITION` words, and is modified."""
    # "The tip of the nose" is one site.
    gaps = np.flatnonzero(is_member[:-2] & is_member[2:] & ~is_member[1:-1]) + 1
    is_member[gaps] = (segmentation.tokens.stem[words.token_start[gaps]] == _OF) & words.has_role(r.PREPOSITION, gaps)
    boundaries = np.append(np.flatnonzero(is_member[1:] != is_member[:-1]) + 1, [0, 0])
    start, end = boundaries[::2], boundaries[1::2]
    site_words = np.flatnonzero(words.role & r.SITE != 0)
    first_site, last_site = site_words.searchsorted((start, end))
    site_key_sums = r.accumulate(words.key[site_words])
    has_site = first_site < last_site
    first_site_word = np.where(has_site, np.append(site_words, 0)[first_site], np.maximum(end - 1, 0))
    key_starts = np.minimum(start + np.array([[0], [1], [2], [r.MAX_RANGE_LENGTH]]), first_site_word)
    keys = words.sum_keys(key_starts, end)
    keys[3] = site_key_sums[last_site] - site_key_sums[first_site]
    return _Sites(start, end, keys, key_starts, has_site)


def _pair_with_following(
    segmentation: Segmentation, words: Words, heads: _Heads, sites: _Sites, site: IntArray
) -> tuple[BoolArray, BoolArray]:
    """Return whether each head pairs with the next site, and whether no other head lies between them."""
    start, end = sites.start[site], sites.end[site]
    gap = words.count_roles(heads.end, start)
    has_preposition = words.has_role(r.PREPOSITION, start - 1) & (start > heads.end)
    is_adjacent = start - heads.end == has_preposition
    # In "long, thin fingers" and "pain and swelling of the knee", several heads share the site.
    shared_roles = np.where(has_preposition, _DESCRIPTOR | r.CONJUNCTION, r.ADJECTIVE | _SEPARATOR)
    is_shared = (
        (words.role[heads.start] & shared_roles != 0)
        & (words.count_roles(heads.end, start - has_preposition) & ~(shared_roles | r.ABNORMAL) == 0)
        & words.has_role(_DESCRIPTOR, start - has_preposition - 1)
    )
    # "Absent in the feet" describes something other than the feet.
    is_complement = has_preposition & (segmentation.tokens.stem[words.token_start[start - 1]] != _OF)
    is_complement &= words.has_role(r.ADJECTIVE, heads.start) & ~words.has_role(r.ABNORMAL, heads.start)
    is_complement &= heads.concept == NO_CONCEPT
    # The site must end its phrase: "small kidney stone" has no small kidney.
    is_paired = (gap != -1) & (is_adjacent | is_shared) & ~is_complement & ~words.has_role(r.TERM | r.NOUN, end)
    precedes_unknown = is_paired & words.has_role(r.UNKNOWN, end)
    is_paired &= has_preposition | ~precedes_unknown
    if len(indices := np.flatnonzero(is_paired & precedes_unknown)):
        last_tokens = words.token_start[end[indices] - 1]
        offsets = zip(*segmentation.get_offsets(Spans(last_tokens, last_tokens + 1)), strict=True)
        # An adjective is only part of a site: "inflammation at the hepatic flexure" is not hepatitis.
        is_paired[indices] = [
            not _ADJECTIVE_SUFFIX.fullmatch(segmentation.tokens.texts[note], max(offset - 6, 0), offset)
            for note, _, offset in offsets
        ]
    return is_paired & (sites.has_site[site] | words.has_role(_DESCRIPTOR, heads.start)), is_adjacent


def _pair_with_preceding(words: Words, heads: _Heads, sites: _Sites, site: IntArray) -> tuple[BoolArray, BoolArray]:
    """Return whether each head pairs with the previous site, and whether only a copula lies between them."""
    end = sites.end[site]
    gap = words.count_roles(end, heads.start)
    is_compound = (end == heads.start) & ~words.has_role(r.ADJECTIVE, heads.start)
    is_predicate = (
        words.has_role(_DESCRIPTOR, heads.start)
        & (gap & ~(r.COPULA | r.CUE | r.ADJECTIVE | r.ABNORMAL | _SEPARATOR) == 0)
        & ~words.has_role(_SEPARATOR, end)
        & _ends_phrase(words, heads)
    )
    return is_compound | is_predicate, gap & ~r.COPULA == 0


def _ends_phrase(words: Words, heads: _Heads) -> BoolArray:
    """Whether each head modifies no following word, and has no complement such as "in the adnexa"."""
    is_noun = words.has_role(r.NOUN, heads.start)
    next_roles = words.role[heads.end]
    return np.asarray(next_roles & (_CONTENT_WORD | r.SITE | r.POSITION | np.where(is_noun, r.PREPOSITION, 0)) == 0)


def _find_heading_keys(segmentation: Segmentation, words: Words, sites: _Sites, word_indices: IntArray) -> HashArray:
    """Return the key of the site that labels each word's text, or 0. A label's scope ends at a colon or line break."""
    tokens = segmentation.tokens
    first_token, next_token = words.token_start[sites.start], words.token_end[sites.end - 1]
    is_label = sites.has_site & tokens.has_flags(lex.COLON, np.minimum(next_token, len(tokens) - 1))
    is_label &= segmentation.is_sentence_start[first_token] | words.has_role(r.FUNCTION_WORD | r.COMMA, sites.start - 1)
    if not is_label.any():
        return np.zeros(len(word_indices), np.uint64)
    colons, keys = next_token[is_label], sites.keys[3, is_label]
    is_terminator = tokens.has_flags(lex.COLON) | ((tokens.newlines > 0) & segmentation.is_sentence_start[:-1])
    terminators = np.append(np.flatnonzero(is_terminator), len(tokens))
    scope_ends = np.minimum(terminators[terminators.searchsorted(colons, "right")], colons + _MAX_HEADING_SCOPE)
    token_indices = words.token_start[word_indices]
    label = colons.searchsorted(token_indices) - 1
    return np.where((label >= 0) & (token_indices < scope_ends[label]), keys[label], np.uint64(0))
