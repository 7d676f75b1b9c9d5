"""Select among the codes of a category by comparing a mention's words with the official titles."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from notesift.nlp.lexicon import stem_word
from notesift.terminology.hierarchy import Hierarchy, get_category
from notesift.terminology.icd10 import Entry, append_seventh_character

type Words = frozenset[str]

SIDES = frozenset({"left", "right", "bilateral"})
ORDINALS = (
    "first",
    "second",
    "third",
    "fourth",
    "fifth",
    "sixth",
    "seventh",
    "eighth",
    "ninth",
    "tenth",
    "eleventh",
    "twelfth",
)
_WORD = re.compile(r"[a-z0-9]+")
_COMPOUND = re.compile(
    r"\b(non)[ -]|\b(first|second|third)[ -](?=trimester)|\b(upper|lower) (?=limb|extremit)"
    r"|\b(type|stage) (?=\d|[iv]+[abc]?\b)"
)
_NONESSENTIAL = re.compile(r"\((?!without)[^)]*\)|\b\w++ or (?=unspecified)|\[[^\]]*\]|'s\b|secondary to")
_NONESSENTIAL_MARKERS = ("(", " or unspecified", "[", "'s", "secondary to")
_DENIAL = re.compile(r"\b(?:without|not|unspecified (?:whether|as))\b((?:(?! with (?!or)|,).| with or)*)")
_EITHER_SITE = re.compile(r"\b(ankle|tibia) and (?=foot|fibula)")
"""In these pairs, "and" means "and/or"."""
_ALTERNATIVES = re.compile(r"\b\w++(?: or \w+)+")
_STOP_WORDS = frozenset({
    "a", "an", "and", "as", "at", "by", "due", "for", "from", "in", "of", "on", "or", "the", "to", "with", "more",
    "other", "unspecified", "specified", "nos", "mention", "elsewhere", "classified", "associated",
    "part", "site", "side", "sided", "type", "region", "level", "section", "process", "portion", "organism", "bone",
    "trimester", "quadrant", "severity",
})  # fmt: skip
_DEFAULT_WORDS = frozenset({"displaced", "closed", "female", "primary", "unilateral", "one"})
"""The coding guidelines assume these unless the text says otherwise."""
_SIDED_DEFAULT_WORDS = frozenset({"primary", "unilateral"})
"""Assumed only to reach a code with a side."""
_SEVENTH_CHARACTER_DEFAULTS = frozenset({"initial", "encounter", "fracture", "routine", "healing", "typei", "ii"})
_CACHE_SIZE = 32768
_stem_word = lru_cache(_CACHE_SIZE)(stem_word)


def split_stems(text: str) -> list[str]:
    """Split lower-case text into stems. A compound such as "third trimester" or "type 2" is one word."""
    return list(map(_stem_word, _WORD.findall(_COMPOUND.sub(_join_compound, text))))


def _join_compound(match: re.Match[str]) -> str:
    return match[match.lastindex or 0]


def extract_words(text: str) -> Words:
    return frozenset(split_stems(text)) - _STOP_WORDS


class Title(NamedTuple):
    requirements: frozenset[Words]
    """What the title states. Any one word of a requirement satisfies it: "perforation or abscess"."""
    words: Words
    denied: Words
    """The words after "without"."""
    other_count: int
    is_unspecified: bool

    def is_refinable(self) -> bool:
        return self.is_unspecified or bool(self.denied) or not _DEFAULT_WORDS.isdisjoint(self.words)


@lru_cache(_CACHE_SIZE)
def parse_title(title: str) -> Title:
    # A category has up to thousands of titles, so substring tests guard the slower regular expressions.
    text = title.lower()
    if any(map(text.__contains__, _NONESSENTIAL_MARKERS)):
        text = _NONESSENTIAL.sub("", text)
    stated = _EITHER_SITE.sub(r"\1 or ", text) if " and f" in text else text
    denied: Words = frozenset()
    if "without" in text or "not" in text or "unspecified whether" in text or "unspecified as" in text:
        stated, denied = _DENIAL.sub("", stated), extract_words(" ".join(_DENIAL.findall(text)))
    words = extract_words(stated)
    choices = set(filter(None, map(extract_words, _ALTERNATIVES.findall(stated) if " or " in stated else ())))
    requirements = frozenset([*choices, *map(_build_singleton, words.difference(*choices))])
    return Title(requirements, words, denied - words, stated.count("other"), "unspecified" in text)


@lru_cache(_CACHE_SIZE)
def _build_singleton(word: str) -> Words:
    """Cached so that titles share their sets, which would otherwise take most of a title's memory."""
    return frozenset([word])


class _Refinement(NamedTuple):
    """One way to reach `entry` from a less specific code: by its title, or by an inclusion term."""

    entry: Entry
    requirements: tuple[Words, ...]
    words: Words
    """The words that it adds to the less specific title."""
    preference: tuple[int, ...]
    """Breaks ties between refinements with equal support."""


class TitleMatcher:
    def __init__(self, hierarchy: Hierarchy, unrefined: tuple[str, ...] = (), symptoms: tuple[str, ...] = ()) -> None:
        """Codes with a prefix in `unrefined` stay as they are. Those in `symptoms` ignore the inclusion terms."""
        self.hierarchy, self._unrefined, self._symptoms = hierarchy, unrefined, symptoms
        self._get_lineage = lru_cache(_CACHE_SIZE)(self._read_lineage)
        self._refinements: dict[str, list[_Refinement]] = {}

    def get_vocabulary(self, code: str) -> Words:
        """Return the words that can change `code` to a more specific one."""
        return frozenset().union(*(option.words for option in self._list_refinements(code)))

    def list_possible_entries(self, code: str) -> list[Entry]:
        """Return every entry that `select_entries` can return for `code`."""
        return [self.get_entry(code), *(option.entry for option in self._list_refinements(code))]

    def select_entries(self, code: str, words: Words, site_words: Words) -> list[Entry]:
        """Return the refinement of `code` that `words` support best; several if only an ordinal separates them.

        `site_words` name the parts that contain the site. They satisfy a title, but are no reason to select it.
        """
        available = words | site_words
        supported = [
            (option.words & words, option)
            for option in self._list_refinements(code)
            if option.words & words and not any(map(available.isdisjoint, option.requirements))
        ]
        if not supported:
            return [self.get_entry(code)]
        support, best = max(supported, key=lambda pair: (len(pair[0]), pair[1].preference))
        entries = {
            other_support: option.entry
            for other_support, option in sorted(supported, key=lambda pair: pair[1].preference)
            if len(other_support) == len(support) and (other_support ^ support).issubset(ORDINALS)
        }
        return list((entries | {support: best.entry}).values())

    def is_less_specific(self, code: str, other: str) -> bool:
        """Whether `other` states all that `code` does and more, or is the "with" of which `code` is the "without"."""
        if get_category(code) != get_category(other):
            return False
        entry, other_entry = self.get_entry(code), self.get_entry(other)
        title, other_words = parse_title(entry.title), parse_title(other_entry.title).words
        siblings = entry.code[:-1] == other_entry.code[:-1]
        return (siblings and not title.denied.isdisjoint(other_words)) or any(
            option.entry == other_entry and option.words - _DEFAULT_WORDS for option in self._list_refinements(code)
        )

    def find_default_code(self, code: str) -> str | None:
        """Return the billable code at or below `code` that states the least, or None if each states more."""
        entry = self.hierarchy.find_entry(code)
        if entry is None or self.hierarchy.system.is_billable(code):
            return entry and code
        leaves = [leaf for leaf in self.hierarchy.list_descendants(entry.code) if not leaf.children]
        common_words = frozenset.intersection(*(parse_title(leaf.title).words for leaf in leaves))
        given = parse_title(entry.title).words | common_words | _DEFAULT_WORDS
        neutral = [leaf for leaf in leaves if parse_title(leaf.title).words <= given]
        best = min(neutral, key=lambda leaf: _rank_default(parse_title(leaf.title)), default=None)
        return best and complete_code(best, frozenset())

    def get_entry(self, code: str) -> Entry:
        entry = self.hierarchy.find_entry(code)
        assert entry is not None
        return entry

    def _list_refinements(self, code: str) -> list[_Refinement]:
        if code not in self._refinements:
            base = self.get_entry(code)
            is_refinable = parse_title(base.title).is_refinable() and not code.startswith(self._unrefined)
            self._refinements[code] = [
                refinement
                for leaf in (self.hierarchy.list_descendants(get_category(code)) if is_refinable else ())
                if not leaf.children and leaf is not base
                for refinement in self._build_refinements(base, leaf)
            ]
        return self._refinements[code]

    def _build_refinements(self, base: Entry, leaf: Entry) -> Iterator[_Refinement]:
        base_title, title = parse_title(base.title), parse_title(leaf.title)
        ancestors, ancestor_words = self._get_lineage(leaf.code)
        if any(map(ancestor_words.isdisjoint, base_title.requirements)):
            return  # Rejects most leaves cheaply.
        adds_other = title.other_count > base_title.other_count
        inherited = [] if adds_other else [entry for entry in ancestors if _is_implied(entry, base)]
        stated = title.words.union(_DEFAULT_WORDS, *(parse_title(entry.title).words for entry in inherited))
        if any(map(stated.isdisjoint, base_title.requirements)):
            return
        shared = [entry for entry in ancestors if base.code.startswith(entry.code)]
        assumed = _DEFAULT_WORDS - _SIDED_DEFAULT_WORDS if SIDES.isdisjoint(title.words) else _DEFAULT_WORDS
        generic_words = SIDES.union(*(parse_title(entry.title).words for entry in shared))
        for wording, is_term in self._list_wordings(leaf, ancestors[len(shared) :]):
            added = [choices for choices in wording if choices.isdisjoint(base_title.words)]
            required = tuple(choices for choices in added if choices.isdisjoint(assumed))
            # "Other", or an inclusion term, claims a particular kind, which a side alone does not show.
            if (adds_other or is_term) and all(choices <= generic_words for choices in required):
                continue
            preference = (
                -abs(title.other_count - base_title.other_count),
                -len(title.words & _DEFAULT_WORDS - base_title.words),
                len(shared),
                -len(required),
                not title.is_unspecified,
            )
            yield _Refinement(leaf, required, frozenset().union(*added), preference)

    def _read_lineage(self, code: str) -> tuple[list[Entry], Words]:
        """Return the entries from the category down to that of `code`, and their titles' words with the defaults."""
        *ancestors, entry = lineage = self.hierarchy.list_ancestors(code)
        inherited_words = self._get_lineage(ancestors[-1].code)[1] if ancestors else _DEFAULT_WORDS
        return lineage, inherited_words | parse_title(entry.title).words

    def _list_wordings(self, leaf: Entry, ancestors: Iterable[Entry]) -> Iterator[tuple[frozenset[Words], bool]]:
        """Yield the requirements of the title, then with each inclusion term in place of its entry's title."""
        requirements = parse_title(leaf.title).requirements
        yield requirements, False
        for ancestor in () if leaf.code.startswith(self._symptoms) else ancestors:
            replaced = {choices for choices in parse_title(ancestor.title).requirements if choices.isdisjoint(SIDES)}
            for term in ancestor.inclusion_terms:
                yield requirements - replaced | parse_title(term).requirements, True


def _is_implied(ancestor: Entry, base: Entry) -> bool:
    """Whether the title of `ancestor` applies whole to its descendants, when they replace `base`.

    A title that lists sites, such as "ribs, sternum and spine", does so only for its own unspecified child.
    """
    branches = (child for child in ancestor.children if base.code.startswith(child))
    return " and " not in ancestor.title or any(
        child.endswith("9") or (child.endswith("0") and "unspecified" in base.title.lower() and len(child) > 5)
        for child in branches
    )


def complete_code(entry: Entry, words: Words) -> str:
    """Return the billable code of a leaf `entry`, with the seventh character that `words` support best."""
    best_character, best_support = "", -1
    for character, meaning in entry.seventh_characters.items():
        required = parse_title(meaning).words - _SEVENTH_CHARACTER_DEFAULTS - _DEFAULT_WORDS
        if len(required) > best_support and required <= words:
            best_character, best_support = character, len(required)
    character = best_character or next(iter(entry.seventh_characters), "")
    return append_seventh_character(entry.code, character) if character else entry.code


def _rank_default(title: Title) -> tuple[int, bool, int]:
    return title.other_count, not title.is_unspecified, len(title.words)
