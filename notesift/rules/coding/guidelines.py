"""The outpatient coding guidelines: select a report's codes from its candidates."""

from collections import defaultdict
from dataclasses import replace
from operator import attrgetter

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.rules.coding import candidates as scoring
from notesift.rules.coding.candidates import CodeCandidate, Report, build_candidates
from notesift.rules.coding.codebook import Codebook, list_prefixes
from notesift.rules.coding.schema import SitePath

_MAX_PASSAGES = 3


def assign_codes(report: Report, codebook: Codebook) -> Prediction:
    candidates, negated_codes = build_candidates(report, codebook)
    if not candidates:
        return Prediction()
    if negated_codes:
        _cap_negated_order_diagnoses(candidates, negated_codes, report)
        _cap_negated_indications(candidates, negated_codes)
    _apply_injury_codes(candidates, codebook)
    _resolve_followed_conditions(candidates, codebook)
    _include_explanatory_findings(candidates, codebook)
    positive = _select_positive(candidates) or _select_fallback(candidates)
    if len(positive) > 1:
        if combined := _build_combination_candidates(positive, codebook):
            candidates += combined
            positive = _select_positive(candidates)
        _drop_superseded(positive, codebook)
        _drop_excluded(_select_positive(positive), codebook)
    return _build_prediction(candidates)


def _select_positive(candidates: list[CodeCandidate]) -> list[CodeCandidate]:
    return [candidate for candidate in candidates if candidate.score >= DEFAULT_THRESHOLD]


def _cap_negated_order_diagnoses(candidates: list[CodeCandidate], negated_codes: set[str], report: Report) -> None:
    """A diagnosis in the imaging order is never coded if the exam denies it."""
    for candidate in candidates:
        if (
            candidate.rule_code in negated_codes
            and candidate.score == scoring.STATED
            and report.in_order[candidate.match.context.token_start]
        ):
            candidate.score, candidate.fallback_priority = scoring.UNCONFIRMED, scoring.NO_FALLBACK


def _cap_negated_indications(candidates: list[CodeCandidate], negated_codes: set[str]) -> None:
    """A referring diagnosis that the exam denies is coded only if no symptom is given as the reason."""
    contradicted = [
        candidate
        for candidate in candidates
        if candidate.rule_code in negated_codes
        and candidate.score == scoring.STATED
        and candidate.match.context.section in scoring.INDICATION
    ]
    if contradicted and any(
        candidate.score == scoring.REASON and candidate.match.rule.kind == "symptom" for candidate in candidates
    ):
        for candidate in contradicted:
            candidate.score = scoring.UNCONFIRMED


def _apply_injury_codes(candidates: list[CodeCandidate], codebook: Codebook) -> None:
    """Bleeding in the head after a fall is an injury, whichever section mentions the fall."""
    if [candidate for candidate in candidates if not candidate.match.flags and candidate.match.rule.accident]:
        for candidate in candidates:
            if code := codebook.get_injury_code(candidate.code):
                candidate.code = codebook.select_codes(code, candidate.condition)[0]


def _resolve_followed_conditions(candidates: list[CodeCandidate], codebook: Codebook) -> None:
    """A "history of" reflux is what the exam follows, unless the exam has another reason and does not find it."""
    if followed := [candidate for candidate in candidates if candidate.fallback_priority == scoring.FOLLOWED]:
        confirmed_codes = {candidate.code for candidate in candidates if candidate.score == scoring.CONCLUDED}
        other_reason = any(candidate.score in (scoring.STATED, scoring.REASON) for candidate in candidates)
        for candidate in followed:
            if other_reason and candidate.code not in confirmed_codes:
                history_code = codebook.get_history_code(candidate.code)
                candidates.append(replace(candidate, code=history_code, score=scoring.BACKGROUND))
            else:
                candidate.score = scoring.BACKGROUND


def _include_explanatory_findings(candidates: list[CodeCandidate], codebook: Codebook) -> None:
    """A minor finding of the impression counts if it may explain a symptom there, as spondylosis may back pain."""
    for finding in candidates:
        is_minor = finding.fallback_priority == scoring.IN_IMPRESSION and finding.match.rule.kind == "incidental"
        if (
            is_minor
            and finding.site
            and any(
                symptom.score == scoring.REASON
                and symptom.site
                and codebook.select_superseded(finding.code, [symptom.code])
                and codebook.is_related_site(finding.site, symptom.site)
                for symptom in candidates
            )
        ):
            finding.score = scoring.BACKGROUND


def _select_fallback(candidates: list[CodeCandidate]) -> list[CodeCandidate]:
    max_priority = max(candidate.fallback_priority for candidate in candidates)
    selected = [
        candidate for candidate in candidates if candidate.fallback_priority == max_priority != scoring.NO_FALLBACK
    ]
    for candidate in selected:
        candidate.score = scoring.FALLBACK
    return selected


def _build_combination_candidates(positive: list[CodeCandidate], codebook: Codebook) -> list[CodeCandidate]:
    """Return candidates for combination codes, and mark their components as superseded."""
    combined: list[CodeCandidate] = []
    codes = {candidate.code for candidate in positive}
    if not (indices := [index for code in codes for index in codebook.find_combinations(code)]):
        return combined
    prefixes = set().union(*map(list_prefixes, codes))
    for code, replaced_parts, required_parts in map(codebook.combinations.__getitem__, sorted(set(indices))):
        if any(map(prefixes.isdisjoint, replaced_parts)) or any(map(prefixes.isdisjoint, required_parts)):
            continue
        components = [
            candidate
            for part in replaced_parts
            for candidate in positive
            if not list_prefixes(candidate.code).isdisjoint(part)
        ]
        # The first component is the one whose attributes the combination code subdivides by.
        specific_code = codebook.select_codes(code, components[0].condition)[0]
        for component in _select_positive(components):
            combined.append(replace(component, code=specific_code))
            component.score = scoring.SUPERSEDED
        positive = _select_positive(positive + combined)
        prefixes = set().union(*(list_prefixes(candidate.code) for candidate in positive))
    return combined


def _drop_superseded(positive: list[CodeCandidate], codebook: Codebook) -> None:
    """Supersede explained symptoms, history codes of current conditions, and less specific codes."""
    codes = {candidate.code for candidate in positive}
    explained_at: dict[str, set[SitePath]] = defaultdict(set)
    specific_codes: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for code, site in {(item.code, item.site) for item in positive if item.match.rule.kind != "incidental"}:
        for other in codebook.select_superseded(code, codes):
            explained_at[other].add(site)
    for candidate in positive:
        rule, site = candidate.match.rule, candidate.site
        if (refined_id := rule.refines) or site:
            for ancestor in (*(site if refined_id else site[1:]), None):
                specific_codes[refined_id or rule.id, ancestor].add(candidate.rule_code)
    for candidate in positive:
        site, explaining_sites = candidate.site, explained_at.get(candidate.code)
        refinements = specific_codes and specific_codes.get((candidate.match.rule.id, site[0] if site else None))
        if (refinements and refinements != {candidate.rule_code}) or (
            explaining_sites and any(codebook.is_related_site(site, other) for other in explaining_sites)
        ):
            candidate.score = scoring.SUPERSEDED


def _drop_excluded(positive: list[CodeCandidate], codebook: Codebook) -> None:
    """Keep one of each two codes that cannot be given together."""
    scores = {candidate.code: candidate.score for candidate in sorted(positive, key=attrgetter("score"))}
    for code, score in list(scores.items()):
        for other, other_score in scores.items():
            if (exclusion := codebook.get_exclusion(other, code)) and (
                exclusion == "always" or other_score > score or (other_score == score and exclusion == "unless_lower")
            ):
                del scores[code]
                break
    for candidate in positive:
        if candidate.code not in scores:
            candidate.score = scoring.SUPERSEDED


def _build_prediction(candidates: list[CodeCandidate]) -> Prediction:
    scores: dict[str, float] = {}
    evidence: dict[str, list[Evidence]] = {}
    for candidate in sorted(candidates, key=attrgetter("score"), reverse=True):
        code, (context, rule, _) = candidate.code, candidate.match
        if code not in scores:
            scores[code], evidence[code] = (
                candidate.score,
                [Evidence(context.passage_start, context.passage_end, rule.id)],
            )
        elif candidate.score >= min(scores[code], DEFAULT_THRESHOLD):
            passages = evidence[code]
            if len(passages) < _MAX_PASSAGES and all(passage.start != context.passage_start for passage in passages):
                passages.append(Evidence(context.passage_start, context.passage_end, rule.id))
    return Prediction(scores, evidence)
