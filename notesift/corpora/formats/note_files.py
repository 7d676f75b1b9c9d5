"""A directory or zip of notes: one note a file, and the notes of any FHIR and HL7 files among them."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from notesift.corpora.formats.cda import read_xml_note
from notesift.corpora.formats.documents import Document, UnreadableText, tabulate_documents
from notesift.corpora.formats.header import MAX_HEADER_SEARCH_ROWS, count_expected
from notesift.corpora.formats.source import MAX_RECORD_SIZE, Records, Source, get_format_suffix, list_archive_members
from notesift.corpora.formats.text_formats import read_text_format
from notesift.corpora.formats.xml_tree import iter_xml_elements
from notesift.errors import NotesiftError

TEXT_SUFFIXES = (".txt", ".html", ".htm", ".rtf")
_EXPORT_SUFFIXES = (".hl7", ".ndjson", ".json")
SKIPPED_FILES = "Files other than .txt, .html, .rtf, .xml, .hl7 and FHIR .json or .ndjson"


def is_note_file(path: Path) -> bool:
    is_export = get_format_suffix(path) in _EXPORT_SUFFIXES and not path.name.endswith(".run.json")
    return is_export or path.suffix.lower() in (*TEXT_SUFFIXES, ".xml")


def read_note_files(source: Source, files: Sequence[Path], archive: zipfile.ZipFile | None = None) -> Records:
    """A file's note id is its path below `source.path`, without the extension unless another file would share it."""
    source.unit = "file"
    file_number = 0
    source.progress = lambda: file_number / len(files)
    names = [file.relative_to(source.path).as_posix() if file != source.path else file.name for file in files]
    stem_counts = Counter(name.rpartition(".")[0] for name in names)

    def iter_documents() -> Iterator[tuple[int, Document]]:
        nonlocal file_number
        for file_number, (file, name) in enumerate(zip(files, names, strict=True), 1):
            member = replace(source, path=file, unit="line", archive_member=(archive, name) if archive else None)
            if member.suffix in _EXPORT_SUFFIXES:
                yield from ((file_number, document) for document in _iter_export_documents(member))
            else:
                stem = name.rpartition(".")[0]
                yield file_number, _read_note(member)._replace(note_id=stem if stem_counts[stem] == 1 else name)

    if all(get_format_suffix(file) in TEXT_SUFFIXES for file in files):
        yield 0, ["note_id", "text"]
        yield from ((number, [document.note_id, document.text]) for number, document in iter_documents())
    else:
        yield from tabulate_documents(iter_documents())


def _iter_export_documents(member: Source) -> Iterator[Document]:
    records = read_text_format(member, documents_only=True)
    if not list(islice(records, 1)):
        member.skipped[SKIPPED_FILES] += 1
    return (Document(*row) for _, row in records)


def _read_note(member: Source) -> Document:
    with member.open_binary() as file:
        if member.suffix == ".xml":
            [root] = iter_xml_elements(file, member)
            return read_xml_note(root, member)
        content = bytearray()
        while chunk := file.read(1 << 16):
            content += chunk
            if len(content) > MAX_RECORD_SIZE:
                return Document(text=UnreadableText(f"The file exceeds {MAX_RECORD_SIZE:,} bytes."))
    try:
        text = content.decode(member.encoding)
    except UnicodeError:
        raise NotesiftError(f"{member}: {member.encoding_error_message}") from None
    if "\0" in text[:4]:
        raise NotesiftError(f"{member}: {member.encoding_error_message}")
    if member.is_misdecoded(text):
        raise NotesiftError(f"{member}: {member.encoding_conflict_message}")
    return Document(text=text)


def read_zip_notes(source: Source) -> Records | None:
    """Return the notes of a zip of note files, or None if it holds a single table or export."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            names = list_archive_members(archive)
    except zipfile.BadZipFile:
        return None  # reading it reports the position
    if len(names) == 1:
        source.suffix = source.suffix or Path(names[0]).suffix.lower()
        if source.suffix not in TEXT_SUFFIXES or (source.suffix == ".txt" and _has_header(source)):
            return None
    if len(set(names)) < len(names) or any(
        (source.path / n).as_posix() != f"{source.path.as_posix()}/{n}" for n in names
    ):
        raise NotesiftError(f"{source} has duplicate or absolute file names. Extract it, and pass the directory.")
    files = [source.path / name for name in sorted(names) if is_note_file(Path(name))]
    if not files:
        raise NotesiftError(f"{source} holds {len(names)} files, and none is a note. Extract the table to read.")
    source.skipped[SKIPPED_FILES] += len(names) - len(files)
    return _read_members(source, files)


def _has_header(source: Source) -> bool:
    """Whether a .txt file is a table or an export, and not one note."""
    with closing(source.iter_fragments()) as fragments:
        head = list(islice(fragments, MAX_HEADER_SEARCH_ROWS))
    is_export = "".join(head[:1]).lstrip().startswith(("MSH|", "FHS|", "BHS|", '{"', "[{"))
    return is_export or any(count_expected(re.split(r"[,;|\t]", line), source.expect) for line in head)


def _read_members(source: Source, files: list[Path]) -> Records:
    with zipfile.ZipFile(source.path) as archive:
        yield from read_note_files(source, files, archive)
