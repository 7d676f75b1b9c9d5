"""Span annotations, and their JSON Lines format."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from notesift.corpora.formats.source import Source
from notesift.corpora.formats.text_formats import iter_json_records
from notesift.errors import NotesiftError
from notesift.terminology import icd
from notesift.terminology.thesaurus import CUI


def _to_list(value: Any) -> Any:
    return [] if value in (None, "") else [value] if isinstance(value, str) else value


type _CodeList = Annotated[list[str], BeforeValidator(_to_list)]
type _Codes = dict[Literal["HPO", "MONDO", "MSH", "RXNORM", "ICD9CM", "ICD10CM"], _CodeList]


class _Coded(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    cui: _CodeList = []
    codes: _Codes = {}

    @model_validator(mode="after")
    def _validate_cuis(self) -> Self:
        if not all(map(CUI.fullmatch, self.cui)):
            raise ValueError("cui must be a CUI, such as C0015967, or a list of them")
        return self

    def collect_codes(self) -> dict[str, set[str]]:
        """Return the codes of each system, as `annotate` formats them. `cui` is one of the systems."""
        formatters = {"ICD9CM": icd.format_icd9, "ICD10CM": icd.format_icd10}
        return {
            system: {formatters[system](code) if system in formatters else code.strip().upper() for code in codes}
            for system, codes in [("cui", self.cui), *self.codes.items()]
            if codes
        }


class GoldSpan(_Coded):
    """A flag that is None was not judged."""

    start: int = Field(ge=0)
    end: int
    text: str | None = None
    type: str | None = Field(None, validation_alias=AliasChoices("type", "label"))
    negated: bool | None = None
    uncertain: bool | None = None
    historical: bool | None = None
    hypothetical: bool | None = None
    family: bool | None = None


class GoldNote(_Coded):
    """`cui` and `codes` are those of the whole note, where they are not attached to spans."""

    note_id: str = Field("", validation_alias=AliasChoices("note_id", "id"))
    text: str
    spans: list[GoldSpan] | None = None
    """None if the note has only note-level codes."""
    exhaustive: bool = True
    """Whether every mention of the annotated types is a span, which detection precision requires."""

    @model_validator(mode="after")
    def _validate_spans(self) -> Self:
        if self.spans is None and not self.model_fields_set & {"cui", "codes"}:
            raise ValueError('a note requires spans, such as [{"start": 0, "end": 5}], or [] if it has none')
        for index, span in enumerate(self.spans or ()):
            if not span.start < span.end <= len(self.text):
                raise ValueError(
                    f"spans.{index} requires start < end <= {len(self.text)}; got {span.start} and {span.end}"
                )
            if span.text is not None and span.text.split() != self.text[span.start : span.end].split():
                raise ValueError(
                    f"spans.{index}.text differs from the note at {span.start} to {span.end}. Offsets count code "
                    "points, from 0"
                )
        return self


def read_span_lines(path: Path, encoding: str) -> tuple[list[GoldNote], list[str]]:
    """Return the notes of a JSON Lines or JSON file, and remarks."""
    source = Source(path, encoding)
    notes: list[GoldNote] = []
    if source.suffix not in (".jsonl", ".ndjson", ".json"):
        raise NotesiftError(f"Span annotations must be JSON Lines (.jsonl) or a brat directory; got {path}.")
    with closing(source.iter_fragments()) as fragments:
        for line_number, record in iter_json_records(source, fragments):
            try:
                note = GoldNote.model_validate(record)
            except ValidationError as error:
                raise source.build_error(line_number, describe_error(error)) from None
            note.note_id = note.note_id or str(len(notes) + 1)
            notes.append(note)
    extra_keys = {key for note in notes for span in note.spans or () for key in span.model_extra or ()}
    return notes, describe_ignored({"Span keys": sorted(extra_keys)})


def describe_error(error: ValidationError) -> str:
    """Describe the first error without its input, which may be note text."""
    first = error.errors()[0]
    location = ".".join(map(str, first["loc"]))
    return f"{location}{': ' * bool(location)}{first['msg'].removeprefix('Value error, ')}."


def describe_ignored(names_by_kind: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{kind} that are not scored: {', '.join(names)}." for kind, names in names_by_kind.items() if names]
