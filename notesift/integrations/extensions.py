"""The `Span` extensions that the components set, and the readers of other libraries' extensions.

Their values live in span groups, not in `user_data`, because `DocBin` keeps span groups by default.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

from spacy.tokens import Doc, Span

from notesift.nlp.patterns import FLAGS, Flag
from notesift.nlp.stages import AssertionTrigger, Codes, Concept, FlagValues
from notesift.terminology.thesaurus import CUI

SECTIONS = "sections"
CONCEPTS = "notesift_concepts"
ASSERTION = "notesift_assertion"
ASSIGNED = "notesift_assigned"
"""The values that other code assigns. They take precedence over the components' values."""
CONCEPT_FIELDS = ("cui", "name", "icd9", "codes")


def format_offset_key(start: int, end: int) -> str:
    return f"{start}:{end}"


def format_span_key(span: Span) -> str:
    return format_offset_key(span.start_char, span.end_char)


def _get_stored_attribute(span: Span, group: str, key: str) -> Any:
    spans = span.doc.spans
    return spans[group].attrs.get(key) if group in spans else None


def _get_flag(flag: str, span: Span) -> bool | None:
    """None, not False, for a span that the assertion component did not process."""
    flags = _get_stored_attribute(span, ASSERTION, format_span_key(span))
    return None if flags is None else flag in flags


def _get_cues(span: Span) -> list[dict[str, Any]]:
    flags = _get_stored_attribute(span, ASSERTION, format_span_key(span)) or {}
    return [{"flag": flag, "start": start, "end": end, "rule": rule} for flag, (start, end, rule) in flags.items()]


def _get_concept_field(field: str, span: Span) -> Any:
    concept: dict[str, Any] = _get_stored_attribute(span, CONCEPTS, span.id_) or {}
    return concept.get(field)


def _get_section(span: Span) -> str | None:
    return next((s.label_ for s in span.doc.spans.get(SECTIONS, []) if s.start <= span.start < s.end), None)


_GETTERS: dict[str, Callable[[Span], Any]] = {
    **{flag: partial(_get_flag, flag) for flag in FLAGS},
    **{field: partial(_get_concept_field, field) for field in CONCEPT_FIELDS},
    "cues": _get_cues,
    "section": _get_section,
}


def _get_value(name: str, span: Span) -> Any:
    assigned = _get_stored_attribute(span, ASSIGNED, format_span_key(span)) or {}
    return assigned[name] if name in assigned else _GETTERS[name](span)


def _set_value(name: str, span: Span, value: Any) -> None:
    if ASSIGNED not in span.doc.spans:
        span.doc.spans[ASSIGNED] = []
    span.doc.spans[ASSIGNED].attrs.setdefault(format_span_key(span), {})[name] = value


def register_extensions(names: Iterable[str]) -> None:
    """Register each of `names` that is not yet a `Span` extension."""
    for name in names:
        if not Span.has_extension(name):
            Span.set_extension(name, getter=partial(_get_value, name), setter=partial(_set_value, name))


def fill_foreign_extensions(names: Iterable[str], docs: Sequence[Doc]) -> None:
    """Where other code registered one of `names` with a default, set it on the entities that still have the default.

    Otherwise a script's own `negated` extension would be False on a negated entity.
    """
    for name in names:
        default, method, getter, _ = Span.get_extension(name)
        if getter is None and method is None:
            for ent in (ent for doc in docs for ent in doc.ents):
                if ent._.get(name) == default and (value := _GETTERS[name](ent)) is not None:
                    ent._.set(name, value)


def _get_user_data(span: Span, name: str) -> Any:
    """Return the value assigned to a default-valued extension, or None. `span._` would return the default instead."""
    return cast(dict[Any, Any], span.doc.user_data).get(("._.", name, span.start_char, span.end_char))


def _read_value(span: Span, name: str) -> Any:
    """Return the value of the extension `name` if one was set, whichever code registered it, or None."""
    if Span.has_extension(name) and Span.get_extension(name)[2]:
        return span._.get(name)
    value = _get_user_data(span, name)
    return _get_value(name, span) if value is None else value


def read_flag_values(span: Span) -> FlagValues:
    """Return the flags that are set on `span`. An assigned `negated` overrides negspacy, which overrides the component.

    negspacy never assigns False, and its default cannot show whether it ran on this Doc, so the default is ignored.
    """
    triggers = _get_stored_attribute(span, ASSERTION, format_span_key(span)) or {}
    values: dict[Flag, AssertionTrigger | bool] = {}
    for flag in FLAGS:
        if (value := _read_value(span, flag)) in (True, False):
            values[flag] = AssertionTrigger(*triggers[flag]) if value and flag in triggers else bool(value)
    assigned = _get_stored_attribute(span, ASSIGNED, format_span_key(span)) or {}
    if (negex := _get_user_data(span, "negex")) is not None and "negated" not in assigned:
        values["negated"] = AssertionTrigger(span.start_char, span.end_char, "negspacy") if negex else False
    return values


def read_concept(span: Span) -> Concept | None:
    """Return the concept from `notesift_concepts`, or else one with only the CUI that another linker set, or None."""
    cui = _read_value(span, "cui")
    if (stored := _get_stored_attribute(span, CONCEPTS, span.id_)) and cui == stored["cui"]:
        return Concept(span.id_, cui, stored["name"], span.label_, stored["icd9"], Codes(stored.get("codes", {})))
    scispacy_candidates = _get_user_data(span, "kb_ents") or [(None, 0.0)]
    for candidate in (cui, span.kb_id_, scispacy_candidates[0][0]):
        if isinstance(candidate, str) and CUI.fullmatch(candidate):
            return Concept(candidate, candidate, "", span.label_, None)
    return None
