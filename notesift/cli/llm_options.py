"""The options of every command that can run an `llm:TASK` model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.cli.options import create_option_group
from notesift.llm.options import MODEL_VARIABLE, URL_VARIABLE, LLMOptions

_DEFAULTS = LLMOptions()


def _create_option(metavar: str, description: str, **option_arguments: Any) -> Any:
    return typer.Option(metavar=metavar, help=f"LLM: {description}", **option_arguments)


def _build_llm_options(
    llm_url: Annotated[
        str | None, _create_option("URL", "the server's OpenAI-compatible API.", show_default=f"${URL_VARIABLE}")
    ] = None,
    llm_model: Annotated[
        str | None, _create_option("NAME", "the server's name for the model.", show_default=f"${MODEL_VARIABLE}")
    ] = None,
    llm_allow_host: Annotated[
        str | None, _create_option("HOST", "send notes to this host, which is not a loopback address.")
    ] = None,
    llm_concurrency: Annotated[int, _create_option("N", "simultaneous requests.")] = _DEFAULTS.concurrency,
    llm_timeout: Annotated[float, _create_option("SECONDS", "the timeout of one request.")] = _DEFAULTS.timeout,
    llm_retries: Annotated[int, _create_option("N", "retries of one request.")] = _DEFAULTS.retries,
    llm_part_size: Annotated[
        int, _create_option("N", "a note with more characters is read in overlapping parts.")
    ] = _DEFAULTS.part_size,
    llm_cache: Annotated[Path | None, _create_option("DIRECTORY", "store the replies for later commands.")] = None,
) -> LLMOptions:
    return LLMOptions(
        llm_url, llm_model, llm_allow_host, llm_concurrency, llm_timeout, llm_retries, llm_part_size, llm_cache
    )


with_llm_options = create_option_group("llm", _build_llm_options)
