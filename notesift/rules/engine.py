"""Match rules against a batch, apply their score caps, and aggregate the matches into predictions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.nlp.arrays import IntArray
from notesift.nlp.assertion import AssertionFlags
from notesift.nlp.matcher import Predicate
from notesift.nlp.patterns import Flag
from notesift.nlp.phrases import select_longest
from notesift.nlp.pipeline import Batch
from notesift.nlp.rulebook import Certainty, Cue
from notesift.nlp.segmentation import CONTEXT_CHARACTERS, SpanContext, normalize_text
from notesift.rules.matching import RuleMatcher, compile_context_predicate
from notesift.rules.schema import Rule, RuleFile

_CLAUSE_BREAK = re.compile(r"[,;()]|\b(?:and|but|so|is|was|remains?|now|he|she|pt|patient|who|per|given)\b")
_MAX_CUE_DISTANCE = 30
_DEFAULT_OPTIONS = RuleFile()


class RuleMatch[R: Rule](NamedTuple):
    context: SpanContext
    rule: R
    flags: AssertionFlags

    def get_certainty(self, cues: Mapping[str, Cue]) -> Certainty | Literal["present", "absent"]:
        """Grade the match by its flags. `cues` maps the pipeline's cue ids to cues."""
        if "negated" in self.flags:
            return "absent"
        if trigger := self.flags.get("uncertain"):
            return cues[trigger.rule].certainty if trigger.rule in cues else "possible"
        return "present"

    def is_resolved(self, cues: Mapping[str, Cue]) -> bool:
        trigger = self.flags.get("historical")
        return trigger is not None and trigger.rule in cues and cues[trigger.rule].resolved


class RuleSet[R: Rule]:
    def __init__(self, rules: Sequence[R], file: RuleFile = _DEFAULT_OPTIONS, *, all_flags: bool = False) -> None:
        """`file` provides the score caps and matching options.

        Assertion is expensive, so without `all_flags` a match has flags only if its rule or a score cap reads them.
        """
        self._matcher = RuleMatcher(rules, inflected=file.inflected)
        caps = [(cap, compile_context_predicate(cap)) for cap in sorted(file.score_caps, key=lambda cap: cap.score)]
        # Keyed by object identity: rule ids need not be unique, and hashing a rule is slow.
        self._caps_by_rule = {
            id(rule): [
                (cap, cap.adjacent_flag, predicate)
                for cap, predicate in caps
                if cap.score < rule.score and cap.selects_rule(rule)
            ]
            for rule in rules
        }
        self._reads_flags = np.array(
            [
                all_flags or bool(rule.unless or rule.flagged)
                or any(cap.adjacent_flag for cap, _ in caps if cap.selects_rule(rule))
                for rule in rules
            ],
            bool,
        )  # fmt: skip
        self._rules, self._file, self._all_flags = rules, file, all_flags
        self._max_context = max([CONTEXT_CHARACTERS, *(cap.context_characters for cap in file.score_caps)])
        self._capped_rules: dict[tuple[int, str, float], R] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Rebuild on copying, since the identity keys do not survive it."""
        return partial(RuleSet, all_flags=self._all_flags), (self._rules, self._file)

    def find_matches(self, batch: Batch, within: IntArray | None = None) -> list[list[RuleMatch[R]]]:
        """Return each note's matches in text order. `within` lists the token indices at which a match can start."""
        spans, rule_indices = self._matcher.find_matches(batch, within)
        if not self._file.overlapping:
            longest = select_longest(spans)
            spans, rule_indices = spans[longest], rule_indices[longest]
        reads_flags = self._reads_flags[rule_indices]
        computed_flags = iter(batch.compute_flags(spans[reads_flags]) if reads_flags.any() else ())
        matches_by_note: list[list[RuleMatch[R]]] = [[] for _ in batch.texts]
        for context, rule, has_flags in zip(
            batch.segmentation.build_contexts(spans),
            map(self._rules.__getitem__, rule_indices.tolist()),
            reads_flags.tolist(),
            strict=True,
        ):
            flags = next(computed_flags) if has_flags else {}
            if not has_flags or (rule.unless.isdisjoint(flags) and rule.flagged.issubset(flags)):
                matches_by_note[context.note].append(RuleMatch(context, rule, flags))
        if not self._file.score_caps:
            return matches_by_note
        return [matches and self.apply_score_caps(matches) for matches in matches_by_note]

    def apply_score_caps(self, matches: Iterable[RuleMatch[R]]) -> list[RuleMatch[R]]:
        """Apply the lowest satisfied cap to each match of one note. Repeated text is evaluated once."""
        cache: dict[object, R] = {}
        capped = []
        span, span_results = None, dict[Predicate, bool]()
        for match in matches:
            context = match.context
            start, end = context.start, context.end
            if span != (start, end):
                span, span_results = (start, end), {}
            key = (
                id(match.rule),
                context.section,
                context.note_text[max(start - self._max_context, 0) : start],
                context.note_text[start : end + self._max_context],
                (context.passage_start - start, end - start, context.passage_end - start),
                *((flag, cue.start - start, cue.end - start) for flag, cue in match.flags.items()),
            )
            if key not in cache:
                cache[key] = self._apply_lowest_cap(match, span_results).rule
            capped.append(RuleMatch(context, cache[key], match.flags))
        return capped

    def cap_score(self, match: RuleMatch[R], cap_id: str, max_score: float) -> RuleMatch[R]:
        """Return `match` with a score of at most `max_score`. If that lowers it, its rule id gains `:cap_id`."""
        if max_score >= match.rule.score:
            return match
        key = id(match.rule), cap_id, max_score
        if key not in self._capped_rules:
            changes = {"id": f"{match.rule.id}:{cap_id}", "score": max_score}
            self._capped_rules[key] = match.rule.model_copy(update=changes)
        return RuleMatch(match.context, self._capped_rules[key], match.flags)

    def _apply_lowest_cap(self, match: RuleMatch[R], span_results: dict[Predicate, bool]) -> RuleMatch[R]:
        """`span_results` memoizes the caps' predicates for the span, which several rules can match."""
        context, rule, flags = match
        for cap, adjacent_flag, predicate in self._caps_by_rule[id(rule)]:
            if adjacent_flag and not _has_adjacent_cue(context, flags, adjacent_flag):
                continue
            if predicate and predicate not in span_results:
                span_results[predicate] = predicate(context)
            if predicate is None or span_results[predicate]:
                return self.cap_score(match, cap.id, cap.score)
        return match


def _has_adjacent_cue(span: SpanContext, flags: AssertionFlags, flag: Flag) -> bool:
    """A cue's full scope suits lists of findings, but is too wide for "no events overnight, DNR"."""
    if not (cue := flags.get(flag)):
        return False
    if cue.start >= span.end and ":" in span.note_text[span.end : cue.end]:
        return False  # The cue is a field's value, possibly that of the next field on the line.
    between = normalize_text(span.note_text[min(cue.end, span.end) : max(cue.start, span.start)])
    return len(between) <= _MAX_CUE_DISTANCE and not _CLAUSE_BREAK.search(between)


def aggregate_matches[R: Rule](matches: Iterable[RuleMatch[R]], *, drop_weak_evidence: bool = False) -> Prediction:
    """Score each label by its best match, and list one passage per matching sentence, best first.

    With `drop_weak_evidence`, a match below the default threshold is evidence only if its label has no better one.
    """
    prediction = Prediction()
    seen_sentences = set()
    for context, rule, _ in sorted(matches, key=lambda match: -match.rule.score):
        best_score = prediction.scores.setdefault(rule.label, rule.score)
        if drop_weak_evidence and rule.score < min(best_score, DEFAULT_THRESHOLD):
            continue
        if (rule.label, context.sentence) not in seen_sentences:
            seen_sentences.add((rule.label, context.sentence))
            evidence = Evidence(context.passage_start, context.passage_end, rule.id)
            prediction.evidence.setdefault(rule.label, []).append(evidence)
    return prediction
