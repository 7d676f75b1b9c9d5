"""Whether a note tells the patient to be seen again, and whether it gives a complete appointment."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from notesift.models.base import Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.nlp.pipeline import Batch
from notesift.nlp.segmentation import CONTEXT_CHARACTERS, SpanContext
from notesift.rules.engine import RuleMatch, RuleSet, aggregate_matches
from notesift.rules.followup.appointments import (
    TIME,
    VISIT,
    Appointment,
    Span,
    find_entry_end,
    find_list_end,
    get_match_span,
    read_appointment,
)
from notesift.rules.model import RuleModel
from notesift.rules.schema import Rule, RuleFile

_INCOMPLETE_SCORE, _UNCHECKED_SCORE = 0.3, 0.05
_EMPTY_BOX, _CHECKED_BOX = re.compile(r"\[ ?\]"), re.compile(r"\[ ?[^\s\]] ?\]")


class FollowUpRule(Rule):
    role: Literal["statement", "heading", "pointer"] = "statement"
    """A heading or a pointer is not evidence; it only marks a region to search for visits and times."""


class FollowUpFile(RuleFile):
    rules: tuple[FollowUpRule, ...] = ()


FollowUpMatches = list[RuleMatch[FollowUpRule]]
RegexMatches = list[tuple[SpanContext, Span]]

# Regexes find these matches: phrases cannot enumerate times of day, and a whole-note search would be slow.
_LISTED = FollowUpRule.model_construct(id="listed", label="instructed", score=0.8, unless=frozenset())
_TIMED = FollowUpRule.model_construct(id="time", label="complete", score=0.9, unless=frozenset())
_BOOKED = FollowUpRule.model_construct(id="booked", label="instructed", score=0.9)


class FollowUp(RuleModel):
    schema = FollowUpFile
    generated_rules = (_LISTED, _TIMED)

    def compile_rules(self, file: RuleFile) -> Iterable[str]:
        assert isinstance(file, FollowUpFile)
        rules = [*file.rules, _LISTED, _TIMED]
        self._rules = RuleSet(rules, file)
        return (rule.label for rule in rules)

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        matches = [
            [self._apply_form_answer(batch, match) for match in note] for note in self._rules.find_matches(batch)
        ]
        confident_matches = [match for note in matches for match in note if match.rule.score >= DEFAULT_THRESHOLD]
        listed = _search_regions(batch, VISIT, (match for match in confident_matches if match.rule.role == "heading"))
        return list(
            map(self._predict_note, matches, listed, _search_regions(batch, TIME, confident_matches), strict=False)
        )

    def _apply_form_answer(self, batch: Batch, match: RuleMatch[FollowUpRule]) -> RuleMatch[FollowUpRule]:
        context = match.context
        if match.rule.role != "statement" or not batch.segmentation.fields.is_rejected(context):
            return match
        return match if _is_task_item(context) else self._rules.cap_score(match, "not_chosen", _UNCHECKED_SCORE)

    def _predict_note(self, rule_matches: FollowUpMatches, listed: RegexMatches, times: RegexMatches) -> Prediction:
        if not rule_matches:
            return Prediction(details=_build_details([], []))
        matches = [match for match in rule_matches if match.rule.role == "statement"]
        entries = {context.sentence: context for context, _ in reversed(listed)}
        matches += self._rules.apply_score_caps(
            RuleMatch(context, _LISTED, {}) for context in reversed(entries.values())
        )
        booked = []
        timed = self._rules.apply_score_caps(RuleMatch(context, _TIMED, {}) for context, _ in times)
        for match, (context, time) in zip(timed, times, strict=True):
            appointment = read_appointment(context, time)
            if not (appointment.date and (appointment.clinician or appointment.place)):
                match = self._rules.cap_score(match, "incomplete", _INCOMPLETE_SCORE)
            matches.append(match)
            if match.rule.score >= DEFAULT_THRESHOLD:
                booked.append(appointment)
                matches.append(RuleMatch(context, _BOOKED, {}))
        prediction = aggregate_matches(matches, drop_weak_evidence=True)
        prediction.details = _build_details(
            [match.context for match in matches if match.rule.score >= DEFAULT_THRESHOLD], booked
        )
        return prediction


MODEL_CLASS = FollowUp


def _is_task_item(context: SpanContext) -> bool:
    """A discharge summary lists open tasks after empty boxes; a form has a checked box nearby."""
    window = max(context.start - CONTEXT_CHARACTERS, 0), context.end + CONTEXT_CHARACTERS
    return bool(_EMPTY_BOX.search(context.before)) and not _CHECKED_BOX.search(context.note_text, *window)


def _search_regions(
    batch: Batch, pattern: re.Pattern[str], matches: Iterable[RuleMatch[FollowUpRule]]
) -> list[RegexMatches]:
    """Each note's matches of `pattern` in the regions of the rule `matches`, within their sections."""
    locations: list[tuple[int, int, int]] = []
    sections: list[str | None] = []
    searched_ends: dict[int, int] = {}
    for context, rule, _ in matches:
        start, end = _get_region(context, rule)
        searched_end = searched_ends.get(context.note, 0)
        searched_ends[context.note] = max(searched_end, end)
        for regex_match in pattern.finditer(context.note_text, max(start, searched_end), end):
            locations.append((context.note, *get_match_span(regex_match)))
            sections.append(context.section)
    results: list[RegexMatches] = [[] for _ in batch.texts]
    if locations:
        spans = batch.segmentation.align_spans(*np.array(locations, np.int64).T)
        # A whitespace-only match has an empty span, whose start index can be in the next note.
        nonempty = np.flatnonzero(spans.start < spans.end)
        for index, context in zip(nonempty.tolist(), batch.segmentation.build_contexts(spans[nonempty]), strict=True):
            note, start, end = locations[index]
            if context.section in (sections[index], "follow_up"):
                results[note].append((context, (start, end)))
    return results


def _get_region(context: SpanContext, rule: FollowUpRule) -> Span:
    if rule.role == "heading":
        return context.end, find_list_end(context)
    return context.passage_start, find_entry_end(context) if rule.role == "statement" else context.passage_end


def _build_details(instructions: list[SpanContext], booked: list[Appointment]) -> dict[str, Any]:
    """The parts of the first complete appointment, or else of the instruction that has the most."""
    if not instructions:
        return dict.fromkeys(Appointment._fields)
    text = instructions[0].note_text
    partial_appointments = map(read_appointment, {context.sentence: context for context in instructions}.values())
    best = booked[0] if booked else min(partial_appointments, key=lambda parts: parts.count(None))
    return {
        part: span and {"start": span[0], "end": span[1], "text": text[span[0] : span[1]]}
        for part, span in best._asdict().items()
    }
