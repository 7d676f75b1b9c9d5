"""The routes behind the Review page. Names and ids go in request bodies, because URLs are logged."""

import hashlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import asdict
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints

from notesift.annotations.merge import is_adjudicator
from notesift.corpora.output import create_temporary_directory
from notesift.corpora.tables import write_table
from notesift.errors import NotesiftError
from notesift.serving.http.limits import RequestError
from notesift.serving.review.database import ReviewUnavailableError, open_transaction
from notesift.serving.review.export import export_table
from notesift.serving.review.judgements import Answer, resolve_reviewer
from notesift.serving.review.progress import compute_progress, find_finished_ranks
from notesift.serving.review.queues import Order, Queues
from notesift.serving.review.search import LabelSearch
from notesift.serving.review.store import StaleAnswerError

_ERROR_STATUSES = {ReviewUnavailableError: 503, StaleAnswerError: 412}

ShortString = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**31)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Reviewer(Body):
    reviewer: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]


class SampleRequest(Reviewer):
    share: StrictBool = Field(False, description="Skip the notes that others have finished or have open.")


class PickRequest(Reviewer):
    label: ShortString = ""
    patient: ShortString = ""
    order: Order = Field("score", description="`informative` retrains on the answers so far, and gives one batch.")
    to_do: StrictBool = False


class NoteRequest(Reviewer):
    review: ShortString = Field(description="The review's id, so that a page left open cannot act on another review.")
    note: NonNegativeInt


class LabelAnswer(Body):
    present: StrictBool | None = Field(description="Null withdraws the answer.")
    passages: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(
        [], max_length=10_000, description="Start and end, in code points."
    )


class Decision(NoteRequest):
    answers: dict[ShortString, LabelAnswer] = {}
    previous: dict[ShortString, LabelAnswer] = Field(
        {}, description="The answers as last read. If one has changed since, nothing is saved and the status is 412."
    )
    finish: StrictBool = Field(False, description="The whole note is judged.")
    sampled: StrictBool = Field(False, description="The random sample led to this note.")


class SearchRequest(Body):
    query: ShortString


async def _convert_to_request_errors() -> AsyncIterator[None]:
    try:
        yield
    except NotesiftError as error:
        raise RequestError(_ERROR_STATUSES.get(type(error), 422), str(error)) from None


def _parse_answers(answers: Mapping[str, LabelAnswer]) -> dict[str, Answer]:
    return {label: Answer(answer.present, answer.passages) for label, answer in answers.items()}


def create_review_routes(queues: Queues, titles: Mapping[str, str]) -> APIRouter:
    router = APIRouter(prefix="/v1/review", tags=["review"], dependencies=[Depends(_convert_to_request_errors)])
    store, metadata = queues.store, queues.store.metadata
    # A page that shows the model's answers must not save to a blind review, so the two have different ids.
    review_id = hashlib.sha256(orjson.dumps([metadata, store.blind])).hexdigest()[:16]
    search = LabelSearch(store, titles)

    def check_review_id(request: NoteRequest) -> None:
        if request.review != review_id:
            raise RequestError(409, "review: the service now has another review open. Reload the page.")

    def serialize_progress(reviewer: str = "") -> dict[str, Any]:
        with open_transaction(store.path) as connection:
            progress = compute_progress(connection, metadata)
            own_ranks = find_finished_ranks(connection, resolve_reviewer(connection, reviewer))
        # A change in `disputed` would tell a reviewer what another had answered.
        hidden_fields = {"chances"} if is_adjudicator(reviewer) else {"chances", "disputed"}
        public_fields = {name: value for name, value in asdict(progress).items() if name not in hidden_fields}
        return public_fields | {"finished_by_reviewer": sum(rank < queues.sample_size for rank in own_ranks)}

    @router.get("", name="review")
    def get_review() -> dict[str, Any]:
        """What is under review, and its progress."""
        return {
            **{
                name: getattr(metadata, name)
                for name in ("run", "model", "listed", "has_patients", "unit", "draw_count")
            },
            "review": review_id,
            "labels": [] if store.blind and metadata.listed else metadata.labels,
            "blind": store.blind,
            "sample_size": queues.sample_size,
            "progress": serialize_progress(),
        }

    @router.post("/reviewer", name="reviewer")
    def get_reviewer(request: Reviewer) -> dict[str, Any]:
        """The stored spelling of a reviewer's name, their role and their progress."""
        with open_transaction(store.path) as connection:
            name = resolve_reviewer(connection, request.reviewer)
        return {"reviewer": name, "is_adjudicator": is_adjudicator(name), "progress": serialize_progress(name)}

    @router.post("/disputes", name="disputes")
    def get_dispute_queue(request: Reviewer) -> dict[str, Any]:
        """For an adjudicator, the notes and labels on which reviewers disagree."""
        return queues.get_dispute_queue(request.reviewer)._asdict()

    @router.post("/sample", name="sample")
    def get_sample_queue(request: SampleRequest) -> dict[str, Any]:
        """The random sample, as far as the reviewer's next note."""
        return queues.get_sample_queue(**request.model_dump())._asdict()

    @router.post("/picked", name="picked")
    def get_selected_queue(request: PickRequest) -> dict[str, Any]:
        """Notes by label, patient and score. They serve for training only."""
        return queues.get_selected_queue(**request.model_dump())._asdict()

    @router.post("/note", name="note")
    def get_note(request: NoteRequest) -> dict[str, Any]:
        """A note, with the model's predictions unless the review is blind, and this reviewer's answers."""
        check_review_id(request)
        return store.get_note(request.note, request.reviewer)

    @router.post("/decide", name="decide")
    def save_decision(request: Decision) -> dict[str, Any]:
        """Save answers. They are on the disk before the reply, which gives the progress."""
        check_review_id(request)
        store.save_answers(
            request.note,
            request.reviewer,
            _parse_answers(request.answers),
            finish=request.finish,
            sampled=request.sampled,
            previous=_parse_answers(request.previous),
        )
        return serialize_progress(request.reviewer)

    @router.post("/labels", name="labels")
    def find_labels(request: SearchRequest) -> list[dict[str, str]]:
        """Find a label or code to add to a note."""
        return [{"label": label, "title": titles.get(label, "")} for label in search.find_labels(request.query)]

    @router.get("/export", name="export", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def export_annotations() -> Response:
        """The annotation file that `notesift review export` writes. A blind review refuses it with 403."""
        if store.blind:
            raise RequestError(
                403, "The export reveals the strata and other reviewers' answers. Run 'notesift review export'."
            )
        table, _ = export_table(store)
        # In the review file's directory, since the system's temporary directory may be unsafe for patient data.
        with create_temporary_directory(store.path.parent) as directory:
            write_table(table, path := directory / "reviewed.csv")
            return Response(path.read_bytes(), media_type="text/csv")

    return router
