"""Goals of care, from rules alone."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from notesift.models.base import Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.nlp.patterns import Regex, StrictModel
from notesift.nlp.pipeline import Batch
from notesift.nlp.revisions import find_revision_ranks, remove_retracted
from notesift.nlp.segmentation import Segmentation, SpanContext, normalize_text, to_spans
from notesift.rules.engine import RuleMatch, RuleSet, aggregate_matches
from notesift.rules.goc.status_order import find_timestamps, sort_by_timestamp
from notesift.rules.model import RuleModel
from notesift.rules.schema import Rule, RuleFile

CodeStatus = Literal["full_code", "dnr", "dni", "dnr_dni", "comfort_only", "limited"]

_MIN_STATED_SCORE = 0.7
"""A status that scores less is inferred or dated, and counts only in a note that states none."""
_SUPERSEDED_SCORE, _NOT_FAMILY_SCORE, _UNCHECKED_SCORE = 0.2, 0.1, 0.05
_PRIEST = re.compile(r"(?<!his )(?<!her )(?<!'s )Father (?!(?:And|At|Is|Was|\w+ed)\b)[A-Z]'?[A-Z]?[a-z]+\b(?! ?\()")


class GocRule(Rule):
    status: CodeStatus | None = None
    also_label: str | None = None
    """A second label for the same matches, which no later status supersedes."""


class _StaleLine(StrictModel):
    """A form's line that was not updated when the note narrated a change of status."""

    line: Regex
    change: Regex
    unless: Regex

    def remove_stale_statuses(self, statuses: list[RuleMatch[GocRule]]) -> list[RuleMatch[GocRule]]:
        retained_count = len(statuses)
        while retained_count and self.line.search(statuses[retained_count - 1].context.passage):
            retained_count -= 1
        if retained_count == len(statuses):
            return statuses
        limits = [
            match.context for match in _select_since_last_change(statuses[:retained_count]) if match.rule.label == "LIM"
        ]
        change = next((context for context in reversed(limits) if self.change.search(context.passage)), None)
        if not change or self.unless.search(
            normalize_text(change.note_text[change.passage_start : statuses[-1].context.start])
        ):
            return statuses
        return statuses[:retained_count]


class GocFile(RuleFile):
    stale_line: _StaleLine | None = None
    rules: tuple[GocRule, ...] = ()


class GoalsOfCare(RuleModel):
    schema = GocFile

    def compile_rules(self, file: RuleFile) -> Iterable[str]:
        assert isinstance(file, GocFile)
        self._stale_line = file.stale_line
        rules = [*file.rules]
        rules += [
            rule.model_copy(update={"label": rule.also_label, "status": None}) for rule in rules if rule.also_label
        ]
        self._rules = RuleSet(rules, file)
        return (rule.label for rule in rules)

    def find_matches(self, batch: Batch) -> list[list[RuleMatch[GocRule]]]:
        """Each note's matches, including low-scoring ones, before later statuses supersede earlier ones."""
        return [
            matches and [self._apply_layout_caps(batch, match) for match in _select_outermost(matches)]
            for matches in self._rules.find_matches(batch)
        ]

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        return [self._predict_note(batch.segmentation, matches) for matches in self.find_matches(batch)]

    def _apply_layout_caps(self, batch: Batch, match: RuleMatch[GocRule]) -> RuleMatch[GocRule]:
        if batch.segmentation.fields.is_rejected(match.context):
            return self._rules.cap_score(match, "not_chosen", _UNCHECKED_SCORE)
        if match.rule.label == "FAM" and _is_priest(match.context):
            return self._rules.cap_score(match, "not_family", _NOT_FAMILY_SCORE)
        return match

    def _predict_note(self, segmentation: Segmentation, matches: list[RuleMatch[GocRule]]) -> Prediction:
        if not matches:
            return Prediction(details={"code_status": None})
        # The key is the rule id without its score cap.
        matches = remove_retracted(segmentation, matches, lambda match: match.rule.id.partition(":")[0])
        statuses = _select_effective_statuses(segmentation, matches)
        if self._stale_line:
            statuses = self._stale_line.remove_stale_statuses(statuses)
        current_statuses = _select_since_last_change(statuses)
        current_ids = set(map(id, current_statuses))
        capped = (
            self._rules.cap_score(match, "superseded", _SUPERSEDED_SCORE)
            if match.rule.status and current_statuses and id(match) not in current_ids
            else match
            for match in matches
        )
        prediction = aggregate_matches(capped, drop_weak_evidence=True)
        prediction.details["code_status"] = _combine_statuses({match.rule.status for match in current_statuses})
        return prediction


MODEL_CLASS = GoalsOfCare


def _select_outermost(matches: list[RuleMatch[GocRule]]) -> Iterator[RuleMatch[GocRule]]:
    """Drop the matches inside a longer one with the same label, such as the DNI of DNR/DNI."""
    last_spans: dict[str, tuple[int, int]] = {}
    for match in matches:
        label, span = match.rule.label, (match.context.token_start, match.context.token_end)
        last = last_spans.get(label, (0, 0))
        if span == last or span[1] > last[1]:
            last_spans[label] = span
            yield match


def _is_priest(context: SpanContext) -> bool:
    """Only its capitals tell "Father Ruiz" from a parent, and rule conditions see lower case."""
    return bool(_PRIEST.match(context.note_text, context.start))


def _select_effective_statuses(
    segmentation: Segmentation, matches: list[RuleMatch[GocRule]]
) -> list[RuleMatch[GocRule]]:
    """The statuses that count, earliest first. An addendum comes last wherever it is printed."""
    statuses = [match for match in matches if match.rule.status and match.rule.score >= DEFAULT_THRESHOLD]
    if len(statuses) < 2:
        return statuses
    contexts = [match.context for match in statuses]
    timestamps = find_timestamps(contexts)
    order = find_revision_ranks(segmentation, to_spans(contexts).start).argsort(kind="stable").tolist()
    if stated := {index for index in order if statuses[index].rule.score >= _MIN_STATED_SCORE}:
        # A weaker status competes only by its timestamp, so every stated one must have a timestamp too.
        selected = timestamps.keys() if stated <= timestamps.keys() else stated
        order = [index for index in order if index in selected]
    return [statuses[index] for index in sort_by_timestamp(order, timestamps)]


def _select_since_last_change(statuses: list[RuleMatch[GocRule]]) -> list[RuleMatch[GocRule]]:
    """The statements since the status last changed between full code and a limit."""
    start = len(statuses)
    while start and statuses[start - 1].rule.label == statuses[-1].rule.label:
        start -= 1
    return statuses[start:]


def _combine_statuses(statuses: set[CodeStatus | None]) -> CodeStatus | None:
    """Limits accumulate; return the most restrictive status."""
    if {"dnr", "dni"} <= statuses:
        statuses = statuses | {"dnr_dni"}
    by_restrictiveness: tuple[CodeStatus, ...] = ("comfort_only", "dnr_dni", "dnr", "dni", "limited", "full_code")
    return next((status for status in by_restrictiveness if status in statuses), None)
