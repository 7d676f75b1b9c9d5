"""What the clinical document formats share: their columns, and the decoding of attachments."""

import base64
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from notesift.corpora.formats.source import Records

# In order of preference. The tokenizer reads the markup.
_TEXT_TYPES = ("text/plain", "text/markdown", "text/html", "application/xhtml+xml", "text/rtf", "application/rtf")
_XML_TYPES = ("text/xml", "application/xml", "application/cda+xml", "application/hl7-cda+xml", "application/hl7-v3+xml")
_MEDIA_TYPE = re.compile(r"[a-z]+/[\w.+-]{1,80}")
_TIMESTAMP = re.compile(r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?(?:([+-]\d\d)(\d\d))?")


class UnreadableText(str):
    """The empty text of a note that fails, with the `reason`."""

    reason: str

    def __new__(cls, reason: str) -> UnreadableText:
        text = super().__new__(cls)
        text.reason = reason
        return text


class Document(NamedTuple):
    note_id: str = ""
    document_id: str = ""
    patient_id: str = ""
    encounter_id: str = ""
    note_datetime: str = ""
    note_type: str = ""
    status: str = ""
    iserror: str = "0"
    text: str = ""


class Attachment(NamedTuple):
    content_type: str
    data: str
    """Base64; empty if the attachment only refers to its content."""


def tabulate_documents(documents: Iterable[tuple[int, Document]]) -> Records:
    yield 0, list(Document._fields)
    for number, document in documents:
        yield number, list(document)


def format_timestamp(value: str) -> str:
    """Convert an HL7 v2 or v3 timestamp, such as 202401151430-0500, to ISO 8601. Other values are unchanged."""
    if not (match := _TIMESTAMP.fullmatch(value)):
        return value
    year, month, day, hour, minute, second, zone_hours, zone_minutes = match.groups()
    if not hour:
        return f"{year}-{month}-{day}"
    zone = f"{zone_hours}:{zone_minutes}" if zone_hours else ""
    return f"{year}-{month}-{day}T{hour}:{minute or '00'}:{second or '00'}{zone}"


def decode_attachments(attachments: Sequence[Attachment]) -> str:
    """Return the text of the attachments of the preferred type. Other types are renditions of the same note."""
    media_types = [attachment.content_type.partition(";")[0].strip().lower() for attachment in attachments]
    inline_types = [name for name, attachment in zip(media_types, attachments, strict=True) if attachment.data]
    if not inline_types:
        return UnreadableText("The attachment has no data, at most a URL, which is never fetched.")
    preferred_type = next((name for name in (*_TEXT_TYPES, *_XML_TYPES) if name in inline_types), None)
    if preferred_type is None:
        description = inline_types[0] if _MEDIA_TYPE.fullmatch(inline_types[0]) else "of no valid content type"
        return UnreadableText(f"The attachment is {description}, not plain text, HTML, RTF or XML.")
    texts = [
        _decode_attachment(attachment, preferred_type)
        for name, attachment in zip(media_types, attachments, strict=True)
        if name == preferred_type and attachment.data
    ]
    return next((text for text in texts if isinstance(text, UnreadableText)), "\n\n".join(dict.fromkeys(texts)))


def _decode_attachment(attachment: Attachment, media_type: str) -> str:
    try:
        content = base64.b64decode("".join(attachment.data.split()), validate=True)
    except ValueError:
        return UnreadableText("The attachment's data is not valid base64.")
    if content.startswith(b"%PDF-"):
        return UnreadableText(f"The attachment is a PDF, although its content type is {media_type}.")
    if media_type in _XML_TYPES:
        from notesift.corpora.formats.cda import read_xml_attachment  # which decodes attachments in turn

        return read_xml_attachment(content)
    from email.message import Message  # slow to import

    header = Message()
    header["Content-Type"] = attachment.content_type
    try:
        text = content.decode(header.get_content_charset("utf-8")).removeprefix("\ufeff")
    except ValueError, LookupError:
        text = "\0"
    if "\0" in text[:4]:
        return UnreadableText("The attachment is not text in its declared charset (UTF-8 if it declares none).")
    return text
