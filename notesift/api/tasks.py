"""Create a task file."""

import re
from pathlib import Path
from string import Template

from notesift.corpora.output import check_output, write_file_atomically
from notesift.errors import NotesiftError


def init_task(name: str | Path, *, overwrite: bool = False) -> Path:
    """Write a commented task file with one label, to edit and then pass to `train`.

    Args:
        name: The task's name, optionally with a directory or the suffix `.toml`. In upper case it names the label.
        overwrite: Replace an existing file.

    Returns:
        The path of the written file, `NAME.toml`.
    """
    stem = re.sub(r"(?i)\.toml$", "", Path(name).name)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", stem):
        raise NotesiftError(f"name must be a letter followed by letters, digits, '_' or '-'; got {stem!r}.")
    path = Path(name).with_name(f"{stem}.toml")
    check_output(path, overwrite=overwrite)
    template = Template(Path(__file__).with_name("task_template.toml").read_text(encoding="utf-8"))
    label = stem.upper().replace("-", "_")
    content = template.substitute(name=stem, file=path.name, label=label, words=label.lower().replace("_", " "))
    with write_file_atomically(path, private=False) as staged_path:
        staged_path.write_text(content, encoding="utf-8")
    return path
