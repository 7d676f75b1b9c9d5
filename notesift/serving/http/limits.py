"""Request limits, and the error response."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.responses import Response

MAX_BODY_BYTES = 10_000_000
MAX_NOTES = 10_000
MAX_PENDING_REQUESTS = 128
MAX_PENDING_BYTES = 64_000_000
UPLOAD_TIMEOUT_SECONDS = 60

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class RequestError(Exception):
    """An error response. Its message may name a field, and never quotes a value."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    @classmethod
    def from_validation_error(cls, location: Sequence[str | int], error: Mapping[str, Any]) -> RequestError:
        """Convert one item of a pydantic `ValidationError`; `location` is the path of the invalid field."""
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in location).removeprefix(
            "."
        )
        message = {
            "model_type": "Input should be a JSON object",
            "model_attributes_type": "Input should be a JSON object, sent as application/json",
            "string_unicode": "Input holds half of a surrogate pair, which is not text",
        }.get(error["type"], error["msg"])
        return cls(422, f"{field or 'body'}: {message}.")

    def to_response(self, headers: Mapping[str, str] | None = None) -> Response:
        body = json.dumps({"error": self.message})
        return Response(body, self.status, {**_HEADERS.get(self.status, {}), **(headers or {})}, "application/json")
