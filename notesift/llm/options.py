"""The options of `llm:TASK` models. Importing this module does not import the client library."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from notesift.errors import NotesiftError

LLM_PREFIX = "llm:"
NAME_SUFFIX = "_llm"
UNVERIFIED = "unverified"
"""The detail that lists the labels that the LLM assigned without a quote from the note."""
TUNED_LLM_FILE = "llm.json"
"""The file of a tuned model's directory that holds the task and the LLM's name."""
URL_VARIABLE, MODEL_VARIABLE, API_KEY_VARIABLE = "NOTESIFT_LLM_URL", "NOTESIFT_LLM_MODEL", "NOTESIFT_LLM_API_KEY"
MIN_PART_SIZE = 400


@dataclass(frozen=True, slots=True)
class LLMOptions:
    """How to call the server of an `llm:TASK` model. An API key is read only from `NOTESIFT_LLM_API_KEY`."""

    url: str | None = None
    """The base URL of the API, such as `http://127.0.0.1:8080/v1`. Defaults to `NOTESIFT_LLM_URL`."""
    model: str | None = None
    """The server's name for the model. Defaults to `NOTESIFT_LLM_MODEL`."""
    allow_host: str | None = None
    """The host of `url`, which is required unless that is a loopback address."""
    concurrency: int = 4
    """The maximum number of requests in progress."""
    timeout: float = 300
    """The maximum duration of one request, in seconds."""
    retries: int = 4
    """The maximum number of times that one request is repeated."""
    part_size: int = 8000
    """The maximum number of note characters in one request."""
    cache: Path | None = None
    """A directory that stores the replies, so that later commands do not repeat the requests."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", Path(self.cache) if self.cache else None)
        for name, minimum in (("concurrency", 1), ("timeout", 0.01), ("retries", 0), ("part_size", MIN_PART_SIZE)):
            if not (value := getattr(self, name)) >= minimum:
                raise NotesiftError(f"--llm-{name.replace('_', '-')} must be at least {minimum}; got {value}.")

    def apply_environment(self) -> Self:
        """Return these options with `url` and `model` defaulted from the environment."""
        return replace(self, url=self.url or os.getenv(URL_VARIABLE), model=self.model or os.getenv(MODEL_VARIABLE))


def get_llm_task(spec: object) -> str | None:
    """Return TASK if `spec` is `llm:TASK`."""
    return spec.removeprefix(LLM_PREFIX) if isinstance(spec, str) and spec.startswith(LLM_PREFIX) else None


def is_llm_spec(spec: object) -> bool:
    """Whether `spec` is `llm:TASK`, or the directory of a tuned copy of one."""
    return get_llm_task(spec) is not None or (isinstance(spec, str | Path) and Path(spec, TUNED_LLM_FILE).is_file())
