"""The base schema of rule files: phrases, context conditions, and macros (named lists and parts)."""

import functools
import itertools
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from negspacy.termsets import termset
from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationError, ValidationInfo

from notesift.errors import NotesiftError
from notesift.nlp.lexicon import normalize_characters, split_words

Flag = Literal["negated", "uncertain", "historical", "hypothetical", "family"]
FLAGS: tuple[Flag, ...] = get_args(Flag)
RESOURCES = Path(__file__).parent / "resources"
Lists = Mapping[str, list[str]]

_MACRO = re.compile(r"\{([a-z_]+)\}")
_PHRASE_PIECE = re.compile(r"\\.|\{[a-z_]+\}\??|\)\??|[^\\(){|]+|.", re.DOTALL)
_INDENTATION = re.compile(r"\n\s*|^\s{2,}|^\t")
"""TOML drops the line break that opens a string, and leaves that line's indentation."""
_CAPTURING_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]])*\])|\((?!\?)")
"""The `(` of a capturing group. Escapes and character classes match as group 1, so that they can be skipped."""
_BACKREFERENCE = re.compile(r"\\[1-9]|\(\?\(")
_MAX_EXPANSIONS = 20_000


def expand_phrase(phrase: str, lists: Lists) -> list[str]:
    """Expand the `(a|b)` alternatives, `(a)?` optional groups and `{name}` lists of a phrase.

    >>> expand_phrase("(dry)? {symptom}", {"symptom": ["cough"]})
    ['dry cough', 'cough']
    """
    # Each open group has its finished alternatives, and the expansions of the alternative that is being read.
    groups: list[tuple[list[str], list[str]]] = [([], [""])]
    for piece in _PHRASE_PIECE.findall(phrase):
        finished, current = groups[-1]
        if piece == "(":
            groups.append(([], [""]))
            continue
        if piece == "|" and len(groups) > 1:
            groups[-1] = finished + current, [""]
            continue
        if piece in (")", ")?") and len(groups) > 1:
            groups.pop()
            options = finished + current + [""] * (piece == ")?")
        elif macro := _MACRO.match(piece):
            options = _get_phrase_list(macro[1], lists) + [""] * piece.endswith("?")
        else:
            options = [piece.replace("\\", "")]
        finished, current = groups[-1]
        if len(finished) + len(current) * len(options) > _MAX_EXPANSIONS:
            raise ValueError(f"{phrase!r} has over {_MAX_EXPANSIONS:,} expansions; move part of it into a condition")
        groups[-1] = finished, [prefix + option for prefix in current for option in options]
    if len(groups) > 1:
        raise ValueError(f"{phrase!r} has an unclosed bracket; write a literal one as \\(")
    return list(dict.fromkeys(" ".join(words) for words in map(str.split, groups[0][1]) if words))


def _get_phrase_list(name: str, lists: Lists) -> list[str]:
    if name not in lists:
        raise ValueError(f"there is no list named {name!r}")
    return lists[name]


@dataclass(frozen=True)
class _MacroTable:
    """The definitions of `{name}` macros: phrase lists, and regular expression fragments (parts)."""

    lists: dict[str, list[str]] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)

    def extend_tables(self, lists: object, parts: object) -> _MacroTable:
        """Return a copy with a file's `lists` and `parts` added. A definition may refer to earlier ones."""
        if not isinstance(lists, dict) or not isinstance(parts, dict):
            raise ValueError("lists and parts must be tables")
        macros = _MacroTable(dict(self.lists), {name: part for name, part in self.parts.items() if name not in lists})
        for name, phrases in lists.items():
            if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
                raise ValueError(f"lists {name}: expected a list of phrases; got {phrases!r}")
            macros.lists[name] = [expansion for phrase in phrases for expansion in expand_phrase(phrase, macros.lists)]
        for name, part in parts.items():
            if name in lists:
                raise ValueError(f"{name!r} is both a list and a part; rename one")
            try:
                macros.parts[name] = f"(?:{macros.expand_macros(part)})"
            except ValueError as error:
                raise ValueError(f"parts {name}: {error}") from None
        return macros

    def expand_macros(self, source: object) -> str:
        alternatives: list[Any] = source if isinstance(source, list) else [source]
        if not alternatives or not all(isinstance(alternative, str) for alternative in alternatives):
            raise ValueError(f"expected a regular expression or a list of them; got {source!r}")
        joined = (_INDENTATION.sub("", alternative) for alternative in alternatives)
        return _MACRO.sub(lambda match: self._get_part(match[1]), "|".join(joined))

    def _get_part(self, name: str) -> str:
        if name in self.parts:
            return self.parts[name]
        if name not in self.lists:
            raise ValueError(f"there is no list or earlier part named {name!r}")
        return _build_whole_word_regex(tuple(self.lists[name]))


@functools.cache
def _build_whole_word_regex(entries: tuple[str, ...]) -> str:
    starts_with_word = all(normalize_characters(entry)[:1].isalnum() for entry in entries)
    start = r"\b" if starts_with_word else r"(?<!\w)"  # equivalent before a word character, where \b is faster
    return rf"(?:{start}(?:{_build_alternation(map(normalize_characters, entries))})(?!\w))"


def _build_alternation(entries: Iterable[str]) -> str:
    """Build a trie-shaped alternation: common prefixes are factored out, and the longest entry is tried first."""
    branches = []
    for first_character, group in itertools.groupby(sorted(set(entries), reverse=True), key=lambda entry: entry[:1]):
        suffixes = [entry[1:] for entry in group]
        branches.append(
            f"{re.escape(first_character)}(?:{_build_alternation(suffixes)})"
            if suffixes[1:]
            else re.escape(first_character + suffixes[0])
        )
    return "|".join(branches)


def _parse_phrases(phrases: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    lists = (info.context or _MacroTable()).lists
    expansions = tuple(itertools.chain.from_iterable(expand_phrase(phrase, lists) for phrase in phrases))
    for expansion in expansions:
        if not expansion.isascii() and not split_words(expansion):
            raise ValueError(f"the phrase {expansion!r} contains no word")
    return expansions


def _compile_regex(source: object, info: ValidationInfo) -> re.Pattern[str]:
    expression = (info.context or _MacroTable()).expand_macros(source)
    if not _BACKREFERENCE.search(expression):  # capturing groups slow down every later branch
        expression = _CAPTURING_GROUP.sub(lambda match: match[1] or "(?:", expression)
    try:
        return re.compile(expression)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error.msg}") from None


Phrases = Annotated[tuple[str, ...], AfterValidator(_parse_phrases)]
Regex = Annotated[re.Pattern[str], PlainValidator(_compile_regex)]
"""A regular expression, or a list of alternatives, matched against lower-case text with single spaces."""


class StrictModel(BaseModel):
    """An immutable table of a rule file. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class PhraseEntry(StrictModel):
    id: str
    phrases: Phrases = ()


class Pattern(PhraseEntry):
    """Phrases that match only if every condition is satisfied. Conditions are evaluated within the sentence."""

    before: Regex | None = None
    after: Regex | None = None
    sentence: Regex | None = None
    not_before: Regex | None = None
    not_after: Regex | None = None
    not_sentence: Regex | None = None
    sections: frozenset[str] = frozenset()
    not_sections: frozenset[str] = frozenset()


def read_rules[Schema: StrictModel](path: Path, schema: type[Schema], shared: Path | None = None) -> Schema:
    """Read a TOML rule file and validate it against `schema`.

    Its entries may use its own `[lists]` and `[parts]`, those of the `shared` file, and resources/lists.toml.
    """
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        macros = _load_shared_macros(shared).extend_tables(content.pop("lists", {}), content.pop("parts", {}))
        return schema.model_validate(content, context=macros)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = " ".join(f"entry {part + 1}" if isinstance(part, int) else part for part in first_error["loc"])
        cause = (
            "unknown key"
            if first_error["type"] == "extra_forbidden"
            else first_error["msg"].removeprefix("Value error, ")
        )
        raise NotesiftError(f"{path}: {location}: {cause}." if location else f"{path}: {cause}.") from None
    except UnicodeDecodeError:
        raise NotesiftError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise NotesiftError(f"{path}: {error}.") from None


def _load_shared_macros(path: Path | None) -> _MacroTable:
    return _parse_shared_macros(path.read_text(encoding="utf-8-sig")) if path else _load_packaged_macros()


@functools.lru_cache(maxsize=8)
def _parse_shared_macros(source: str) -> _MacroTable:
    """Cached by content rather than by path, so that an edit to the file takes effect."""
    content = tomllib.loads(source)
    return _load_packaged_macros().extend_tables(content.get("lists", {}), content.get("parts", {}))


@functools.cache
def _load_packaged_macros() -> _MacroTable:
    negspacy_lists = {f"negspacy_{name}": terms for name, terms in termset("en_clinical").get_patterns().items()}
    return _MacroTable(negspacy_lists).extend_tables(
        tomllib.loads((RESOURCES / "lists.toml").read_text(encoding="utf-8")), {}
    )
