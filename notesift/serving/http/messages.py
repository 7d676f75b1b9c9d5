"""The bodies of the labelling API. These validate requests, but only document responses."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.serving.http.limits import MAX_NOTES, RequestError

_EXAMPLE: dict[str, Any] = {"note_id": "7", "text": "No pneumothorax. Family meeting held; she is now DNR/DNI."}

NoteId = Annotated[
    Annotated[str, Field(max_length=1000)] | None,
    BeforeValidator(lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int | None),
    Field(description="Returned as a string. Defaults to the note's 1-based index in the request."),
]
ModelNames = Annotated[
    Annotated[list[str], Field(min_length=1, max_length=100)] | None,
    Field(description="For /v1/label: which of the service's models to run. Without it, all of them."),
]


class Note(BaseModel):
    """Other keys are ignored, so that the rows of a JSON Lines file can be sent as they are."""

    note_id: NoteId = None
    text: str = Field(max_length=MAX_NOTE_CHARACTERS)


class OneNote(Note):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})
    models: ModelNames = None


class ManyNotes(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"notes": [_EXAMPLE]}]})
    notes: list[Note] = Field(max_length=MAX_NOTES)
    models: ModelNames = None


def read_request(body: bytes) -> tuple[list[Note], list[str] | None]:
    """Parse `body` into its notes and the requested model names (None for all)."""
    try:
        # The standard parser accepts unpaired surrogates, so the error can name its field.
        value = json.loads(body)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise RequestError(400, f"body: not JSON at line {error.lineno}, column {error.colno} ({cause}).") from None
    except UnicodeError:
        raise RequestError(400, "body: not UTF-8.") from None
    except ValueError, RecursionError:
        raise RequestError(400, "body: the JSON is nested too deeply, or has too long a number.") from None
    try:
        if isinstance(value, dict) and "notes" not in value and value.keys() & {"text", "note_id"}:
            note = OneNote.model_validate(value)
            return [note], note.models
        request = ManyNotes.model_validate(value)
    except ValidationError as validation_error:
        first_error = validation_error.errors(include_input=False, include_url=False)[0]
        request_error = RequestError.from_validation_error(first_error["loc"], first_error)
        is_too_large = first_error["type"] in ("too_long", "string_too_long") and first_error["loc"][-1] in (
            "notes",
            "text",
        )
        raise RequestError(413 if is_too_large else request_error.status, request_error.message) from None
    return request.notes, request.models


class Passage(BaseModel):
    """Offsets count the code points of the note as it was sent."""

    start: int
    end: int
    rule: str
    text: str


class LabelRow(BaseModel):
    """Each part has an entry for each model. A label that has no score scored 0."""

    note_id: str
    labels: dict[str, list[str]]
    scores: dict[str, dict[str, float]]
    evidence: dict[str, dict[str, list[Passage]]]
    details: dict[str, dict[str, Any]]


class Cue(BaseModel):
    flag: str
    start: int
    end: int
    rule: str


class MentionRow(BaseModel):
    note_id: str
    start: int
    end: int
    text: str
    cui: str | None
    name: str | None
    type: str | None
    icd9: str | None
    section: str | None
    negated: bool
    uncertain: bool
    historical: bool
    hypothetical: bool
    family: bool
    cues: list[Cue]
    codes: dict[str, list[str]] = Field(description="By code system. A system with no code has no key.")


class FailedRow(BaseModel):
    """A note that could not be read. It has no labels, which is not the same as having none that apply."""

    note_id: str
    error: str


class ModelDescription(BaseModel):
    name: str
    labels: list[str] = Field(description="With those that are derived from others, and so have no threshold.")
    thresholds: dict[str, float]


class Health(BaseModel):
    status: str = "ready"


class Problem(BaseModel):
    error: str = Field(description="The invalid field or header, if there is one, then a colon and the cause.")
