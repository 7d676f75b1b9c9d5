"""The coder: match conditions, resolve their sites and attributes, and apply the coding guidelines."""

from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from typing import ClassVar

import numpy as np

from notesift.models.base import Prediction
from notesift.nlp.arrays import IntArray, find_next_position
from notesift.nlp.phrases import Spans
from notesift.nlp.pipeline import Batch
from notesift.nlp.revisions import remove_retracted
from notesift.nlp.segmentation import Segmentation, normalize_text, to_spans
from notesift.rules.coding.attributes import BatchAttributes
from notesift.rules.coding.candidates import IMPRESSION, Report
from notesift.rules.coding.codebook import Codebook
from notesift.rules.coding.concepts import CONCEPT_RULE_PREFIX, ConceptCoder
from notesift.rules.coding.guidelines import assign_codes
from notesift.rules.coding.schema import CodeRule, CodingFile
from notesift.rules.coding.sites import SiteCode, SiteFinder
from notesift.rules.engine import RuleMatch, RuleSet
from notesift.rules.linking import MentionMatcher
from notesift.rules.model import RuleModel
from notesift.rules.schema import RuleFile
from notesift.rules.section_filters import (
    NON_REPORT_SECTIONS,
    find_tokens_outside_sections,
    list_revised_notes,
    mask_sections,
    select_order_diagnoses,
    select_order_fields,
    select_question_tokens,
    select_section_tokens,
)
from notesift.terminology.hierarchy import Hierarchy, get_category

type Matches = list[RuleMatch[CodeRule]]

_SKIPPED_SECTIONS = NON_REPORT_SECTIONS | {"hospital_course"}
_FINDINGS_EQUIVALENT_SECTIONS = frozenset({"procedure", "results", "technique", "comparison"})
"""Read only where there is no impression."""
_MAX_CROSS_REFERENCE_LENGTH = 12
"""In tokens, for an impression that only refers to the findings."""


class Coder(RuleModel):
    """A subclass sets `schema` and `hierarchy` for its code system."""

    hierarchy: ClassVar[Hierarchy]

    def compile_rules(self, file: RuleFile) -> Iterable[str]:
        assert isinstance(file, CodingFile)
        self.codebook = Codebook(file, self.hierarchy)
        self._rules = RuleSet(file.rules, file)
        self._mention_matcher = MentionMatcher(file.rules, ConceptCoder(self.codebook).find_rule)
        self._site_finder = SiteFinder(file.sites)
        return self.codebook.codes

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        segmentation = batch.segmentation
        with_impression = self._find_notes_with_impression(segmentation)
        exam_sites = self._site_finder.find_exam_sites(segmentation)
        notes, enclosing = self._find_matches(batch, _find_readable_tokens(segmentation, with_impression))
        site_codes = self._site_finder.find_site_codes(segmentation, notes, exam_sites)
        # Assertion dominates the run time, so it runs only on matches that have a code.
        notes = [_select_coded_matches(matches, enclosing, site_codes) for matches in notes]
        coded_matches = [match for matches in notes for match in matches]
        for match, flags in zip(
            coded_matches, batch.compute_flags(to_spans([match.context for match in coded_matches])), strict=True
        ):
            if flags:
                match.flags.update(flags)
        attributes = BatchAttributes(self.codebook.lexicon, segmentation, coded_matches)
        for note in list_revised_notes(segmentation):
            notes[note] = remove_retracted(segmentation, notes[note], partial(_get_codes, site_codes))
        in_question = select_question_tokens(segmentation)
        in_order = in_question | select_section_tokens(segmentation, select_order_fields(segmentation, "condition"))
        cues, request_ends = batch.pipeline.rulebook.index_cues(), _find_request_ends(segmentation, with_impression)
        predictions = [
            assign_codes(
                Report(
                    matches,
                    site_codes,
                    exam_sites[note],
                    attributes,
                    note in with_impression,
                    request_ends[note],
                    in_order,
                    in_question,
                    cues,
                ),
                self.codebook,
            )
            for note, matches in enumerate(notes)
        ]
        get_title, select_labels = self.codebook.get_title, self.task.policy.select_labels
        for prediction in predictions:
            prediction.details["titles"] = {code: get_title(code) for code in select_labels(prediction.scores)}
        return predictions

    def _find_matches(self, batch: Batch, within: IntArray) -> tuple[list[Matches], dict[int, RuleMatch[CodeRule]]]:
        """Return each note's phrase and mention matches, and by token, the mention matches that overlap a phrase."""
        notes = self._rules.find_matches(batch, within)
        contexts = [match.context for matches in notes for match in matches]
        enclosing: dict[int, RuleMatch[CodeRule]] = {}
        extended_notes = set()
        for match, overlaps in self._mention_matcher.find_matches(batch, within, contexts):
            if overlaps:
                enclosing |= dict.fromkeys(range(match.context.token_start, match.context.token_end), match)
            elif not self._site_finder.is_site(match.context.text):
                # The linker expands "hip and knee pain" to a mention "hip", which the site finder already covers.
                notes[match.context.note].append(match)
                extended_notes.add(match.context.note)
        for note in extended_notes:
            notes[note].sort(key=attrgetter("context.token_start"))
        return notes, enclosing

    def _find_notes_with_impression(self, segmentation: Segmentation) -> set[int]:
        """The indices of the notes whose impression is more than a reference to the findings."""
        sections = segmentation.sections
        is_impression = mask_sections(segmentation, IMPRESSION) & ~select_order_diagnoses(segmentation)
        bodies = Spans(sections.heading.end + 1, sections.end)
        bodies = bodies[is_impression & (bodies.start < bodies.end)]
        find_reference = self.codebook.guidelines.see_findings.search
        return {
            note
            for note, start, end, length in zip(
                *segmentation.get_offsets(bodies), bodies.end - bodies.start, strict=True
            )
            if length > _MAX_CROSS_REFERENCE_LENGTH
            or not find_reference(normalize_text(segmentation.tokens.texts[note][start:end]))
        }


def _get_codes(site_codes: dict[int, list[SiteCode]], match: RuleMatch[CodeRule]) -> tuple[str, ...]:
    return tuple(code for code, _ in site_codes.get(match.context.token_start, ())) or (match.rule.label,)


def _select_coded_matches(
    matches: Matches, enclosing: dict[int, RuleMatch[CodeRule]], site_codes: dict[int, list[SiteCode]]
) -> Matches:
    """Drop the matches with no code. A longer mention replaces one with no site, if its code is in another category."""
    selected: Matches = []
    for match in matches:
        start, rule = match.context.token_start, match.rule
        if site_codes.get(start):
            selected.append(match)
        elif (
            (longer := enclosing.get(start))
            and rule.kind != "hidden"
            and get_category(longer.rule.label) not in ("", get_category(rule.label))
        ):
            if rule.label and longer.rule.id.startswith(CONCEPT_RULE_PREFIX):
                # The rule's kind is more reliable than one derived from a concept's type.
                longer = longer._replace(rule=longer.rule.model_copy(update={"kind": rule.kind}))
            if not selected or selected[-1].context is not longer.context:
                selected.append(longer)
        elif rule.label:
            selected.append(match)
    return selected


def _find_readable_tokens(segmentation: Segmentation, with_impression: set[int]) -> IntArray:
    tokens = find_tokens_outside_sections(segmentation, _SKIPPED_SECTIONS)
    section_notes = segmentation.tokens.note[segmentation.sections.heading.start]
    is_redundant = mask_sections(segmentation, _FINDINGS_EQUIVALENT_SECTIONS) & np.isin(
        section_notes, list(with_impression)
    )
    return tokens[~select_section_tokens(segmentation, is_redundant)[tokens]]


def _find_request_ends(segmentation: Segmentation, with_impression: set[int]) -> list[int | None]:
    """For each note, the token index before which text under no heading is the request; None if it may be anywhere.

    That is the heading of the indication, else that of the findings, else the second sentence before an impression.
    """
    tokens, starts = segmentation.tokens, segmentation.sections.heading.start
    bounds = tokens.note.searchsorted(np.arange(len(tokens.texts) + 1))
    indications, findings, second_sentences = (
        find_next_position(positions, bounds[:-1], len(tokens)).tolist()
        for positions in (
            starts[mask_sections(segmentation, ["indication"])],
            starts[mask_sections(segmentation, ["findings"])],
            segmentation.sentences.end - 1,
        )
    )
    return [
        min(indication, finding) if min(indication, finding) < end else second + 1 if note in with_impression else None
        for note, (indication, finding, second, end) in enumerate(
            zip(indications, findings, second_sentences, bounds[1:].tolist(), strict=True)
        )
    ]
