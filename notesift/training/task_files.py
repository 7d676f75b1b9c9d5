"""Task files as training input, and the copy of a task's rules that a model directory stores."""

import tempfile
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING

from notesift.errors import NotesiftError
from notesift.models.base import Model
from notesift.models.task import TaskSpec
from notesift.rules.model import is_rule_path, load_rules, load_task
from notesift.rules.schema import ENTRY_FILE, list_rule_files

if TYPE_CHECKING:
    from notesift.training.estimator import Files

RULES_PREFIX = "rules/"


def resolve_task_path(task: str | Path) -> TaskSpec | str:
    """Load `task` if it is the path of a task file or rule directory. Return a task's name unchanged."""
    from notesift.training.loading import is_built_in

    path = Path(task)
    if not is_built_in(task) and is_rule_path(path):
        return load_task(path)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise NotesiftError(f"task must be a name or a .toml task file; got {path}. Create one with: notesift init.")
    if isinstance(task, Path) or path.suffix.lower() == ".toml" or path.name != task:
        raise NotesiftError(f"There is no task file or rule directory {path}. Create one with: notesift init.")
    return task


def copy_rule_files(source: Path) -> Files:
    """Return the rule files at `source` without their examples and comments, which may quote notes."""
    import tomli_w

    files = {}
    for index, path in enumerate(list_rule_files(source)):
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for table in (content, *content.get("labels", {}).values()):
            table.pop("examples", None)
            table.pop("counterexamples", None)
        files[RULES_PREFIX + (path.name if index else ENTRY_FILE)] = tomli_w.dumps(content).encode()
    return files


def load_copied_rules(files: Files) -> Model:
    """Load the result of `copy_rule_files`."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name.removeprefix(RULES_PREFIX)).write_bytes(content)
        # Training has validated the rules against the pipeline options that the model requires.
        return load_rules(Path(directory), check_pipeline=False)
