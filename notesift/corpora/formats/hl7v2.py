"""HL7 v2 ORU and MDM messages, single or in batch files."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

import hl7

from notesift.corpora.formats.documents import Attachment, Document, decode_attachments, format_timestamp
from notesift.corpora.formats.source import MAX_RECORD_SIZE, Source

_MLLP_FRAMING = "\x0b\x1c\x1a\ufeff"
_SEGMENT_NAME = re.compile(r"[A-Z][A-Z0-9]{2}")
_PARSED_SEGMENTS = frozenset({"MSH", "PID", "PV1", "TXA", "OBR", "OBX", "NTE"})
_TRAILERS = {"FHS": "FTS", "BHS": "BTS"}
_MAX_SEGMENT_COUNT = 100_000
_TEXT_TYPES = ("TX", "FT", "ST", "")
_DELETED_STATUSES = ("D", "W")
_STATUS_FIELD = 11
_SUFFIX_HEADINGS = {"GDT": "Findings", "IMP": "Impression", "ADT": "Addendum", "REC": "Recommendation"}
_ESCAPE_CODE = r"(?:[FSTREHN]|[XCM](?:[0-9A-Fa-f]{2})+|\.(?:br|fi|nf|ce|(?:sp|in|ti|sk)(?: ?[+-]?\d{1,2})?))"
_ESCAPE_OVERRIDES = {"H": "", "N": "", ".br": "\n", ".sp": "\n", ".ce": "\n"}


def iter_hl7_documents(source: Source, lines: Iterable[str]) -> Iterator[tuple[int, Document]]:
    """Yield a note for each MDM message, and for each order (OBR) of an ORU message that has text."""
    for line_number, segments in _iter_messages(source, lines):
        try:
            message = hl7.parse("\r".join(segment for segment in segments if segment[:3] in _PARSED_SEGMENTS))
        except hl7.ParseException, AssertionError, IndexError:
            raise source.build_error(line_number, "the MSH segment has invalid separators.") from None
        documents = list(_iter_message_documents(message))
        if not documents:
            source.skipped["HL7 messages with no report text"] += 1
        for number, document in enumerate(documents, 1):
            suffix = f"-{number}" if len(documents) > 1 else ""
            yield line_number, document._replace(note_id=document.note_id + suffix)


def _iter_messages(source: Source, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Split `lines` into messages, each with its first line number, and verify the batch trailers."""
    segments: list[str] = []
    open_trailers: list[str] = []
    start_line = line_number = message_count = size = 0
    line = ""
    for line_number, line in enumerate(lines, 1):
        segment = line.strip(f"\r\n{_MLLP_FRAMING}")
        name = segment[:3]
        if not segment.strip():
            continue
        if name in ("MSH", *_TRAILERS, *_TRAILERS.values()) and not segment[3:4].isalnum() and segment[3:4] != " ":
            if segments:
                yield start_line, segments
            segments, start_line, size = [segment] if name == "MSH" else [], line_number, 0
            declared_count = segment[4:].split(segment[3:4] or "|")[0]
            if (
                name == "BTS"
                and declared_count.isdecimal()
                and declared_count != str(message_count).zfill(len(declared_count))
            ):
                raise source.build_error(line_number, f"BTS-1 differs from the batch's {message_count} messages.")
            message_count = message_count + 1 if name == "MSH" else 0
            if name in _TRAILERS:
                open_trailers.append(_TRAILERS[name])
            elif name in open_trailers:
                open_trailers.remove(name)
        elif not (segments and _SEGMENT_NAME.fullmatch(name) and segment[3:4] in ("", segments[0][3:4])):
            raise source.build_error(
                line_number, r"this is not a segment of an HL7 message. Write a line break in a field as \.br\."
            )
        elif name == "ADD":
            segments[-1] += segment[4:]
        else:
            segments.append(segment)
        if (size := size + len(segment)) > MAX_RECORD_SIZE or len(segments) > _MAX_SEGMENT_COUNT:
            raise source.build_error(
                start_line, f"the message exceeds {MAX_RECORD_SIZE:,} characters or {_MAX_SEGMENT_COUNT:,} segments."
            )
    if open_trailers:
        raise source.build_error(line_number, f"the file ends before its {open_trailers[-1]} segment: it is truncated.")
    if segments:
        if line.endswith(segments[-1]) and not _has_final_status(segments):
            raise source.build_error(
                line_number,
                "the last segment has no line ending, and no OBX-11 status completes the message, so the file seems "
                "truncated. If it is complete, add the line ending.",
            )
        yield start_line, segments


def _has_final_status(segments: list[str]) -> bool:
    last_observation = next((segment for segment in reversed(segments) if segment[:3] == "OBX"), "")
    return len(segments[-1]) > 3 and last_observation.count(segments[0][3:4]) >= _STATUS_FIELD


def _get_value(segment: hl7.Segment | None, field: int, component: int = 1, subcomponent: int = 1) -> str:
    try:
        value = "" if segment is None else str(segment.extract_field(1, field, 1, component, subcomponent)).strip()
    except IndexError:
        return ""
    return "" if value == '""' else value


def _iter_message_documents(message: hl7.Message) -> Iterator[Document]:
    has_document_header = any(str(segment[0]) == "TXA" for segment in message)
    context: dict[str, hl7.Segment] = {}
    body: list[hl7.Segment] = []
    for segment in [*message, None]:
        name = "" if segment is None else str(segment[0])
        if segment is None or name == "PID" or (name == "OBR" and not has_document_header):
            if (document := _build_document(message, context, body)) is not None:
                yield document
            body = []
            if name == "PID":
                context = {"MSH": message[0]}
        if name == "OBX" or (name == "NTE" and (body or "OBR" in context)):
            body.append(segment)
        elif segment is not None:
            context[name] = segment


def _build_document(message: hl7.Message, context: dict[str, hl7.Segment], body: list[hl7.Segment]) -> Document | None:
    def get_first(*paths: tuple[str, int, int]) -> str:
        return next(filter(None, (_get_value(context.get(name), *position) for name, *position in paths)), "")

    current = [segment for segment in body if _get_value(segment, _STATUS_FIELD) not in _DELETED_STATUSES]
    is_deleted = len(current) < len(body) and all(str(segment[0]) == "NTE" for segment in current)
    if (text := _read_text(message, body if is_deleted else current)) is None:
        return None
    is_cancelled = (get_first(("OBR", 25, 1)) == "X" or get_first(("TXA", 19, 1)) == "CA") or (
        get_first(("MSH", 9, 2)) == "T11"
    )
    document_id = get_first(("TXA", 12, 1), ("TXA", 12, 3), ("OBR", 3, 1), ("OBR", 2, 1))
    return Document(
        note_id=get_first(("MSH", 10, 1)) or document_id,
        document_id=document_id,
        patient_id=get_first(("PID", 3, 1), ("PID", 2, 1)),
        encounter_id=get_first(("PV1", 19, 1), ("PID", 18, 1)),
        note_datetime=format_timestamp(get_first(("TXA", 4, 1), ("TXA", 6, 1), ("OBR", 7, 1), ("MSH", 7, 1))),
        note_type=get_first(("TXA", 2, 2), ("TXA", 2, 1), ("OBR", 4, 2), ("OBR", 4, 1)),
        status=get_first(("TXA", 17, 1), ("OBR", 25, 1)),
        iserror=str(int(is_deleted or is_cancelled)),
        text=text,
    )


def _read_text(message: hl7.Message, body: list[hl7.Segment]) -> str | None:
    """The text of the OBX and NTE segments in `body`; None if they have neither text nor an attachment."""
    lines: list[tuple[str, str]] = []
    attachments = []
    has_observation_text = False
    for segment in body:
        if str(segment[0]) == "NTE":
            lines.append((lines[-1][0] if lines else "", _read_field(message, segment, 3)))
        elif (value_type := _get_value(segment, 2)) in _TEXT_TYPES:
            heading = _SUFFIX_HEADINGS.get(_get_value(segment, 3, 1, 2)) or _get_value(segment, 3, 2)
            lines.append((heading, _read_field(message, segment, 5)))
            has_observation_text = has_observation_text or bool(lines[-1][1].strip())
        elif value_type in ("ED", "RP"):
            subtype = _get_value(segment, 5, 3).lower().rpartition("/")[2] or "plain"
            media_type = f"{'text' if subtype in ('plain', 'html', 'rtf', 'xml') else 'application'}/{subtype}"
            attachments.append(Attachment(media_type, _get_value(segment, 5, 5)))
    attached_text = decode_attachments(attachments) if attachments else None
    if attached_text is not None and not has_observation_text:
        return attached_text
    has_headings = len({heading for heading, _ in lines if heading}) > 1
    parts = []
    for heading, group in groupby(lines, key=lambda line: line[0] if has_headings else ""):
        text = "\n".join(line for _, line in group).strip("\n")
        needs_heading = heading and text and not text.lstrip().lower().startswith(heading.lower())
        parts.append(f"{heading.removesuffix(':')}: {text}" if needs_heading else text)
    return "\n\n".join(filter(None, [*parts, attached_text])) or None


def _read_field(message: hl7.Message, segment: hl7.Segment, field: int) -> str:
    """A text field with a line for each repetition. Senders often leave ^, & and backslashes unescaped: those stay."""
    text = "\n".join(map(str, segment[field])) if field < len(segment) else ""
    escape = re.escape(message.esc)
    text = re.sub(f"{escape}{_ESCAPE_CODE}{escape}", lambda match: message.unescape(match[0], _ESCAPE_OVERRIDES), text)
    return "" if text == '""' else text
