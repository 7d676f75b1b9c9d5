"""brat's standoff format: a .txt file for each note, and its annotations in the .ann file of the same name."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from notesift.annotations.spans import GoldNote, GoldSpan, describe_error, describe_ignored
from notesift.corpora.cells import NO, YES
from notesift.corpora.formats.source import Source
from notesift.corpora.schema import CODE_SYSTEMS
from notesift.errors import NotesiftError

_FLAG_NAMES = {
    "negated": "negated negation absent",
    "uncertain": "uncertain uncertainty speculation speculated possible",
    "historical": "historical history past",
    "hypothetical": "hypothetical",
    "family": "family associated_with_someone_else",
}
_FLAG_BY_NAME = {name: flag for flag, names in _FLAG_NAMES.items() for name in names.split()}
_FALSE_VALUES = NO | {"present", "affirmed", "certain", "current", "patient"}
_SYSTEM_BY_RESOURCE = {system: system for system in CODE_SYSTEMS} | {"HP": "HPO", "MESH": "MSH"}
_ENTITY = re.compile(r"T\S+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")
_EVENT = re.compile(r"E\S+\t\S+:(T\S+).*")
_ATTRIBUTE = re.compile(r"[AM]\S+\t(\S+) (\S+) ?(\S*)\s*")
_NORMALIZATION = re.compile(r"N\S+\t\S+ (\S+) ([^\s:]+):(\S+).*")
_UNSCORED_LINE = re.compile(r"(?:R\S+|\*|#\S*)\t.*|\s*")


class _BratReader:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self.annotated_flags: set[str] = set()
        self.ignored_attributes: set[str] = set()
        self.ignored_resources: set[str] = set()

    def read_note(self, path: Path, note_id: str) -> GoldNote:
        if not (text_path := path.with_suffix(".txt")).is_file():
            raise NotesiftError(f"{path} requires the note's text in {text_path.name}, which does not exist.")
        source = Source(path, self._encoding)
        lines = [line.rstrip("\r\n") for line in source.iter_lines()]
        entities = {number: match for number, line in enumerate(lines, 1) if (match := _ENTITY.fullmatch(line))}
        text = _align_text("".join(Source(text_path, self._encoding).iter_lines()), entities, source)
        spans: dict[str, dict[str, Any]] = {}
        for number, match in entities.items():
            # A discontinuous entity is scored as the span that encloses its fragments.
            offsets = [offset for fragment in _parse_fragments(match) for offset in fragment]
            span: dict[str, Any] = {
                "start": min(offsets),
                "end": max(offsets),
                "type": match[1],
                "cui": [],
                "codes": {},
            }
            if spans.setdefault(match[0].partition("\t")[0], span) is not span:
                raise source.build_error(number, "an earlier line has this entity's id.")
        events = (match for match in map(_EVENT.fullmatch, lines) if match and match[1] in spans)
        targets = spans | {match[0].partition("\t")[0]: spans[match[1]] for match in events}
        for number, line in enumerate(lines, 1):
            try:
                if match := _ATTRIBUTE.fullmatch(line):
                    self._add_attribute(targets[match[2]], match[1].lower(), match[3].lower())
                elif match := _NORMALIZATION.fullmatch(line):
                    self._add_code(targets[match[1]], match[2].upper(), match[3])
                elif not (number in entities or _EVENT.fullmatch(line) or _UNSCORED_LINE.fullmatch(line)):
                    raise ValueError("this is not a brat annotation: an id, a tab, and the annotation.")
            except KeyError:
                raise source.build_error(number, "this refers to an id that is not an entity or an event.") from None
            except ValueError as error:
                raise source.build_error(number, str(error)) from None
        try:
            return GoldNote(note_id=note_id, text=text, spans=list(map(GoldSpan.model_validate, spans.values())))
        except ValidationError as error:
            raise NotesiftError(f"{path}: {describe_error(error)}") from None

    def _add_attribute(self, span: dict[str, Any], name: str, value: str) -> None:
        if flag := _FLAG_BY_NAME.get(name):
            is_set = not value or value in YES or _FLAG_BY_NAME.get(value) == flag
            if not is_set and value not in _FALSE_VALUES:
                raise ValueError(f"the value of the attribute {name} must be true or false; got {value!r}.")
            span[flag] = is_set
        elif flag := _FLAG_BY_NAME.get(value):  # as in "Assertion T1 absent"
            span[flag] = True
        elif value not in _FALSE_VALUES:
            self.ignored_attributes.add(name)
        if flag:
            self.annotated_flags.add(flag)

    def _add_code(self, span: dict[str, Any], resource: str, code: str) -> None:
        if resource in ("UMLS", "CUI"):
            span["cui"].append(code)
        elif system := _SYSTEM_BY_RESOURCE.get(re.sub(r"[-_]", "", resource)):
            prefix = {"HPO": "HP:", "MONDO": "MONDO:"}.get(system, "")
            span["codes"].setdefault(system, []).append(prefix + code.removeprefix(prefix))
        else:
            self.ignored_resources.add(resource)


def _parse_fragments(entity: re.Match[str]) -> list[list[int]]:
    return [list(map(int, fragment.split())) for fragment in entity[2].split(";")]


def _align_text(text: str, entities: dict[int, re.Match[str]], source: Source) -> str:
    """Return the form of `text` that the offsets index: a copy may have changed its line endings or dropped a BOM."""
    unix_text = text.replace("\r\n", "\n")
    first_mismatches = []
    for candidate in (text, unix_text, unix_text.replace("\n", "\r\n"), f" {text}"):
        mismatches = (
            number
            for number, entity in entities.items()
            if " ".join(candidate[start:end] for start, end in _parse_fragments(entity)).split() != entity[3].split()
        )
        if (number := next(mismatches, None)) is None:
            return candidate
        first_mismatches.append(number)
    raise source.build_error(first_mismatches[0], "the entity's text differs from the .txt file at its offsets.")


def read_brat(path: Path, encoding: str) -> tuple[list[GoldNote], list[str]]:
    """Return the notes of a brat directory or of one .ann file, and remarks."""
    directory = path if path.is_dir() else path.parent
    files = sorted(path.rglob("[!.]*.ann")) if path.is_dir() else [path]
    reader = _BratReader(encoding)
    notes = [reader.read_note(file, file.relative_to(directory).with_suffix("").as_posix()) for file in files]
    # brat omits a false attribute, so a flag that occurs anywhere is false wherever it is absent.
    for span in (span for note in notes for span in note.spans or ()):
        for flag in reader.annotated_flags:
            setattr(span, flag, bool(getattr(span, flag)))
    ignored = {"Attributes": sorted(reader.ignored_attributes), "Code systems": sorted(reader.ignored_resources)}
    remarks = describe_ignored(ignored)
    if skipped_count := sum(not file.with_suffix(".ann").exists() for file in path.rglob("[!.]*.txt")):
        remarks.append(f"Notes with no .ann file, left out: {skipped_count:,}.")
    return notes, remarks
