"""Resolve the anatomical site of a site-dependent condition, such as a fracture, pain or a mass."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from notesift.nlp.arrays import IntArray, expand_ranges
from notesift.nlp.concepts.vocabulary import compute_stems
from notesift.nlp.matcher import Matcher
from notesift.nlp.phrases import Spans, select_longest
from notesift.nlp.segmentation import Segmentation, SpanContext
from notesift.rules.coding.schema import CodeRule, Site, SitePath
from notesift.rules.engine import RuleMatch
from notesift.rules.section_filters import mask_sections

_MAX_SITES = 6
"""The number of sites examined on each side of a condition, which bounds the cost of a long list."""
_MAX_MODIFIER_GAP, _MAX_COMPLEMENT_GAP, _MAX_LIST_GAP, _MAX_TITLE_LENGTH = 2, 10, 5, 16
"""In tokens: from a site to its condition, from a condition to its site, between listed sites, and an exam's title."""
_EXAM_SECTIONS = ("examination", "technique")
_REPORT_SECTIONS = frozenset({None, "examination", "indication", "findings", "impression"})
_BREAK = re.compile(r"[;.]\s|\b(?:and|or|with|without|no|not|but|after|radiat\w+|due|status|for|history)\b", re.I)
_NOT_MODIFIER = re.compile(rf"{_BREAK.pattern}|[,:]|\b(?:of|in|to|is|are)\b", re.I)
_LISTING = re.compile(r"(?:\s*\w+)?\s*(?:[,/&]|\band\b)(?!.*\b(?:with|no|is|are|an?)\b)|\s*-?\s*$", re.I | re.S)
_COPULA = re.compile(
    r"(?:\s+[\w-]+){0,2}:?\s+(?:is|are|was|were|appears?|remains?|looks?|ha(?:s|ve)(?: been| become)?)"
    r"\s(?:\s*[\w-]+,?\s){0,4}\s*|:\s*(?:\w+ly\s+)?",
    re.I,
)


class SiteMention(NamedTuple):
    token_start: int
    token_end: int
    start: int
    end: int
    sentence: int
    path: SitePath


SiteCode = tuple[str, SiteMention]
"""A code, and the site that it was selected for."""


class SiteFinder:
    def __init__(self, sites: Sequence[Site]) -> None:
        self._matcher = Matcher(sites, inflected=True)
        self._is_conditional = np.array([pairs[0][1] is not None for pairs in self._matcher.phrase_patterns], bool)
        self._site_stems = {compute_stems(phrase) for site in sites for phrase in site.phrases}
        self._site_paths: dict[str, SitePath] = {}
        for site in sites:
            ancestors = self._site_paths[site.part_of] if site.part_of else ()
            self._site_paths[site.id] = (site.id, *ancestors, site.region) if site.region else (site.id, *ancestors)

    def is_site(self, text: str) -> bool:
        return compute_stems(text) in self._site_stems

    def find_site_codes(
        self,
        segmentation: Segmentation,
        notes: Sequence[Sequence[RuleMatch[CodeRule]]],
        exam_sites: Sequence[list[SiteMention]],
    ) -> dict[int, list[SiteCode]]:
        """The codes of the site-dependent matches, keyed by first token index. A match with none may have no key."""
        token_starts = [match.context.token_start for matches in notes for match in matches if match.rule.at]
        if not token_starts:
            return {}
        sentences: dict[int, list[SiteMention]] = {}
        for mention in self._find_site_mentions(segmentation, segmentation.expand_to_sentences(np.array(token_starts))):
            sentences.setdefault(mention.sentence, []).append(mention)
        get_report_sites = cache(partial(self._find_report_sites, segmentation))
        codes_by_token = {}
        for matches, exam in zip(notes, exam_sites, strict=True):
            for index, (context, rule, _) in enumerate(matches):
                if not rule.at or (rule.site_scope == "phrase" and context.sentence not in sentences):
                    continue
                phrase_sites: list[SiteMention] = []
                codes: list[SiteCode] = []
                if nearby_mentions := sentences.get(context.sentence, []):
                    position = bisect_left(nearby_mentions, (context.token_start,))
                    nearby_mentions = nearby_mentions[max(position - _MAX_SITES, 0) : position + _MAX_SITES]
                    phrase_sites = _find_phrase_sites(matches, index, nearby_mentions)
                    codes = _map_sites_to_codes(rule, phrase_sites)
                # If the phrase has a site for which the rule has no code, a more distant site must not replace it.
                if not codes and rule.site_scope != "phrase" and all(len(site.path) == 1 for site in phrase_sites):
                    distant_sites = _sort_by_distance(context, nearby_mentions)
                    if rule.site_scope != "sentence" and context.section in _REPORT_SECTIONS:
                        distant_sites += exam if rule.site_scope == "exam" else get_report_sites(context.note)
                    codes = _select_most_specific(_map_sites_to_codes(rule, distant_sites))
                codes_by_token[context.token_start] = codes
        return codes_by_token

    def _find_site_mentions(self, segmentation: Segmentation, within: IntArray) -> list[SiteMention]:
        spans, phrases = self._matcher.find_phrases(segmentation, within)
        is_match = ~self._is_conditional[phrases]
        if not is_match.all():
            contexts = segmentation.build_contexts(spans[~is_match])
            predicates = (self._matcher.phrase_patterns[phrase][0][1] for phrase in phrases[~is_match].tolist())
            is_match[~is_match] = [
                bool(test and test(context)) for test, context in zip(predicates, contexts, strict=True)
            ]
            spans, phrases = spans[is_match], phrases[is_match]
        longest = select_longest(spans)
        spans = spans[longest]
        _, starts, ends = segmentation.get_offsets(spans)
        sentences = segmentation.sentence[spans.start].tolist()
        positions = zip(spans.start.tolist(), spans.end.tolist(), starts, ends, sentences, strict=True)
        sites = (self._matcher.phrase_patterns[phrase][0][0] for phrase in phrases[longest].tolist())
        return [
            SiteMention(*position, self._site_paths[site_id])
            for position, site in zip(positions, sites, strict=True)
            for site_id in site.means or (site.id,)
        ]

    def _find_report_sites(self, segmentation: Segmentation, note: int) -> list[SiteMention]:
        tokens = np.arange(*segmentation.tokens.note.searchsorted([note, note + 1]))
        return list({mention.path: mention for mention in self._find_site_mentions(segmentation, tokens)}.values())

    def find_exam_sites(self, segmentation: Segmentation) -> list[list[SiteMention]]:
        """For each note, the examined sites: the first sites under the exam's heading, or else in its first words."""
        tokens, sections = segmentation.tokens, segmentation.sections
        note_starts = tokens.note.searchsorted(np.arange(len(tokens.texts) + 1))
        is_exam_section = mask_sections(segmentation, _EXAM_SECTIONS)
        exams: list[list[SiteMention]] = [[] for _ in tokens.texts]
        for spans in (
            Spans(sections.heading.end[is_exam_section], sections.end[is_exam_section]),
            Spans(note_starts[:-1], note_starts[1:]),
        ):
            for mention in self._find_site_mentions(
                segmentation, expand_ranges(spans.start, np.minimum(spans.end, spans.start + _MAX_TITLE_LENGTH))
            ):
                if len(sites := exams[tokens.note[mention.token_start]]) < 2:
                    sites.append(mention)
        return exams


def _find_phrase_sites(
    matches: Sequence[RuleMatch[CodeRule]], index: int, nearby_mentions: Sequence[SiteMention]
) -> list[SiteMention]:
    """The sites in a match's noun phrase: "knee and hip pain", "pain in the knee", "the knee is painful"."""
    context, rule, _ = matches[index]
    text = context.note_text
    previous_end = matches[index - 1].context.token_end if index else 0
    next_context = matches[index + 1].context if index + 1 < len(matches) else None
    before, inside, after = [], [], []
    for mention in nearby_mentions:
        if mention.token_end <= context.token_start:
            if mention.token_start >= previous_end:
                before.append(mention)
        elif mention.token_start < context.token_end:
            inside.append(mention)
        elif (
            not next_context or mention.token_end < next_context.token_start
        ):  # A site directly before the next condition belongs to that condition.
            after.append(mention)

    phrase_sites = []
    if before and (
        _COPULA.fullmatch(text, before[-1].end, context.start)
        or (
            context.token_start - before[-1].token_end <= _MAX_MODIFIER_GAP
            and not _NOT_MODIFIER.search(text, before[-1].end, context.start)
        )
    ):
        phrase_sites = _select_coordinated_sites(before[::-1], text)
    if (
        after
        and after[0].token_start - context.token_end <= _MAX_COMPLEMENT_GAP
        and not _BREAK.search(text, context.end, after[0].start)
    ):
        # A second site may only narrow the first, as in "spine fracture at L1".
        site_codes = _map_sites_to_codes(rule, phrase_sites)
        phrase_sites += [
            site
            for site in _select_coordinated_sites(after, text)
            if not site_codes or phrase_sites[0].path[0] in site.path
        ]
    return phrase_sites + inside


def _select_coordinated_sites(sites: Sequence[SiteMention], text: str) -> list[SiteMention]:
    """The first site, and the sites coordinated or nested with it: "the upper lobe of the lung"."""
    coordinated = [sites[0]]
    for previous, other in pairwise(sites):
        left, right = sorted((previous, other))
        nested = previous.path[0] in other.path or other.path[0] in previous.path
        if right.token_start - left.token_end > _MAX_LIST_GAP or not (
            nested or _LISTING.match(text[left.end : right.start])
        ):
            break
        coordinated.append(other)
    return coordinated


def _sort_by_distance(context: SpanContext, nearby_mentions: Sequence[SiteMention]) -> list[SiteMention]:
    """The sites before `context`, nearest first, then the sites after it."""
    position = bisect_left(nearby_mentions, (context.token_start,))
    return [*reversed(nearby_mentions[:position]), *nearby_mentions[position:]]


def _select_most_specific(coded: list[SiteCode]) -> list[SiteCode]:
    """The first, or a later one that is part of it: "Shoulder: a fracture runs through the distal clavicle"."""
    nested = [pair for pair in coded if coded[0][1].path[0] in pair[1].path]
    return [max(nested, key=lambda pair: len(pair[1].path))] if coded else []


def _map_sites_to_codes(rule: CodeRule, sites: Iterable[SiteMention]) -> list[SiteCode]:
    coded = []
    for site in sites:
        for part in site.path:
            if part in rule.at:
                coded += [(rule.at[part], site)] if rule.at[part] else []
                break
    return coded
