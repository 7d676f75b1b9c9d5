"""The routes of the service."""

from collections import ChainMap
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.serving.http import limits
from notesift.serving.http.access import AccessPolicy
from notesift.serving.http.guard import GuardMiddleware
from notesift.serving.http.limits import RequestError
from notesift.serving.http.messages import (
    FailedRow,
    Health,
    LabelRow,
    ManyNotes,
    MentionRow,
    ModelDescription,
    OneNote,
    Problem,
)
from notesift.serving.http.workers import Labeller, RequestWorkers

if TYPE_CHECKING:
    from notesift.serving.review.queues import Queues

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Not guessed: on Windows the registry may call a script text/plain, and browsers then refuse it.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SCHEMA_PREFIX = "#/components/schemas/"
_NOTES_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [{"$ref": f"{_SCHEMA_PREFIX}{name}"} for name in ("ManyNotes", "OneNote")]}
            }
        },
    }
}
_DESCRIPTION = (
    f"Labels clinical notes. A request may have {limits.MAX_BODY_BYTES:,} bytes and {limits.MAX_NOTES:,} notes, "
    f"each of {MAX_NOTE_CHARACTERS:,} characters; more is answered with 413."
)
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request is invalid: 413 if it is too large."},
    503: {"model": Problem, "description": "The service is overloaded. Retry-After says how long to wait."},
}


def create_app(workers: RequestWorkers, access: AccessPolicy, review: Queues | None = None) -> FastAPI:
    app = FastAPI(
        title="notesift",
        version=version("notesift"),
        description=_DESCRIPTION,
        responses=_ERROR_RESPONSES,
        redirect_slashes=False,
        # The two documentation pages load scripts from other hosts, and telemetry would export requests' errors.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _handle_http_error, RequestValidationError: _handle_validation_error},
    )
    app.add_middleware(GuardMiddleware, access=access)
    app.include_router(_create_labelling_routes(workers))
    titles = ChainMap(*workers.titles.values())
    if review:
        from notesift.serving.http.review_routes import create_review_routes

        # The reviewed model's titles take precedence, and it need not be among the served models.
        titles.maps[:0] = [workers.titles.get(review.store.metadata.model, {}), review.store.load_titles()]
        app.include_router(create_review_routes(review, titles))
    app.include_router(_create_page_routes(titles, has_review=review is not None))
    _extend_openapi_schema(app.openapi(), access, [model.name for model in workers.models])
    return app


def _create_labelling_routes(workers: RequestWorkers) -> APIRouter:
    router = APIRouter(tags=["labelling"])  # a route's name sets its OpenAPI operationId

    @router.post("/v1/label", name="label", response_model=list[LabelRow | FailedRow], openapi_extra=_NOTES_BODY)
    async def label_notes(request: Request) -> Response:
        """A row for each note, in order, as `notesift label` writes to JSON Lines."""
        rows = await workers.submit_request(Labeller.start_labelling, await request.body(), request.receive)
        return Response(rows, media_type="application/json")

    @router.post(
        "/v1/annotate", name="annotate", response_model=list[MentionRow | FailedRow], openapi_extra=_NOTES_BODY
    )
    async def annotate_notes(request: Request) -> Response:
        """A row for each mention, as `notesift annotate` writes to JSON Lines."""
        rows = await workers.submit_request(Labeller.start_annotating, await request.body(), request.receive)
        return Response(rows, media_type="application/json")

    @router.post("/v1/page/labels", include_in_schema=False, response_model=None)
    async def describe_labels(labels_by_model: dict[str, list[str]]) -> object:
        return await workers.describe_labels(labels_by_model)

    @router.get("/v1/models", name="models")
    def list_models() -> list[ModelDescription]:
        """The models that the service runs."""
        return [
            ModelDescription(name=model.name, labels=list(model.labels), thresholds=dict(model.thresholds))
            for model in workers.models
        ]

    @router.get("/health", name="health")
    async def get_health() -> Health:
        """Answers once the models are loaded, however busy they are. It needs no token."""
        return Health()

    return router


def _create_page_routes(titles: Mapping[str, str], *, has_review: bool) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = {file.name: file for file in _STATIC_DIRECTORY.iterdir() if file.suffix in _MEDIA_TYPES}

    @router.get("/static/{name}")
    async def get_static_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], media_type=_MEDIA_TYPES[files[name].suffix])

    @router.get("/")
    async def get_page() -> Response:
        return await get_static_file("index.html")

    @router.get("/v1/page")
    async def get_page_settings() -> dict[str, bool]:
        return {"reviewing": has_review}

    @router.post("/v1/page/titles")
    def get_titles(labels: list[str]) -> dict[str, str]:
        return {label: titles[label] for label in labels if label in titles}

    return router


def _extend_openapi_schema(schema: dict[str, Any], access: AccessPolicy, model_names: list[str]) -> None:
    """Add what FastAPI cannot see, since the guard checks the token and the workers read the notes."""
    _, bodies = models_json_schema(
        [(ManyNotes, "validation"), (OneNote, "validation")], ref_template=_SCHEMA_PREFIX + "{model}"
    )
    for name in ("ManyNotes", "OneNote"):
        bodies["$defs"][name]["properties"]["models"]["anyOf"][0]["items"]["enum"] = model_names
    schema["components"]["schemas"] |= bodies["$defs"]
    if access.token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        schema["paths"]["/health"]["get"]["security"] = []


async def _handle_http_error(_: Request, error: HTTPException) -> Response:
    message = "body: not JSON" if error.status_code == 400 else error.detail
    return RequestError(error.status_code, f"{message}. /openapi.json describes the API.").to_response(error.headers)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    first_error = error.errors()[0]
    return RequestError.from_validation_error(
        () if first_error["type"] == "json_invalid" else first_error["loc"][1:], first_error
    ).to_response()
