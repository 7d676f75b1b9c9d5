"""Correct one-edit misspellings of the words that rules depend on, and normalize abbreviations with periods."""

import bisect
import functools
import gzip
import re
import tomllib
from pathlib import Path

WORD_LIST_PATH = Path(__file__).parent / "resources" / "words.txt.gz"
_TABLES = tomllib.loads(WORD_LIST_PATH.with_name("spelling.toml").read_text(encoding="utf-8"))
KEYWORDS = frozenset(_TABLES["keywords"].split())
_VARIANTS = {variant: line.split()[0] for line in _TABLES["variants"].splitlines() for variant in line.split()[1:]}
_REAL_WORDS = KEYWORDS | frozenset(_TABLES["real_words"].split())
_MIN_WORD_LENGTH, _MAX_WORD_LENGTH = 4, max(map(len, KEYWORDS)) + 1
# The shorter a keyword, the more likely that a neighbor is a name or an abbreviation, so the fewer edits apply.
_MIN_LENGTH_FOR_DELETION, _MIN_LENGTH_FOR_VOWEL_EDIT, _MIN_LENGTH_FOR_ANY_EDIT = 5, 6, 7
_VOWELS = frozenset("aeiouy")
_LATIN_ENDINGS = ("a", "i", "o", "us", "are")

_DOTTED = {name.replace("/", ""): name for name in _TABLES["abbreviations"]["dotted"].split()}
_PREFIXES, _NOUNS = (_TABLES["abbreviations"][key].split() for key in ("prefixes", "nouns"))
ABBREVIATED_WORDS = frozenset(name for name in _PREFIXES + _NOUNS if name.isalpha())
_PREFIX, _NOUN = (f"(?i:{'|'.join(names)})" for names in (_PREFIXES, _NOUNS))
ABBREVIATION = re.compile(
    rf"""(?<![\w.])(?:
      (?P<dotted> (?:[A-Za-z]\.){{1,5}}[A-Za-z]\b ) (?P<period> \.(?=[ ]*(?:[a-z0-9/,:;)]|[A-Z]{{2}}|[A-Z]\.)) )?
    | (?P<word> {_PREFIX}(?=\.[ ]+[a-z]) | (?=[A-Z/]+\.[ ]+[A-Z]+\b(?!:))(?!PT|SIG){_PREFIX}
      | (?:{_PREFIX}|{_NOUN})(?=\.[ ]*(?::|(?i:of|for|with|hx|hist|history)\b(?<!For)(?<!With)(?<!Of)(?<!History)))
      | (?:(?<![^\n])|(?<=[.:,;][ ])|(?<=\b[Nn]o[ ]))(?i:hx|fhx|pmh|pmhx|dx)(?=\.[ ]+[a-z]) ) \. )""",
    re.VERBOSE,
)


def expand_abbreviation(match: re.Match[str]) -> str:
    """Return the replacement of a match of `ABBREVIATION`, which may equal the match."""
    if word := match["word"]:
        return word + " " * match.string[match.end() : match.end() + 1].isalpha()
    letters = match["dotted"].replace(".", "")
    if name := _DOTTED.get(letters.lower()):
        # Before a capitalized word, two capitals are a person's initials.
        is_name = (
            len(letters) == 2 and letters.isupper() and re.match(r"\.? [A-Z][a-z]", match.string[match.end() :][:4])
        )
        return match[0] if is_name else "/".join(letters) if "/" in name else letters
    return letters if len(letters) > 2 and letters.isupper() and letters[1:] != "ID" else match[0]


@functools.cache
def _load_word_list() -> bytes:
    """Return the sorted words, one per line. A binary search of the bytes avoids building a set at start-up."""
    return b"\n" + gzip.decompress(WORD_LIST_PATH.read_bytes())


@functools.lru_cache(2**12)
def is_known_word(word: str) -> bool:
    """Whether the lower-case `word` is English, a name, or a word of the embedded vocabulary."""
    if word in _REAL_WORDS:
        return True
    words, encoded = _load_word_list(), word.encode(errors="replace")

    def get_line(offset: int) -> bytes:
        return words[words.rfind(b"\n", 0, offset) + 1 : words.find(b"\n", offset)]

    return get_line(bisect.bisect_left(range(len(words) - 1), encoded, lo=1, key=get_line)) == encoded


@functools.cache
def _index_keywords() -> dict[tuple[int, str], set[str]]:
    """Index each keyword by the length of its possible typos, and by the letters that each kind of typo keeps.

    A late edit keeps the first three letters. An early one is a transposition, or keeps the first and the last two.
    """
    index: dict[tuple[int, str], set[str]] = {}
    for keyword in KEYWORDS:
        transpositions = (keyword[:i] + keyword[i : i + 2][::-1] + keyword[i + 2 :] for i in range(3))
        keys = [(len(keyword), variant[:3]) for variant in transpositions]
        for length in range(len(keyword) - 1, len(keyword) + 2):
            keys += (length, keyword[:3]), (length, f"{keyword[0]} {keyword[-2:]}")
        for key in keys:
            index.setdefault(key, set()).add(keyword)
    return index


def find_similar_keywords(word: str) -> set[str]:
    """Return the keywords of which the lower-case `word` could be a misspelling."""
    index = _index_keywords()
    candidates = *index.get((len(word), word[:3]), ()), *index.get((len(word), f"{word[:1]} {word[-2:]}"), ())
    return {keyword for keyword in candidates if _is_typo(word, keyword)}


def _is_typo(word: str, keyword: str) -> bool:
    """Whether one transposition, deletion, insertion or substitution turns `keyword` into `word`."""
    index, max_index = 0, min(len(word), len(keyword))
    while index < max_index and word[index] == keyword[index]:
        index += 1
    written, expected = word[index:], keyword[index:]
    if len(expected) > 1 and written == expected[1::-1] + expected[2:]:
        return index > 0 or len(keyword) >= _MIN_LENGTH_FOR_DELETION
    if index == 0 or word == keyword:  # another first letter is usually another word, as in "afebrile"
        return False
    if word.endswith(_LATIN_ENDINGS) and word[-2:] != keyword[-2:]:  # as in "tracheostoma" and "fibrosus"
        return False
    if written == expected[1:]:
        return len(keyword) >= (_MIN_LENGTH_FOR_DELETION if written else _MIN_LENGTH_FOR_VOWEL_EDIT)
    if written[1:] == expected:
        is_doubled = written[0] == word[index - 1]
        is_plural = written == "s"
        min_length = _MIN_LENGTH_FOR_VOWEL_EDIT if written[0] in _VOWELS else _MIN_LENGTH_FOR_ANY_EDIT
        return not is_plural and len(keyword) >= (_MIN_LENGTH_FOR_DELETION if is_doubled else min_length)
    is_vowel_edit = {written[:1], expected[:1]} <= _VOWELS
    min_length = _MIN_LENGTH_FOR_VOWEL_EDIT if is_vowel_edit else _MIN_LENGTH_FOR_ANY_EDIT
    return written[1:] == expected[1:] and len(keyword) >= min_length


@functools.lru_cache(2**12)
def correct_word(token: str) -> str:
    """Return the keyword that `token` misspells, in the same letter case, or else `token`.

    >>> correct_word("Deneis"), correct_word("Denise")
    ('Denies', 'Denise')
    """
    word = token.lower()
    # A capitalized variant may be a name, as in "Denys-Drash".
    if not (keyword := _VARIANTS.get(word)) or (token != word and is_known_word(word)):
        if not _MIN_WORD_LENGTH <= len(word) <= _MAX_WORD_LENGTH or word in _REAL_WORDS:
            return token
        keywords = find_similar_keywords(word)
        # Several candidates are ambiguous, unless they are inflections of one word.
        if not keywords or not word.isalpha() or is_known_word(word) or len({other[:5] for other in keywords}) > 1:
            return token
        keyword = min(keywords, key=lambda other: (other[-1] != word[-1], sorted(other) != sorted(word), other))
    return keyword.upper() if token.isupper() else keyword.capitalize() if token[0].isupper() else keyword


def normalize_abbreviations(phrase: str) -> str:
    """Remove the periods of the abbreviations in a rule's phrase, as in a note."""
    if "." not in phrase:
        return phrase
    return ABBREVIATION.sub(expand_abbreviation, phrase.removesuffix(".") if phrase.count(".") > 1 else phrase)
