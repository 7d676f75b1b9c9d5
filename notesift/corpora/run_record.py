"""The sidecar files of an output: its run record and its list of failed notes."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from notesift.corpora.cells import normalize_id
from notesift.corpora.schema import ModelInfo
from notesift.errors import NotesiftError

RECORD_FORMAT = 1
RECORD_ATTRIBUTE = "notesift_run"
"""The key in `DataFrame.attrs` under which an in-memory output holds its record."""
SAMPLE_COLUMNS = ("stratum", "draw_probability")
"""The columns that `label --sample` adds to its output."""


@dataclass(frozen=True, slots=True)
class RunRecord:
    """The fields of a record that readers of the output need. The defaults represent an output with no record."""

    output_name: str = "The table"
    exists: bool = False
    input: str | None = None
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    note_count: int | None = None
    notes_digest: int | None = None
    """The sum of `hash_note` over the selected notes. Records of the first release lack it."""
    failed_ids: tuple[str, ...] = ()
    """Only for a DataFrame. A file has `get_failures_path`."""


def hash_note(note_id: str, text: str) -> int:
    """A 64-bit digest of a note. It ignores ASCII whitespace, which changes when a file is saved again."""
    content = f"{normalize_id(note_id)}\0{text}".encode(errors="surrogatepass").translate(None, b" \t\r\n")
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def add_digests(*digests: int) -> int:
    """Combine digests commutatively, so that neither row order nor partitioning changes the result."""
    return sum(digests) % 2**64


def format_digest(digest: int) -> str:
    return f"{digest:016x}"


def get_record_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.run.json")


def get_failures_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.errors.csv")


def describe_model(model: ModelInfo) -> dict[str, Any]:
    """Build a model's entry in the record. For a large label set: the most frequent threshold, and the exceptions."""
    if model.is_wide or not model.thresholds:
        return {"labels": model.labels, "thresholds": model.thresholds}
    default_threshold = Counter(model.thresholds.values()).most_common(1)[0][0]
    exceptions = {label: threshold for label, threshold in model.thresholds.items() if threshold != default_threshold}
    return {"default_threshold": default_threshold, "thresholds": exceptions}


def read_record(output: Any) -> RunRecord:
    """Read the record of `output`: the sidecar file of a path, or the attribute of a DataFrame."""
    if not isinstance(output, str | Path):
        record = output.attrs.get(RECORD_ATTRIBUTE)
        return _parse_record(record, "The table") if record else RunRecord()
    path = get_record_path(Path(output))
    if not path.is_file():
        return RunRecord(str(output))
    try:
        record = orjson.loads(path.read_bytes())
        if (version := record["format_version"]) != RECORD_FORMAT:
            raise NotesiftError(f"{path} was written by a newer notesift (format {version}). Upgrade to read it.")
        return _parse_record(record, str(output))
    except ValueError, LookupError, TypeError, AttributeError:
        raise NotesiftError(f"{path} is not the record of a run. Restore it, or remove it.") from None


def _parse_record(record: dict[str, Any], output_name: str) -> RunRecord:
    digest = record.get("notes_digest")
    return RunRecord(
        output_name=output_name,
        exists=True,
        input=record.get("input"),
        models=dict(record["models"]),
        options=dict(record.get("options", {})),
        note_count=record.get("counts", {}).get("selected"),
        notes_digest=None if digest is None else int(digest, 16),
        failed_ids=tuple(record.get("failed_ids", ())),
    )
