"""ASGI middleware for access control, size and load limits, and error responses that contain no note text."""

import asyncio
import sys
import traceback
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from notesift.serving.http import limits
from notesift.serving.http.access import AccessPolicy
from notesift.serving.http.limits import RequestError

_DRAIN_SECONDS = 5
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class GuardMiddleware:
    """Paths outside /v1/ are public: the static files, the OpenAPI schema and the health check."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self.app, self.access = app, access
        self._pending_requests = self._pending_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response_started = upload_complete = False

        async def send_with_headers(message: Message) -> None:
            nonlocal response_started
            if message["type"] == "http.response.start":
                response_started, message["headers"] = True, [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        async def receive_and_track() -> Message:
            nonlocal upload_complete
            message = await receive()
            upload_complete = not message.get("more_body")
            return message

        try:
            headers, is_public = Headers(scope=scope), not scope["path"].startswith("/v1/")
            self.access.check_site(headers, is_public=is_public)
            if not is_public:
                self.access.check_token(headers)
            if scope["method"] == "POST":
                await self._handle_request(scope, headers, receive_and_track, send_with_headers)
            else:
                await self.app(scope, receive_and_track, send_with_headers)
            return
        except ClientDisconnect:
            return
        except RequestError as request_error:
            response = request_error.to_response()
        except Exception as error:
            # Log the stack without the exception message, which may contain note text.
            traceback.print_tb(error.__traceback__)
            print(description := f"An unexpected {type(error).__name__}. This is a bug in notesift.", file=sys.stderr)
            response = RequestError(500, description).to_response()
        if response_started:
            return
        await send_with_headers(
            {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
        )
        await send_with_headers({"type": "http.response.body", "body": response.body, "more_body": True})
        # Closing on a client that is still sending would reset the connection before it had read the reply.
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while not upload_complete:
                    await receive_and_track()
        await send_with_headers({"type": "http.response.body"})

    async def _handle_request(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """Read the body and run the route, if there is capacity. Bytes count as pending when they arrive."""
        content_length = int(headers.get("content-length", 0))
        _check_size(content_length)
        self._check_capacity(request_count=1, size=content_length)
        chunks, size = [], 0
        self._pending_requests += 1
        try:
            try:
                async with asyncio.timeout(limits.UPLOAD_TIMEOUT_SECONDS):
                    async for chunk in Request(scope, receive).stream():
                        _check_size(size + len(chunk))
                        self._check_capacity(request_count=0, size=len(chunk))
                        chunks.append(chunk)
                        size += len(chunk)
                        self._pending_bytes += len(chunk)
            except TimeoutError:
                raise RequestError(
                    408, f"body: the upload timed out after {limits.UPLOAD_TIMEOUT_SECONDS} seconds."
                ) from None
            buffered_messages: list[Message] = [{"type": "http.request", "body": b"".join(chunks)}]
            chunks.clear()

            async def replay_body() -> Message:
                return buffered_messages.pop() if buffered_messages else await receive()

            await self.app(scope, replay_body, send)
        finally:
            self._pending_requests -= 1
            self._pending_bytes -= size
            # Free a rejected upload's memory before the rest of it is drained.
            chunks.clear()

    def _check_capacity(self, request_count: int, size: int) -> None:
        if (
            self._pending_requests + request_count > limits.MAX_PENDING_REQUESTS
            or self._pending_bytes + size > limits.MAX_PENDING_BYTES
        ):
            raise RequestError(503, "The service has too many pending requests. Retry shortly.")


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise RequestError(413, f"body: the limit is {limits.MAX_BODY_BYTES:,} bytes. Send fewer notes at a time.")
