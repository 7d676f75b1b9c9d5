"""Order in a note: an addendum, a correction or a final report overrides the statements that it denies."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import IntArray, find_next_position
from notesift.nlp.layout import WordSet
from notesift.nlp.patterns import RESOURCES, Flag, Phrases, StrictModel, read_rules
from notesift.nlp.phrases import PhraseTable, Spans, select_longest

if TYPE_CHECKING:
    from notesift.nlp.segmentation import Segmentation, SpanContext
    from notesift.nlp.stages import AssertionTrigger

RevisionKind = Literal["preliminary", "original", "final", "addendum"]

FINAL_RANK = 1
RETRACTION_RULE_ID = "negated.retracted"
_RANKS: dict[RevisionKind, int] = {"preliminary": -1, "original": 0, "final": FINAL_RANK, "addendum": 2}
_MARKER_FOLLOWERS = WordSet(": - \u2013 — ( , # * = ] . by to at on for from per dated")
_MARKER_PREFIXES = WordSet("* = - # [ ( <")
_REPORT_START_SECTIONS = frozenset({"examination", "indication", "technique", "comparison", "chief_complaint"})
_UNREVISED_SECTIONS = frozenset(
    {"indication", "chief_complaint", "present_illness", "past_history", "family_history", "social_history"}
)
_QUALIFIER = re.compile(
    r"\b(?:left|right|upper|middle|lower|large|larger|tension|new|other|additional|further|residual|recurrent|displaced"
    r"|worsening|contralateral|more|second)\b"
)
_LATER_STATE = re.compile(r"\b(?:now|currently|longer|since|overnight|anymore|denies|at (?:this time|present))\b")
_CLAUSE_BOUNDARY = re.compile(r"[,;:]|\b(?:but|and|or|with)\b")


class _Markers(StrictModel):
    markers: dict[RevisionKind, Phrases]


class Statement(Protocol):
    """A span with its assertion flags, such as a `RuleMatch`."""

    @property
    def context(self) -> SpanContext: ...
    @property
    def flags(self) -> Mapping[Flag, AssertionTrigger]: ...


@functools.cache
def _load_markers() -> tuple[PhraseTable, IntArray]:
    markers = read_rules(RESOURCES / "revisions.toml", _Markers).markers
    table = PhraseTable.from_phrases(
        (lex.split_words(phrase), value) for value, phrases in enumerate(markers.values()) for phrase in phrases
    )
    return table, np.array([_RANKS[kind] for kind in markers])


class Revisions:
    """The parts of a batch's notes that have a revision marker. Part `i` covers the tokens `[start[i], end[i])`."""

    def __init__(self, segmentation: Segmentation) -> None:
        tokens, layout = segmentation.tokens, segmentation.layout
        table, ranks = _load_markers()
        is_start = segmentation.is_sentence_start | layout.is_cell_start
        # A marker may also follow a run of prefixes that starts a sentence or a cell: "*** Addendum".
        prefixes = tokens.symbol_indices[_MARKER_PREFIXES.mask_tokens(tokens, tokens.symbol_indices)]
        run_ends = (
            prefixes[layout.is_line_start[prefixes + 1] | ~_MARKER_PREFIXES.mask_tokens(tokens, prefixes + 1)] + 1
        )
        is_start[run_ends[run_ends.searchsorted(prefixes[is_start[prefixes]], "right")]] = True
        spans, values = table.find_matches(tokens.lower, layout.is_line_start, np.flatnonzero(is_start[:-1]))
        is_marker = layout.is_cell_start[spans.end] | _MARKER_FOLLOWERS.mask_tokens(tokens, spans.end)
        is_marker |= tokens.has_flags(lex.NUMBER | lex.PLACEHOLDER, np.minimum(spans.end, len(tokens) - 1))
        selected = np.flatnonzero(is_marker)[select_longest(spans[is_marker])]
        spans, self.rank = spans[selected], ranks[values[selected]]
        self.start = spans.start
        self.end = np.minimum(
            tokens.note.searchsorted(tokens.note[spans.start], "right"), np.append(spans.start[1:], len(tokens))
        )
        if len(spans):
            self._end_leading_addenda(segmentation, spans)
            is_addendum = self.rank == _RANKS["addendum"]
            self.rank[is_addendum] += np.arange(is_addendum.sum())

    def _end_leading_addenda(self, segmentation: Segmentation, markers: Spans) -> None:
        """An addendum that is printed above its report ends where the report starts."""
        sections, tokens = segmentation.sections, segmentation.tokens
        has_marker = np.zeros(len(tokens.texts), bool)
        has_marker[tokens.note[self.start]] = True
        starts = sections.heading.start[has_marker[tokens.note[sections.heading.start]]]
        names = np.array(sections.get_names(starts), object)
        is_first = (
            find_next_position(starts, tokens.note.searchsorted(tokens.note[self.start]), len(tokens)) >= self.start
        )
        body_starts = markers.end + 2
        report_starts = find_next_position(starts[np.isin(names, [*_REPORT_START_SECTIONS])], body_starts, len(tokens))
        result_starts = find_next_position(starts[np.isin(names, ["findings", "impression"])], body_starts, len(tokens))
        ends = np.where(is_first, np.minimum(report_starts, result_starts), report_starts)
        self.end = np.where(self.rank == _RANKS["addendum"], np.minimum(self.end, ends), self.end)

    def find_ranks(self, token_indices: IntArray) -> IntArray:
        """Return each token's rank: -1 if preliminary, 0 in the body, 1 if final, and higher for each addendum."""
        parts = self.start.searchsorted(token_indices, "right") - 1
        ranks: IntArray = np.append(self.rank, 0)[parts] * (token_indices < np.append(self.end, 0)[parts])
        return ranks


def find_revision_ranks(segmentation: Segmentation, token_indices: IntArray) -> IntArray:
    """Return the rank of each token. Within one note, a statement of a higher rank supersedes one of a lower rank."""
    return segmentation.revisions.find_ranks(token_indices)


def find_retractions(
    segmentation: Segmentation, statements: Sequence[Statement], keys: Sequence[Hashable]
) -> dict[int, AssertionTrigger]:
    """Map the index of each retracted statement to the cue that denies it. Equal `keys` name the same finding."""
    ranks = find_revision_ranks(segmentation, np.array([item.context.token_start for item in statements], np.int64))
    denials: dict[Hashable, dict[frozenset[str], tuple[int, Statement]]] = defaultdict(dict)
    for statement, key, rank in zip(statements, keys, ranks.tolist(), strict=True):
        if _is_denial(statement):
            # Only the last denial with the same qualifiers matters, which keeps the search linear.
            by_qualifiers, qualifiers = denials[statement.context.note, key], _get_qualifiers(statement.context)
            if rank >= by_qualifiers.get(qualifiers, (rank,))[0]:
                by_qualifiers[qualifiers] = rank, statement
    for statement, key, rank in zip(statements, keys, ranks.tolist(), strict=True):
        # A revision that also affirms the finding retracts nothing, unless it only quotes the earlier statement.
        if not statement.flags and (by_qualifiers := denials.get((statement.context.note, key), {})):
            for qualifiers, (denial_rank, denial) in list(by_qualifiers.items()):
                is_affirmed = rank >= denial_rank and not _is_quoted(statement, rank, denial, denial_rank)
                if is_affirmed and qualifiers <= _get_qualifiers(statement.context):
                    del by_qualifiers[qualifiers]
    retractions = {}
    for index, (statement, key, rank) in enumerate(zip(statements, keys, ranks.tolist(), strict=True)):
        context = statement.context
        if not is_retractable(statement.flags, context.section):
            continue
        for qualifiers, (denial_rank, denial) in denials.get((context.note, key), {}).items():
            is_superseded = denial_rank > rank or _is_quoted(statement, rank, denial, denial_rank)
            if is_superseded and qualifiers <= _get_qualifiers(context):
                retractions[index] = denial.flags["negated"]
    return retractions


def remove_retracted[S: Statement](
    segmentation: Segmentation, statements: Sequence[S], key: Callable[[S], Hashable]
) -> list[S]:
    """Return `statements`, which must include the negated ones, without those that a later revision denies."""
    if not statements or not len(segmentation.revisions.start):
        return list(statements)
    retractions = find_retractions(segmentation, statements, list(map(key, statements)))
    return [statement for index, statement in enumerate(statements) if index not in retractions]


def is_retractable(flags: Mapping[Flag, AssertionTrigger], section: str | None) -> bool:
    """Whether a statement with `flags` in `section` asserts a finding that a revision can deny."""
    return flags.keys() <= {"uncertain"} and section not in _UNREVISED_SECTIONS


def _is_quoted(statement: Statement, rank: int, denial: Statement, denial_rank: int) -> bool:
    """An addendum may repeat the earlier statement before it denies it."""
    return rank == denial_rank >= _RANKS["addendum"] and statement.context.token_start < denial.context.token_start


def _is_denial(statement: Statement) -> bool:
    """Whether the statement denies the finding itself, rather than reporting that it has since ended."""
    flags = statement.flags
    return (
        "negated" in flags
        and flags["negated"].rule != RETRACTION_RULE_ID
        and flags.keys() <= {"negated", "uncertain"}
        and statement.context.section not in _UNREVISED_SECTIONS
        and not _LATER_STATE.search(statement.context.passage)
    )


def _get_qualifiers(context: SpanContext) -> frozenset[str]:
    """The words that restrict a finding: "no left effusion" does not retract "right effusion"."""
    before, after = _CLAUSE_BOUNDARY.split(context.before)[-1], _CLAUSE_BOUNDARY.split(context.after)[0]
    return frozenset(_QUALIFIER.findall(f"{before} {context.text.lower()} {after}"))
