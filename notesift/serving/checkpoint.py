"""The checkpoint directory, from which a run resumes after a crash."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
import orjson

from notesift.corpora.output import write_json
from notesift.errors import NotesiftError
from notesift.serving.job_config import UNFINISHED_SUFFIX
from notesift.serving.jobs import RunStatistics
from notesift.serving.pool import WorkerExitError

_SAVE_INTERVAL_SECONDS = 1.0


class ResumeError(NotesiftError):
    def __init__(self, output: Path, changed_part: str) -> None:
        super().__init__(
            f"An unfinished run of {output} cannot resume: its {changed_part} changed. "
            "Revert the change, or add --restart to discard the checkpoint."
        )


@dataclass(slots=True)
class Progress:
    chunk_count: int = 0
    digest: str = ""
    """The SHA-256 of the notes in the completed chunks."""
    sizes: tuple[int, int] = (0, 0)
    """The sizes in bytes of the rows file and the failures file. Resuming truncates them to these."""
    statistics: RunStatistics = field(default_factory=RunStatistics)
    last_output_digest: str = ""
    """The SHA-256 of the last completed chunk's rows, if a resumed run must reproduce them."""


class Checkpoint:
    def __init__(self, directory: Path, exit_stack: ExitStack, identity: dict[str, Any], progress: Progress) -> None:
        self.rows_path, self.failures_path = directory / "rows", directory / "failures"
        self.progress, self._identity, self._state_path = progress, identity, directory / "state.json"
        self._files = [exit_stack.enter_context(path.open("ab")) for path in (self.rows_path, self.failures_path)]
        for file, size in zip(self._files, progress.sizes, strict=True):
            file.truncate(size)
            file.seek(size)
        self._last_save_time = -_SAVE_INTERVAL_SECONDS

    def write_chunk(self, rows: bytes, failures: bytes) -> None:
        self._files[0].write(rows)
        self._files[1].write(failures)

    def record_chunk(self, digest: str, statistics: RunStatistics) -> None:
        """Mark the last written chunk as completed."""
        self.progress.chunk_count += 1
        self.progress.digest = digest
        self.progress.statistics.add_counts(statistics)
        if time.monotonic() - self._last_save_time >= _SAVE_INTERVAL_SECONDS:
            self._save_progress()

    def close(self) -> None:
        self._save_progress()
        for file in self._files:
            file.close()

    def _save_progress(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        self.progress.sizes = (self._files[0].tell(), self._files[1].tell())
        state = asdict(self.progress)
        state["chunks"], state["tally"] = state.pop("chunk_count"), state.pop("statistics")  # the stored keys
        write_json({"identity": self._identity, **state}, self._state_path)
        self._last_save_time = time.monotonic()


def get_checkpoint_directory(output: Path) -> Path:
    return output.with_name(output.name + UNFINISHED_SUFFIX)


def get_replies_directory(output: Path) -> Path:
    """An LLM's replies are stored as they arrive, since one chunk can take it many minutes."""
    return get_checkpoint_directory(output) / "replies"


@contextmanager
def open_checkpoint(output: Path, identity: dict[str, Any], *, restart: bool) -> Iterator[Checkpoint]:
    """Start or resume the run of `output`. `identity` maps a description to each value that must not change.

    The directory stays after a crash. It also stays after an input error, unless it holds no result.
    """
    directory, replies_directory = get_checkpoint_directory(output), get_replies_directory(output)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    progress = Progress()
    try:
        with filelock.FileLock(directory / "lock", timeout=0), ExitStack() as exit_stack:
            if restart:
                (directory / "state.json").unlink(missing_ok=True)
                shutil.rmtree(replies_directory, ignore_errors=True)
            progress = _load_progress(output, directory, identity)
            yield Checkpoint(directory, exit_stack, identity, progress)
    except filelock.Timeout:
        raise NotesiftError(f"Another run is writing {output}. Wait for it, or choose another output.") from None
    except ResumeError:
        raise
    except (WorkerExitError, OSError, MemoryError) as error:
        cause = "Out of memory" if isinstance(error, MemoryError) else getattr(error, "strerror", None) or str(error)
        raise NotesiftError(f"{cause.rstrip('.')}. The checkpoint is kept: run the same command to resume.") from None
    except NotesiftError as error:
        if progress.chunk_count:
            raise NotesiftError(
                f"{error} The results of the first {progress.statistics.notes:,} notes are kept: "
                "correct the error, and run the same command to resume."
            ) from None
        if replies_directory.exists():
            raise NotesiftError(f"{error} The LLM's replies are kept: run the same command to resume.") from None
        shutil.rmtree(directory)
        raise
    shutil.rmtree(directory)


def _load_progress(output: Path, directory: Path, identity: dict[str, Any]) -> Progress:
    try:
        state = orjson.loads((directory / "state.json").read_bytes())
        sizes = [(directory / name).stat().st_size for name in ("rows", "failures")]
    except FileNotFoundError, orjson.JSONDecodeError:
        sizes = []
    if not sizes or any(size < saved_size for size, saved_size in zip(sizes, state["sizes"], strict=True)):
        (directory / "state.json").unlink(missing_ok=True)
        return Progress()
    for changed_part, value in orjson.loads(orjson.dumps(identity, default=os.fspath)).items():
        if state["identity"].get(changed_part) != value:
            raise ResumeError(output, changed_part)
    return Progress(
        state["chunks"],
        state["digest"],
        tuple(state["sizes"]),
        RunStatistics(**state["tally"]),
        state.get("last_output_digest", ""),
    )
