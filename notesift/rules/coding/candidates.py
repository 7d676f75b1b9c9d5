"""Score each match independently, from its kind, section, certainty and temporality."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from notesift.nlp.arrays import BoolArray
from notesift.nlp.rulebook import Cue
from notesift.rules.coding.attributes import BatchAttributes, Condition
from notesift.rules.coding.codebook import Codebook
from notesift.rules.coding.concepts import CONCEPT_RULE_PREFIX
from notesift.rules.coding.schema import CodeRule, SitePath
from notesift.rules.coding.sites import SiteCode, SiteMention
from notesift.rules.engine import RuleMatch

INDICATION = frozenset({"indication", "chief_complaint", "present_illness", "past_history", "examination"})
IMPRESSION = frozenset({"impression", "diagnoses", "assessment_and_plan"})

# Scores: those that are coded at the default threshold, then those that are not.
CONCLUDED, STATED, REASON, BACKGROUND, FALLBACK = 0.95, 0.85, 0.8, 0.65, 0.55
UNCONFIRMED, PROBABLE, INCIDENTAL, SUPERSEDED, POSSIBLE, QUERIED = 0.45, 0.4, 0.35, 0.3, 0.2, 0.1
_UNCERTAIN_SCORES = {"probable": PROBABLE, "either": POSSIBLE, "possible": POSSIBLE, "query": QUERIED}

# Fallback priorities: if no candidate reaches the threshold, those with the highest priority are coded.
NO_FALLBACK, PAST, ENCOUNTER, IN_FINDINGS, IN_IMPRESSION, FOLLOWED = range(6)
_MAX_NEARBY_DISTANCE = 60
"""The number of characters next to a condition that are searched for cues."""
_ESTABLISHED = re.compile(r"(?:\b(?:known|with|has|s/p|f/u|follow[ -]?up)\b|\bw/)(?:(?!//|\bfor\b)[^,;?])*$")
"""Matches the text before a diagnosis that an order's question states as a fact: "f/u known pneumothorax"."""


@dataclass(slots=True)
class Report:
    matches: Sequence[RuleMatch[CodeRule]]
    site_codes: Mapping[int, list[SiteCode]]
    exam_sites: Sequence[SiteMention]
    attributes: BatchAttributes
    has_impression: bool
    """If true, a condition that appears only in the findings is incidental."""
    request_end: int | None
    """Text under no heading is the indication before this token index, and findings after it. If None, it is both."""
    in_order: BoolArray
    """A mask of the batch's tokens in the condition or the question of an imaging order."""
    in_question: BoolArray
    """A mask of the batch's tokens in the question."""
    cues: Mapping[str, Cue]


@dataclass(slots=True)
class CodeCandidate:
    """A code that one match supports."""

    code: str
    score: float
    match: RuleMatch[CodeRule]
    site: SitePath
    condition: Condition
    rule_code: str
    """The code before the attributes refined it."""
    fallback_priority: int = NO_FALLBACK


def build_candidates(report: Report, codebook: Codebook) -> tuple[list[CodeCandidate], set[str]]:
    """Return all candidates, and the rule codes that are negated outside the indication."""
    candidates, negated_codes = [], set()
    match_non_condition = codebook.guidelines.not_a_condition.match
    for match in report.matches:
        context, rule, flags = match
        certainty = "present"
        if flags:
            if "hypothetical" in flags or "family" in flags:
                continue
            certainty = match.get_certainty(report.cues)
        site_codes = report.site_codes.get(context.token_start, ())
        coded_sites = site_codes or ((rule.label, None),)
        if certainty == "absent":
            if context.section not in INDICATION:
                negated_codes.update([rule_code for rule_code, _ in coded_sites])
            continue
        following = context.note_text[context.end : min(context.end + _MAX_NEARBY_DISTANCE, context.passage_end)]
        if match_non_condition(following.lower().lstrip()):
            continue
        is_request = context.section == "examination" or report.in_question[context.token_start]
        if is_request and certainty == "present" and _is_queried(match):
            certainty = "query"
        for rule_code, site in coded_sites:
            condition = Condition(report.attributes, context, site, site_codes, report.exam_sites)
            path = site.path if site else ()
            for code in codebook.select_codes(rule_code, condition):
                if certainty == "present":
                    code, score, priority = _score_definite_match(code, match, report, codebook)
                else:
                    score, priority = _UNCERTAIN_SCORES[certainty], NO_FALLBACK
                if code:
                    candidates.append(CodeCandidate(code, score, match, path, condition, rule_code, priority))
    return candidates, negated_codes


def _is_queried(match: RuleMatch[CodeRule]) -> bool:
    """Whether an order or an exam's title asks about its `match`: "REASON: pneumonia", "EXAM: DVT study"."""
    return (
        match.rule.kind in ("diagnosis", "incidental")
        and "historical" not in match.flags
        and not _ESTABLISHED.search(match.context.before)
    )


def _score_definite_match(
    code: str, match: RuleMatch[CodeRule], report: Report, codebook: Codebook
) -> tuple[str, float, int]:
    context, rule, flags = match
    section, kind = context.section, rule.kind
    end = report.request_end
    in_indication = section in INDICATION or (section is None and context.token_start < (end or 0))
    in_request = in_indication or (section is None and end is None) or section == "diagnoses"
    is_codable = in_indication or (in_request and not report.has_impression)
    if kind == "last_resort":
        return code, QUERIED, ENCOUNTER if in_request or section in IMPRESSION else NO_FALLBACK
    if flags and match.is_resolved(report.cues):
        return (code, UNCONFIRMED, PAST) if kind == "diagnosis" else (code, QUERIED, NO_FALLBACK)
    if kind == "status" and codebook.guidelines.planned.search(context.passage) and "historical" not in flags:
        return code, QUERIED, NO_FALLBACK
    history_code = codebook.get_history_code(code)
    if history_code == code and "historical" in flags and rule.id.startswith(CONCEPT_RULE_PREFIX):
        return code, UNCONFIRMED, PAST  # No table says whether this condition lasts.
    if history_code != code and _is_past(match, codebook):
        if is_codable and code.startswith(codebook.relations.followed):
            return code, UNCONFIRMED, FOLLOWED
        # An old infarct of the heart has a diagnosis code, where other past conditions have a V or Z code.
        is_diagnosis = section in IMPRESSION and not history_code.startswith(("V", "Z"))
        return (
            history_code,
            BACKGROUND if is_codable or is_diagnosis else INCIDENTAL,
            PAST if section in IMPRESSION else NO_FALLBACK,
        )
    if kind == "diagnosis":
        if section in IMPRESSION:
            return code, CONCLUDED, NO_FALLBACK
        return code, STATED if in_indication or not report.has_impression else INCIDENTAL, IN_FINDINGS
    if kind in ("symptom", "reason") and in_request:
        return code, REASON, NO_FALLBACK
    if kind == "reason":
        return code, QUERIED, NO_FALLBACK
    if is_codable:
        return code, BACKGROUND, NO_FALLBACK
    return code, INCIDENTAL, IN_IMPRESSION if section in IMPRESSION or not report.has_impression else NO_FALLBACK


def _is_past(match: RuleMatch[CodeRule], codebook: Codebook) -> bool:
    context, guidelines = match.context, codebook.guidelines
    before = context.before[-_MAX_NEARBY_DISTANCE:]
    if "historical" in match.flags:
        return not (guidelines.ongoing.search(before) or guidelines.treated.search(context.after))
    past_cue = guidelines.past_after.match(context.after) or guidelines.past_before.search(before)
    return bool(past_cue) and not guidelines.planned.search(context.passage)
