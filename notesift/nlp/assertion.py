"""Whether a span is negated, uncertain, historical, hypothetical or about a relative, and on which cue."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from notesift.errors import NotesiftError
from notesift.nlp.arrays import iter_rows
from notesift.nlp.experiencer import find_sentences_about_relatives
from notesift.nlp.fields.flags import apply_field_answers
from notesift.nlp.options import PipelineOptions, collect_stage_results, load_spacy_adapter
from notesift.nlp.patterns import FLAGS, Flag
from notesift.nlp.phrases import Spans
from notesift.nlp.retractions import apply_retractions
from notesift.nlp.rulebook import Rulebook
from notesift.nlp.scope import ScopeResolver
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import AnnotatedText, AssertionDetector, AssertionTrigger, FlagValues, SpanBatch, TextSpan

AssertionFlags = dict[Flag, AssertionTrigger]


class CueDetector:
    """The built-in `AssertionDetector`: section defaults, cues in text order, form fields, then retractions."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._scopes = ScopeResolver(rulebook)

    def detect_flags(self, spans: SpanBatch) -> list[AssertionFlags]:
        segmentation = spans.segmentation
        flags = self._detect_local_flags(segmentation, spans.token_spans)
        apply_retractions(segmentation, spans.token_spans, flags, partial(self._detect_local_flags, segmentation))
        return flags

    def _detect_local_flags(self, segmentation: Segmentation, spans: Spans) -> list[AssertionFlags]:
        flags = _get_section_defaults(segmentation, spans)
        if relatives := find_sentences_about_relatives(segmentation, spans):
            sentences = segmentation.sentence[spans.start]
            for index in np.flatnonzero(np.isin(sentences, list(relatives))).tolist():
                flags[index].setdefault("family", relatives[sentences[index]])
        for cue, trigger, span_indices in self._scopes(segmentation.scope_segmentation, spans):
            unless, cleared_flags, assigned_flags = cue.unless, cue.clears, cue.flags
            for index in span_indices:
                span_flags = flags[index]
                if not unless or unless.isdisjoint(span_flags):
                    for flag in cleared_flags:
                        span_flags.pop(flag, None)
                    for flag in assigned_flags:
                        span_flags[flag] = trigger
        apply_field_answers(segmentation, spans, flags)
        return flags


class AssertionChain:
    """Runs the built-in detector, then the detectors that the options select. A later one overrides an earlier one."""

    def __init__(self, rulebook: Rulebook, options: PipelineOptions) -> None:
        self._cue_detector = CueDetector(rulebook)
        self._detectors: list[AssertionDetector] = []
        if options.negation == "negspacy":
            self._detectors.append(load_spacy_adapter("NegspacyDetector"))
        if (detector := options.load_stage("assertion")) is not None:
            self._detectors.append(detector)

    def __call__(self, segmentation: Segmentation, spans: Spans) -> list[AssertionFlags]:
        """Return the flags of each span. The spans may overlap and come in any order, and never affect one another."""
        if not len(spans):
            return []
        span_batch = SpanBatch(segmentation, spans)
        flags = self._cue_detector.detect_flags(span_batch)
        for detector in self._detectors:
            results = collect_stage_results("assertion", detector.detect_flags(span_batch), len(spans))
            for span, span_flags, values in zip(span_batch, flags, results, strict=True):
                update_flags(span_flags, values, span, type(detector).__name__)
        return flags

    def find_overrides(self, segmentation: Segmentation, notes: Mapping[int, AnnotatedText]) -> dict[int, FlagValues]:
        """Return, by token index, the flag values of provided entities that differ from the detected ones.

        Equal values are excluded because they need not hold for a longer span: in "no CPR", only "CPR" is negated.
        """
        entities = [
            ((note_index, entity.start, entity.end), values)
            for note_index, text in notes.items()
            for entity, values in zip(text.entities, text.entity_flags, strict=True)
            if values
        ]
        if not entities:
            return {}
        spans = segmentation.align_spans(*np.array([offsets for offsets, _ in entities], np.int64).T)
        indices = np.flatnonzero(spans.start < spans.end)
        overrides: dict[int, FlagValues] = {}
        for index, detected in zip(indices.tolist(), self(segmentation, spans[indices]), strict=True):
            values = {flag: value for flag, value in entities[index][1].items() if bool(value) != (flag in detected)}
            if values:
                overrides |= dict.fromkeys(range(spans.start[index], spans.end[index]), values)
        return overrides


def update_flags(flags: AssertionFlags, values: FlagValues, span: TextSpan, rule_id: str) -> None:
    """Apply `values` to `flags`. A value of True gets `span` itself as its trigger, with `rule_id`."""
    if not isinstance(values, Mapping):
        raise NotesiftError(f"assertion: each result must map flags to values; got {type(values).__name__}.")
    for flag, value in values.items():
        if flag not in FLAGS:
            raise NotesiftError(f"assertion: a flag must be one of {', '.join(FLAGS)}; got {flag!r}.")
        flags.pop(flag, None)
        if isinstance(value, AssertionTrigger):
            flags[flag] = value
        elif value:
            flags[flag] = AssertionTrigger(span.start, span.end, rule_id)


def _get_section_defaults(segmentation: Segmentation, spans: Spans) -> list[AssertionFlags]:
    sections = segmentation.sections
    flags: list[AssertionFlags] = [{} for _ in range(len(spans))]
    section_indices = sections.find_indices(spans.start)
    has_flags = np.array([bool(header.flags) for header in sections.headers], bool)
    span_indices = np.flatnonzero(np.append(has_flags[sections.header], False)[section_indices])
    section_indices, previous_index = section_indices[span_indices], -1
    defaults: AssertionFlags = {}
    for span_index, section_index, header_index, start, end in iter_rows(
        span_indices,
        section_indices,
        sections.header[section_indices],
        segmentation.tokens.start[sections.heading.start[section_indices]],
        segmentation.tokens.end[sections.heading.end[section_indices] - 1],
    ):
        if section_index != previous_index:
            header, previous_index = sections.headers[header_index], section_index
            defaults = dict.fromkeys(header.flags, AssertionTrigger(start, end, f"section.{header.id}"))
        flags[span_index] |= defaults
    return flags
