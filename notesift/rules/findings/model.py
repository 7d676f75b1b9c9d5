"""Chest radiology findings, each present, probable, possible or absent."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.models.task import TaskSpec
from notesift.nlp.patterns import Phrases
from notesift.nlp.pipeline import Batch
from notesift.nlp.revisions import remove_retracted
from notesift.nlp.rulebook import Cue
from notesift.nlp.segmentation import SpanContext
from notesift.rules.engine import RuleMatch, RuleSet
from notesift.rules.findings import add_detail_columns
from notesift.rules.linking import MentionMatcher
from notesift.rules.model import RuleModel
from notesift.rules.schema import Rule, RuleFile
from notesift.rules.section_filters import NON_REPORT_SECTIONS, find_tokens_outside_sections, list_revised_notes

SCORES = {"present": 0.9, "probable": 0.7, "either": 0.6, "possible": 0.3, "absent": 0.0}
_SKIPPED_SECTIONS = NON_REPORT_SECTIONS | {"indication", "chief_complaint", "past_history"}
_REPORT_SECTIONS = frozenset({None, "findings", "impression", "examination", "technique", "comparison"})
_WORD = re.compile(r"[a-z]+(?: lobe)?")
_CLAUSE_END = re.compile(r"[,;]|\b(?:and|or|with|without|but)\b")
_OPENING_CHARACTERS = 800
"""The length of the prefix that determines a note's body region."""


class FindingRule(Rule):
    label: str
    """Empty for a rule that only hides the shorter matches inside its own."""
    chest_only: bool = False


class FindingsFile(RuleFile):
    chest_words: Phrases = ()
    non_chest_words: Phrases = ()
    rules: tuple[FindingRule, ...] = ()

    def build_task(self, base: TaskSpec, rule_labels: Iterable[str] = ()) -> TaskSpec:
        return add_detail_columns(super().build_task(base, rule_labels))


class ChestFindings(RuleModel):
    schema = FindingsFile

    def compile_rules(self, file: RuleFile) -> Iterable[str]:
        assert isinstance(file, FindingsFile)
        self._rules = RuleSet(file.rules, file, all_flags=True)
        self._mention_matcher = MentionMatcher(file.rules)
        self._in_chest = dict.fromkeys(file.chest_words, True) | dict.fromkeys(file.non_chest_words, False)
        return (rule.label for rule in file.rules)

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        is_chest_report = cache(self._is_chest_report)

        def is_finding(context: SpanContext, rule: FindingRule) -> bool:
            if not (rule.label and rule.chest_only):
                return bool(rule.label)
            if (in_chest := self._is_nearest_site_in_chest(context)) is not None:
                return in_chest
            return context.section in _REPORT_SECTIONS and is_chest_report(context.note_text)

        cues = batch.pipeline.rulebook.index_cues()
        within = find_tokens_outside_sections(batch.segmentation, _SKIPPED_SECTIONS)
        notes = self._rules.find_matches(batch, within)
        self._mention_matcher.add_matches(batch, within, notes)
        for note in list_revised_notes(batch.segmentation):
            notes[note] = remove_retracted(batch.segmentation, notes[note], attrgetter("rule.label"))
        return [
            _build_prediction([match for match in matches if is_finding(match.context, match.rule)], self.task, cues)
            for matches in notes
        ]

    def _is_nearest_site_in_chest(self, context: SpanContext) -> bool | None:
        """Whether the body part nearest to `context` in its sentence is in the chest, or None if there is none."""
        before = _WORD.findall(context.before)
        current_clause, *rest = _CLAUSE_END.split(context.after, maxsplit=1)
        for words, step in (
            (before[-2:], -1),
            (_WORD.findall(current_clause), 1),
            (before, -1),
            (_WORD.findall(" ".join(rest)), 1),
        ):
            if parts := self._classify_body_parts(words):
                return parts[::step][0]
        return None

    def _is_chest_report(self, text: str) -> bool:
        parts = self._classify_body_parts(_WORD.findall(text[:_OPENING_CHARACTERS].lower()))
        return 2 * sum(parts) >= len(parts)

    def _classify_body_parts(self, words: Sequence[str]) -> list[bool]:
        return [self._in_chest[word] for word in words if word in self._in_chest]


MODEL_CLASS = ChestFindings


def _build_prediction(matches: Sequence[RuleMatch[FindingRule]], task: TaskSpec, cues: Mapping[str, Cue]) -> Prediction:
    prediction = Prediction(details=dict.fromkeys(task.labels, "absent"))
    passages: dict[str, Any] = {}
    for score, (context, rule, _) in sorted(_score_matches(matches, cues), key=lambda pair: -pair[0]):
        label, evidence = rule.label, Evidence(context.passage_start, context.passage_end, rule.id)
        if label not in passages:
            passages[label] = evidence._asdict() | {"text": context.note_text[evidence.start : evidence.end]}
            if score:
                prediction.scores[label], prediction.details[label] = score, _get_status(score)
        if score and (score >= DEFAULT_THRESHOLD or score == prediction.scores[label]):
            prediction.evidence.setdefault(label, []).append(evidence)
    # An output row lists evidence for positive labels only, so the evidence for the others is a detail.
    prediction.details["evidence"] = {
        label: passage for label, passage in passages.items() if prediction.scores.get(label, 0) < DEFAULT_THRESHOLD
    }
    return prediction


def _score_matches(
    matches: Iterable[RuleMatch[FindingRule]], cues: Mapping[str, Cue]
) -> Iterator[tuple[float, RuleMatch[FindingRule]]]:
    for match in matches:
        certainty = "absent" if match.is_resolved(cues) else match.get_certainty(cues)
        if certainty == "absent" or (certainty != "query" and "historical" not in match.flags):
            yield min(SCORES[certainty], match.rule.score), match


def _get_status(score: float) -> str:
    return "present" if score >= SCORES["present"] else "probable" if score >= DEFAULT_THRESHOLD else "possible"
