"""Chat completions with a timeout, bounded retries and a reply cache."""

import asyncio
import hashlib
import os
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import httpx2
import openai
import orjson

from notesift.llm.destination import create_http_client
from notesift.llm.options import API_KEY_VARIABLE, MIN_PART_SIZE, LLMOptions
from notesift.llm.replies import Answer, InvalidReplyError, parse_answers
from notesift.models.external import ModelError

INITIAL_BACKOFF_SECONDS = 0.5
MAX_CONSECUTIVE_FAILURES = 20
_MAX_BACKOFF_SECONDS = 60
_RETRY_TEMPERATURE = 0.5  # at temperature 0, a repeated request returns the same invalid reply
_TOP_LOGPROBS = 5
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")
_CONTEXT_ERROR = re.compile(r"context[ _](size|length|window)|maximum (context|model length)|too (long|large)", re.I)
_FATAL_STATUS_HINTS = {
    401: f"Check {API_KEY_VARIABLE}.",
    403: f"Check {API_KEY_VARIABLE}.",
    404: "Check --llm-model, and that --llm-url ends with the API's prefix, usually /v1.",
    405: "Check that --llm-url ends with the API's prefix, usually /v1.",
}


class ContextOverflowError(Exception):
    """The request and its reply do not fit in the model's context."""


class RequestFailedError(Exception):
    """No attempt gave a valid reply. The message contains no text of the note or the reply."""


class _ServerError(Exception):
    def __init__(self, description: str, *, is_retryable: bool = True, retry_after: float = 0) -> None:
        super().__init__(description)
        self.is_retryable, self.retry_after = is_retryable, retry_after


class _UnreachableError(_ServerError):
    pass


class ReplyCache:
    """One owner-only file for each request, named by its SHA-256. With no `directory`, nothing is stored."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory

    def read_entry(self, request: object) -> Any:
        """Return the stored value, or None. A file that a crash left incomplete is a miss."""
        try:
            return orjson.loads(path.read_bytes()) if (path := self._get_path(request)) else None
        except FileNotFoundError, orjson.JSONDecodeError:
            return None

    def write_entry(self, request: object, value: object) -> None:
        if path := self._get_path(request):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(orjson.dumps(value))

    def delete_entry(self, request: object) -> None:
        if path := self._get_path(request):
            path.unlink(missing_ok=True)

    def _get_path(self, request: object) -> Path | None:
        return self._directory and self._directory / f"{hashlib.sha256(orjson.dumps(request)).hexdigest()}.json"


class ChatClient:
    """The connections of one batch. It adds its request and token counts to `usage`."""

    def __init__(self, url: httpx2.URL, options: LLMOptions, usage: Counter[str]) -> None:
        self._url, self._options, self._usage, self._cache = url, options, usage, ReplyCache(options.cache)
        # The HTTP client sets the key. Retries and the timeout are handled here, to cover invalid and slow replies.
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key="unused", max_retries=0, timeout=None, http_client=create_http_client(url)
        )
        self._supports_logprobs = True
        self._consecutive_failure_count = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def fetch_answers(self, request: dict[str, Any], labels: Sequence[str]) -> dict[str, Answer]:
        """Raise `ContextOverflowError`, `RequestFailedError`, or `ModelError` if no other note could succeed."""
        request = {"model": self._options.model, **request}
        if entry := self._cache.read_entry(request):
            self._usage.update(entry["usage"], cached_replies=1)
        else:
            usage = Counter[str]()
            try:
                answers = await self._request_with_retries(request, labels, usage)
                entry = {"answers": {label: list(answer) for label, answer in answers.items()}, "usage": usage}
            except ContextOverflowError:
                entry = {"answers": None, "usage": usage}
            finally:
                self._usage.update(usage)
            self._cache.write_entry(request, entry)
        if entry["answers"] is None:
            raise ContextOverflowError
        return {label: Answer(*fields) for label, fields in entry["answers"].items()}

    def discard_reply(self, request: dict[str, Any]) -> None:
        """Remove the cached reply to `request`, so that a later run sends it again."""
        self._cache.delete_entry({"model": self._options.model, **request})

    async def _request_with_retries(
        self, request: dict[str, Any], labels: Sequence[str], usage: Counter[str]
    ) -> dict[str, Answer]:
        failure: Exception | None = None
        for attempt in range(self._options.retries + 1):
            if isinstance(failure, _ServerError):
                backoff = INITIAL_BACKOFF_SECONDS * 2 ** min(attempt - 1, 10) * random.uniform(1, 1.25)
                await asyncio.sleep(min(max(backoff, failure.retry_after), _MAX_BACKOFF_SECONDS))
            sampling = {"temperature": _RETRY_TEMPERATURE if usage["invalid_replies"] else 0, "seed": attempt}
            try:
                completion = await self._send_request(request | sampling, usage)
                self._consecutive_failure_count = 0
                return parse_answers(completion, labels)
            except InvalidReplyError as error:
                usage["invalid_replies"] += 1
                failure = error
            except _ServerError as error:
                failure = error
                if not error.is_retryable:
                    break
        summary = f"{failure} (attempt {attempt + 1} of {self._options.retries + 1})"
        if isinstance(failure, InvalidReplyError):
            raise RequestFailedError(f"The LLM's reply {summary}.")
        self._consecutive_failure_count += 1
        if isinstance(failure, _UnreachableError):
            raise ModelError(f"The LLM server at {self._url} {summary}. Check that it is running.")
        if self._consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
            raise ModelError(f"The LLM server {summary}, and {MAX_CONSECUTIVE_FAILURES} notes in a row have failed.")
        raise RequestFailedError(f"The LLM server {summary}.")

    async def _send_request(self, request: dict[str, Any], usage: Counter[str]) -> Any:
        """Return the decoded body of one response."""
        logprobs: dict[str, Any] = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS} if self._supports_logprobs else {}
        usage["requests"] += 1
        try:
            async with asyncio.timeout(self._options.timeout):
                response = await self._client.post(
                    "/chat/completions", body=request | logprobs, cast_to=httpx2.Response
                )
        except TimeoutError:
            raise _ServerError(f"did not reply within --llm-timeout, {self._options.timeout:g} s") from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise _UnreachableError("refused the connection, is unreachable or failed TLS verification") from None
            raise _ServerError("closed the connection before the end of its reply") from None
        except openai.APIStatusError as error:
            if not (logprobs and error.status_code >= 400 and "logprobs" in error.response.text):
                raise self._translate_status(error.response) from None
            self._supports_logprobs = False
            return await self._send_request(request, usage)
        try:
            completion = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            return None
        match completion:
            case {"usage": {"prompt_tokens": int(), "completion_tokens": int()} as counts}:
                usage.update({name: counts[name] for name in _TOKEN_COUNTS})
        match completion:
            # A reply that stops short of `max_tokens` for its length has filled the context.
            case {"choices": [{"finish_reason": "length"}, *_], "usage": {"completion_tokens": int(token_count)}} if (
                token_count < request["max_tokens"] and len(request["messages"][-1]["content"]) > MIN_PART_SIZE * 2
            ):
                raise ContextOverflowError
        return completion

    def _translate_status(self, response: httpx2.Response) -> Exception:
        """The response body is never reported: it may quote the note or the key."""
        status = response.status_code
        description = f"returned status {status}"
        if status < 400:
            return ModelError(f"The LLM server {description}, a redirect, which is never followed. Correct --llm-url.")
        if hint := _FATAL_STATUS_HINTS.get(status):
            return ModelError(f"The LLM server at {self._url} {description}. {hint}")
        if status == 413 or (status in (400, 422, 500) and _CONTEXT_ERROR.search(response.text)):
            return ContextOverflowError()
        retry_after = re.fullmatch(r"\d+(\.\d+)?", response.headers.get("retry-after", ""))
        return _ServerError(
            description,
            is_retryable=status in (408, 409, 429) or status >= 500,
            retry_after=float(retry_after[0]) if retry_after else 0,
        )
