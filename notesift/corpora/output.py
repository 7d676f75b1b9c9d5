"""Atomic outputs: owner-only by default, and never replacing a file without `overwrite`."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from notesift.errors import NotesiftError
from notesift.termination import unwind_on_termination

Inputs = Iterable[object]
"""A command's inputs. Items that are not file paths, such as a DataFrame or None, are ignored."""

# File name: (the key of its file list, a key that distinguishes it from a user's file of that name, unlisted files).
_MANIFESTS: dict[str, tuple[str, str, list[str]]] = {
    "model.json": ("files", "notesift", []),
    "results.json": ("tables", "remarks", ["report.html"]),
    "study.json": ("files", "format_version", []),
}


def check_output(path: str | Path, *, overwrite: bool = False, inputs: Inputs = (), is_directory: bool = False) -> None:
    """Raise if `path` is one of `inputs`, or exists without `overwrite`. An empty output directory is accepted."""
    path = Path(path)
    if not path.exists():
        if is_directory and path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".html", ".xlsx"):
            raise NotesiftError(
                f"This command writes a directory; got the file name {path}. Use, for example, -o {path.stem}."
            )
        return
    if _is_input(path, inputs):
        raise NotesiftError(f"{path} is an input of this command, and is never overwritten. Choose another output.")
    if not (path.is_dir() if is_directory else path.is_file()):
        raise NotesiftError(
            f"{path} exists and is not a {'directory' if is_directory else 'file'}. Choose another output."
        )
    if not overwrite and (not is_directory or any(path.iterdir())):
        raise NotesiftError(f"{path} already exists. Choose another output, or replace it with --overwrite.")


@contextmanager
def write_file_atomically(path: str | Path, *, private: bool = True) -> Iterator[Path]:
    """Yield a staging path, which replaces `path` if the block succeeds. Call `check_output` before the work.

    Pass `private=False` only for a file with no patient data: its mode then follows the umask.
    """
    path = Path(path)
    with create_temporary_directory(path.parent) as staging_directory:
        yield staging_directory / path.name
        move_staged_file(
            staging_directory / path.name,
            path,
            mode=0o600 if private else (staging_directory / path.name).stat().st_mode,
        )


@contextmanager
def write_directory_atomically(
    path: str | Path, *, overwrite: bool = False, inputs: Inputs = (), private: bool = True
) -> Iterator[Path]:
    """Check the output directory, and yield a staging directory whose files move into it if the block succeeds.

    Overwriting also deletes the files that earlier commands generated there, except `inputs`. Other files are kept.
    `private` is as in `write_file_atomically`.
    """
    path, inputs = Path(path), list(inputs)
    check_output(path, overwrite=overwrite, inputs=inputs, is_directory=True)
    with create_temporary_directory(path if path.exists() else path.parent) as staging_directory:
        (staged_path := staging_directory / "draft").mkdir()
        directory_mode = 0o700 if private else stat.S_IMODE(staged_path.stat().st_mode)
        file_mode = directory_mode & 0o666
        yield staged_path
        if not path.exists():
            for entry in [staged_path, *staged_path.rglob("*")]:
                _set_mode(entry, directory_mode if entry.is_dir() else file_mode)
            staged_path.rename(path)
            return
        targets = {path / file.relative_to(staged_path): file for file in staged_path.rglob("*") if file.is_file()}
        for target in targets:
            check_output(target, overwrite=overwrite, inputs=inputs)
        stale_files = [file for file in _list_generated_files(path) if overwrite and file not in targets]
        for target, file in targets.items():
            target.parent.mkdir(directory_mode, parents=True, exist_ok=True)
            move_staged_file(file, target, mode=file_mode)
        for file in stale_files:
            if not _is_input(file, inputs) and not _is_input(file.parent, inputs):
                file.unlink(missing_ok=True)
                if not any(file.parent.iterdir()):
                    file.parent.rmdir()


def move_staged_file(staged_path: Path, path: Path, *, mode: int = 0o600) -> None:
    """Sync `staged_path` and rename it to `path`, with `mode` minus any permission that the replaced file lacks."""
    with staged_path.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        replaced = path.stat()
        mode &= replaced.st_mode
        if replaced.st_gid != staged_path.stat().st_gid:  # the group bits would apply to different users
            mode &= ~stat.S_IRWXG
    _set_mode(staged_path, stat.S_IMODE(mode))
    staged_path.replace(path)


def write_json(value: object, path: str | Path) -> None:
    """Write indented JSON atomically. NaN becomes null; NumPy values, dataclasses and paths are supported."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    with write_file_atomically(path) as staged_path:
        staged_path.write_bytes(orjson.dumps(value, default=os.fspath, option=options))


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Create a hidden, owner-only directory in `parent`. It is deleted on exit, including on SIGTERM."""
    parent.mkdir(parents=True, exist_ok=True)
    with unwind_on_termination():
        directory = Path(tempfile.mkdtemp(prefix=".notesift-", dir=parent))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def _is_input(path: Path, inputs: Inputs) -> bool:
    """Whether `path` is the same file as one of `inputs`. For `-`, that is the file redirected to standard input."""
    for item in inputs:
        if isinstance(item, str | Path):
            with suppress(OSError, ValueError):  # a built-in model's name, or a stream with no file descriptor
                status = os.fstat(sys.stdin.fileno()) if str(item) == "-" else Path(item).stat()
                if os.path.samestat(status, path.stat()):
                    return True
    return False


def _set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # FAT and some SMB mounts have no per-file modes
        path.chmod(mode)


def _list_generated_files(directory: Path) -> Iterator[Path]:
    """Yield each manifest in `directory` after the files that it lists. Paths outside `directory` are skipped."""
    for manifest_name, (list_key, marker_key, unlisted_names) in _MANIFESTS.items():
        try:
            manifest = orjson.loads((directory / manifest_name).read_bytes())
            names = [*manifest[list_key], *unlisted_names, manifest_name] if marker_key in manifest else []
            files = [directory / name for name in names]
        except OSError, ValueError, KeyError, TypeError:
            continue
        yield from (file for file in files if file.is_file() and file.resolve().is_relative_to(directory.resolve()))
