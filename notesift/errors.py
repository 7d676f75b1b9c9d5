"""The exception type for errors that users can correct, and the imports that raise it."""

import importlib
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


class NotesiftError(Exception):
    """Invalid input or configuration. The message is one line, states the cause, and contains no note text."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides, or raise an error with the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # pip rejects the Python and numpy versions that scispaCy declares; uv applies the overrides in pyproject.toml.
        command = (
            "uv pip install '.[scispacy]'. With pip: "
            "pip install --no-deps --ignore-requires-python scispacy nmslib conllu pysbd"
            if extra == "scispacy"
            else f"pip install '.[{extra}]'"
        )
        raise NotesiftError(
            f"This needs the {extra} extra ({error.name} is missing). In a clone of notesift: {command}"
        ) from None


def import_object(import_path: str, description: str) -> Any:
    """Import `package.module:object`, or raise an error that refers to it as `description`."""
    _add_working_directory(import_path)
    try:
        return resolve_name(import_path)
    except (ImportError, AttributeError) as error:
        raise NotesiftError(f"Cannot import {description}: {error}.") from None


def _add_working_directory(import_path: str) -> None:
    """Make a module in the working directory importable. It comes last, so it shadows no installed package."""
    module_name = re.split("[.:]", import_path)[0]
    is_local = Path(module_name).is_dir() or Path(f"{module_name}.py").is_file()
    if is_local and module_name not in sys.modules and not find_spec(module_name):
        sys.path.append(str(Path.cwd()))
