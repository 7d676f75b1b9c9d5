"""The token pattern, and the context-free attributes of a token: normal form, stem and token flags."""

import re
import tomllib
import unicodedata
from pathlib import Path

TOKEN = re.compile(
    r"""\[\*\* | \*\*\] | _{2,}
    | \d+(?:[.,:]\d+)*
    | [^\W\d_] (?:[^\W_] | [\u0300-\u036f\xad] | ['\u2019](?=[^\W\d_]))*
    | \S""",
    re.VERBOSE,
)
PLACEHOLDER_WORD = "___"
"""The normal form of every de-identification placeholder."""

# Token flags, as bit masks. They are plain integers because NumPy operations on enums are slow.
(
    WORD,
    NUMBER,
    PLACEHOLDER,
    SPACE,
    UPPER,
    TITLE,
    PLACEHOLDER_START,
    PLACEHOLDER_END,
    HYPHEN,
    COLON,
    PERIOD,
    ENDS_SENTENCE,
    CLOSING_BRACKET,
    BULLET,
    HONORIFIC,
    ABBREVIATION,
    NON_FINAL,
    NON_INITIAL,
    MISSPELLED,
) = (1 << bit for bit in range(19))

_WORDS_BY_FLAG = {
    PLACEHOLDER_START: "[**",
    PLACEHOLDER_END: "**]",
    HYPHEN: "-",
    COLON: ":",
    PERIOD: ".",
    ENDS_SENTENCE: ". ! ?",
    CLOSING_BRACKET: ") ] \" '",
    BULLET: "- * # > • · ▪ ● ◦ \u2013 —",
    HONORIFIC: "dr drs mr mrs prof vs",
    ABBREVIATION: "ms st approx etc pt pts fam sig tab tabs mg ml cm mm hr hrs min neg pos prob poss incl esp inc "
    "jan feb mar apr jun jul aug sep sept oct nov dec tue tues thu thur thurs fri appt dept bilat abd",
    # A sentence cannot end with a NON_FINAL token, or begin with a NON_INITIAL token.
    NON_FINAL: ", ( / & a an the and or nor but of to for with without from by at in on as is are was were be been "
    "has have had that than his her their any denies denied not",
    NON_INITIAL: ", . ) and or nor of than",
}
_FLAGS_BY_WORD: dict[str, int] = {}
for _flag, _words in _WORDS_BY_FLAG.items():
    for _word in _words.split():
        _FLAGS_BY_WORD[_word] = _FLAGS_BY_WORD.get(_word, 0) | _flag

_CHARACTER_TRANSLATION = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "“": '"', "”": '"', "\u2010": "-", "\u2011": "-"}
    | dict.fromkeys("\xad\u200b\u200c\u200d\ufeff" + "".join(map(chr, range(0x300, 0x370))))
)
_INNER_HYPHEN = re.compile(r"(?<=[^\W_])-(?=[^\W_])")
_BRITISH_DIGRAPH = re.compile(
    r"ae(?=[msdcnv])|^oe(?=[ds])|(?<=rrh)oe|(?<=pn)oe|(?<=^f)oe(?=t)|(?<=^c)oe(?=l)|(?<=[ohx])oe(?=[ds])"
)
_SUFFIX_RULES = [
    (re.compile(suffix), replacement)
    for suffix, replacement in [
        (r"'s$", ""),
        (r"(?<=\w\w)ies$", "y"),
        (r"(?:(?<=ss)|(?<=x)|(?<=sh)|(?<=tch)|(?<=vir..)|(?<=sinus))es$", ""),
        (r"(?:(?<=sta)|(?<=tho)|(?<=[nmrbi]o)|(?<=ecta))(?<!^no)(?<!^ro)ses$", "sis"),
        (r"(?<=\w\w[^sui])s$", ""),
        (r"(?<=\w\w[lr])ae$", "a"),
        (r"(?<=oma)ta$", ""),
    ]
]
_BRITISH_OUR = re.compile(r"(?:(?<=^tum)|(?<=^lab)|(?<=behavi)|(?<=col))our")
_WORD_TABLES = tomllib.loads((Path(__file__).parent / "resources" / "words.toml").read_text(encoding="utf-8"))
_CANONICAL_FORMS: dict[str, str] = {word: word for word in _WORD_TABLES["invariant"].split()} | {
    form: line.split()[0] for line in _WORD_TABLES["forms"].splitlines() for form in line.split()
}
STEMMING_SIGNATURE = repr(
    (TOKEN.pattern, _BRITISH_DIGRAPH.pattern, _BRITISH_OUR.pattern, _SUFFIX_RULES, _CANONICAL_FORMS)
)
"""Every input that determines stems. A vocabulary compiled with a different signature is reindexed on load."""


def normalize_characters(text: str) -> str:
    """Convert to lower case, strip accents, and replace typographic punctuation with ASCII."""
    return (
        text.lower()
        if text.isascii()
        else unicodedata.normalize("NFKD", text).translate(_CHARACTER_TRANSLATION).lower()
    )


def normalize_token(token: str) -> str:
    return PLACEHOLDER_WORD if token.startswith("__") else normalize_characters(token)


def split_words(phrase: str) -> list[str]:
    """Split a phrase into the normalized tokens that the same text has in a note.

    >>> split_words("Follow-up s/p CABG")
    ['follow', 'up', 's', '/', 'p', 'cabg']
    """
    if phrase.isascii() and phrase.replace(" ", "").isalpha():  # most phrases; rule files have tens of thousands
        return phrase.lower().split()
    return [normalize_token(token) for token in TOKEN.findall(_INNER_HYPHEN.sub(" ", normalize_characters(phrase)))]


def stem_word(word: str) -> str:
    """Stem a normalized word with suffix rules and the exception tables of resources/words.toml.

    Singular, plural, possessive and British forms share one stem, as do an organ and its adjective.

    >>> stem_word("haemorrhages") == stem_word("hemorrhage")
    True
    """
    if word not in _CANONICAL_FORMS and word.endswith(("s", "ae", "ata")):
        for suffix, replacement in _SUFFIX_RULES:
            word, replacement_count = suffix.subn(replacement, word)
            if replacement_count:
                break
    if "ae" in word or "oe" in word or "our" in word:
        word = _CANONICAL_FORMS.get(word) or _BRITISH_OUR.sub("or", _BRITISH_DIGRAPH.sub("e", word))
    return _CANONICAL_FORMS.get(word, word)


def compute_token_flags(token: str, word: str) -> int:
    """Return the token flag bit mask of `token`, whose normal form is `word`."""
    flags = _FLAGS_BY_WORD.get(word, 0)
    if not word.strip():
        return SPACE
    if token[0].isalpha():
        case_flag = UPPER if token.isupper() else TITLE if token[0].isupper() else 0
        return flags | WORD | case_flag | (ABBREVIATION if len(token) == 1 else 0)
    if token[0].isdigit():
        return NUMBER
    return PLACEHOLDER if word == PLACEHOLDER_WORD else flags
