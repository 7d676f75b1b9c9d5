"""FHIR R4 DocumentReference and DiagnosticReport resources, in JSON."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from notesift.corpora.formats.documents import Attachment, Document, decode_attachments
from notesift.corpora.formats.source import Source

_WITHDRAWN_STATUS = "entered-in-error"
_REFERENCE = re.compile(r"(?:urn:uuid:|[^?]*\?.*[=|]|.*?\b(?:Patient|Encounter)/)(.+?)(?:/_history/.*)?")
_MAX_REFERENCE_LENGTH = 500


def is_fhir_resource(record: dict[str, Any]) -> bool:
    """Whether `record` is a resource, and not a flattened row that has the note in `text`."""
    return isinstance(record.get("resourceType"), str) and not isinstance(record.get("text"), str)


def iter_fhir_documents(
    source: Source, records: Iterable[tuple[int, dict[str, Any]]]
) -> Iterator[tuple[int, Document]]:
    for line_number, record in records:
        try:
            for resource, full_url in _iter_resources(record):
                if resource["resourceType"] in ("DocumentReference", "DiagnosticReport"):
                    yield line_number, _read_resource(resource, full_url)
                else:
                    source.skipped["FHIR resources other than DocumentReference and DiagnosticReport"] += 1
        except AttributeError, LookupError, TypeError:
            raise source.build_error(
                line_number, "this is not a FHIR R4 resource: resourceType is missing, or an element has another type."
            ) from None


def _iter_resources(record: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield `record`, or the resources of a Bundle and its nested Bundles, each with its `fullUrl`."""
    entries = [{"resource": record}]
    while entries:
        entry = entries.pop()
        if (resource := entry.get("resource")) is None:
            continue
        if resource["resourceType"] == "Bundle":
            entries += reversed(resource.get("entry") or [])
        else:
            yield resource, _get_string(entry, "fullUrl")


def _get_string(value: Any, *paths: str) -> str:
    """Return the first non-empty value at one of the dotted `paths`. Of a list, the first item is used."""
    for path in paths:
        item = value
        for key in path.split("."):
            item = (item or {}).get(key)
            item = item[0] if isinstance(item, list) and item else item
        if item:
            if not isinstance(item, str | int):
                raise TypeError(path)
            return str(item)
    return ""


def _get_reference_id(resource: dict[str, Any], *paths: str) -> str:
    reference = _get_string(resource, *(f"{path}.{key}" for path in paths for key in ("reference", "identifier.value")))
    match = _REFERENCE.fullmatch(reference) if len(reference) <= _MAX_REFERENCE_LENGTH else None
    return match[1] if match else reference


def _read_resource(resource: dict[str, Any], full_url: str) -> Document:
    if resource["resourceType"] == "DocumentReference":
        attachments = [content["attachment"] for content in resource.get("content") or []]
        concept, times = "type", ("date", "context.period.start", "content.attachment.creation")
    else:
        attachments = resource.get("presentedForm") or []
        concept, times = "code", ("effectiveDateTime", "effectivePeriod.start", "issued")
    if attachments or concept == "type":
        text = decode_attachments(
            [Attachment(_get_string(item, "contentType"), _get_string(item, "data")) for item in attachments]
        )
    else:
        text = _get_string(resource, "conclusion", "text.div")
    status = _get_string(resource, "status")
    return Document(
        note_id=_get_string(resource, "id") or full_url.removeprefix("urn:uuid:"),
        document_id=_get_string(resource, "masterIdentifier.value", "identifier.value"),
        patient_id=_get_reference_id(resource, "subject"),
        encounter_id=_get_reference_id(resource, "encounter", "context.encounter"),
        note_datetime=_get_string(resource, *times),
        note_type=_get_string(resource, f"{concept}.text", f"{concept}.coding.display", f"{concept}.coding.code"),
        status=status,
        iserror=str(int(_WITHDRAWN_STATUS in (status, resource.get("docStatus")))),
        text=text,
    )
