"""A model defined by a table of phrases and regular expressions."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from notesift.corpora.rows import Rows, open_rows
from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import IntArray
from notesift.nlp.lexicon import split_words
from notesift.nlp.patterns import FLAGS, Flag
from notesift.nlp.pipeline import Batch
from notesift.nlp.segmentation import Segmentation
from notesift.rules.engine import RuleMatch, RuleSet, aggregate_matches
from notesift.rules.schema import Rule

_COLUMNS = {
    "label": ("label", "domain", "category", "class", "concept"),
    "phrase": ("phrase", "keyword", "term", "phrases", "keywords", "terms"),
    "regex": ("regex", "regexp", "regular expression", "pattern", "is_regex"),
    "score": ("score",),
    "unless": ("unless",),
}
_BOOLEANS = dict.fromkeys(("1", "yes", "y", "true"), True) | dict.fromkeys(("0", "no", "n", "false"), False)
_REGEX_PATTERN = re.compile(r"\\[bsdw]|\.[*+]|[a-z]{3}\*(?!\S)|\(\?|\w\|\w", re.IGNORECASE)
_LIST_PATTERN = re.compile(r"[;\n]|,[^,]*,")
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]


class KeywordModel:
    def __init__(self, path: str | Path, encoding: str = "utf-8") -> None:
        self.name = Path(path).stem
        phrases: list[Rule] = []
        self._expressions: list[tuple[re.Pattern[str], Rule]] = []
        labels = {}
        with open_rows(path, encoding=encoding, expect=[name for names in _COLUMNS.values() for name in names]) as rows:
            for cells in _read_entries(rows):
                for rule, expression in _build_rules(cells, rows):
                    labels[rule.label] = DEFAULT_THRESHOLD
                    if expression:
                        self._expressions.append((expression, rule))
                    else:
                        phrases.append(rule)
        if not labels:
            raise NotesiftError(f"{path} holds no keywords. Give a row for each, with a label and a phrase.")
        self.task = TaskSpec(self.name, tuple(labels))
        self._rule_set = RuleSet(phrases)

    def predict(self, batch: Batch) -> list[Prediction]:
        matches = self._rule_set.find_matches(batch)
        if self._expressions and len(batch.segmentation.tokens):
            for match in self._match_expressions(batch):
                matches[match.context.note].append(match)
        return [aggregate_matches(sorted(note, key=lambda match: match.context.start)) for note in matches]

    def _match_expressions(self, batch: Batch) -> Iterator[RuleMatch[Rule]]:
        locations, rules = [], []
        for note, (text, offsets) in enumerate(_normalize_line_breaks(batch.segmentation)):
            for expression, rule in self._expressions:
                for match in expression.finditer(text):
                    if match[0].strip():
                        locations.append((note, offsets[match.start()], offsets[match.end() - 1] + 1))
                        rules.append(rule)
        spans = batch.segmentation.align_spans(*np.array(locations, np.int64).reshape(-1, 3).T)
        nonempty = np.flatnonzero(spans.start < spans.end)
        spans = spans[nonempty]
        for index, context, flags in zip(
            nonempty, batch.segmentation.build_contexts(spans), batch.compute_flags(spans), strict=True
        ):
            if rules[index].unless.isdisjoint(flags):
                yield RuleMatch(context, rules[index], flags)


def _normalize_line_breaks(segmentation: Segmentation) -> Iterator[tuple[str, IntArray]]:
    """Yield each note with one sentence per line and single spaces, and each character's original offset."""
    tokens, first_tokens = segmentation.tokens, segmentation.sentences.start
    sentence_offsets = np.split(
        tokens.start[first_tokens], tokens.note[first_tokens].searchsorted(np.arange(1, len(tokens.texts)))
    )
    for text, starts in zip(tokens.texts, sentence_offsets, strict=True):
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4").copy()
        is_space = np.isin(codes, _SPACES)
        codes[is_space] = ord(" ")
        gaps = starts[starts > 0] - 1
        codes[gaps[is_space[gaps]]] = ord("\n")
        retained = np.flatnonzero(~(is_space & np.append(is_space[1:], True)))
        yield codes[retained].tobytes().decode("utf-32-le"), retained


def _read_entries(rows: Rows) -> Iterator[dict[str, str]]:
    """The cells of each row, under the keys of `_COLUMNS`."""
    columns = {key: rows.find_column_index(*names) for key, names in _COLUMNS.items()}
    rows.require_column_index(*_COLUMNS["label"])
    if columns["regex"] is None:
        rows.require_column_index(*_COLUMNS["phrase"])
    spellings: dict[str, str] = {}
    for row in rows:
        cells = {key: "" if index is None else row[index].strip() for key, index in columns.items()}
        label = cells["label"] = unicodedata.normalize("NFKC", cells["label"])
        if not label:
            raise rows.build_error("the label is empty. Give it on every row.")
        if (first_spelling := spellings.setdefault(label.casefold(), label)) != label:
            raise rows.build_error(f"the label {label!r} is {first_spelling!r} in an earlier row. Spell it one way.")
        yield cells


def _build_rules(cells: dict[str, str], rows: Rows) -> Iterator[tuple[Rule, re.Pattern[str] | None]]:
    phrase, source = cells["phrase"], cells["regex"]
    if source.lower() in _BOOLEANS:
        phrase, source = ("", phrase) if _BOOLEANS[source.lower()] else (phrase, "")
    elif _REGEX_PATTERN.search(phrase):
        raise rows.build_error(
            "the phrase looks like a pattern, but phrases are taken literally. "
            "Write it as a regular expression in a regex column, or put no in that column to keep it literal."
        )
    elif _LIST_PATTERN.search(phrase):
        raise rows.build_error("the cell seems to hold several phrases. Give each a row, or put no in a regex column.")
    if not (source or split_words(phrase)):
        raise rows.build_error("there is no phrase or regular expression.")
    rule_fields = {
        "label": cells["label"],
        "score": _parse_score(cells["score"], rows),
        "unless": _parse_unless(cells["unless"], rows),
    }
    # Validation would read the brackets and bars of a literal phrase as alternatives.
    if split_words(phrase):
        yield Rule.model_construct(None, id=phrase, phrases=(phrase,), **rule_fields), None
    if source:
        yield Rule.model_construct(None, id=source, **rule_fields), _compile_expression(source, rows)


def _compile_expression(source: str, rows: Rows) -> re.Pattern[str]:
    try:
        expression = re.compile(source, re.IGNORECASE | re.MULTILINE)
    except (re.error, OverflowError) as error:
        raise rows.build_error(f"not a regular expression: {error}.") from None
    if expression.search(""):
        raise rows.build_error("the regular expression matches empty text. Look for a stray | or *.")
    return expression


def _parse_score(cell: str, rows: Rows) -> float:
    try:
        if 0 < (score := float(cell.replace(",", ".") or 1)) <= 1:
            return score
    except ValueError:
        pass
    raise rows.build_error(f"the score must be a number above 0 and at most 1; got {cell!r}.")


def _parse_unless(cell: str, rows: Rows) -> frozenset[Flag]:
    names = set(re.findall(r"\w+", cell.lower() or "negated"))
    if not names <= {*FLAGS, "none"}:
        raise rows.build_error(f"unless must be none, or some of {', '.join(FLAGS)}; got {cell!r}.")
    return frozenset(flag for flag in FLAGS if flag in names)
