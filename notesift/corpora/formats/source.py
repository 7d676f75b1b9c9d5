"""The input of every format reader: a file's path, encoding, bytes and lines."""

import codecs
import io
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from notesift.errors import NotesiftError

STANDARD_INPUT = Path("-")
MAX_RECORD_SIZE = 100_000_000
"""The limit on a line, JSON object, HL7 message, XML document or note file, in characters or bytes."""
MAX_DEPTH = 200
"""The limit on the nesting of XML and of streamed JSON."""
_FRAGMENT_LENGTH = 1 << 18
_COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"PAR1")

Records = Generator[tuple[int, list[str]]]
"""The header and then each row, with the number of the line or row where it starts."""


def list_archive_members(archive: zipfile.ZipFile) -> list[str]:
    """The names of the files in `archive`, except hidden ones."""
    names = [name for name in archive.namelist() if not name.endswith("/")]
    return [name for name in names if not any(part.startswith((".", "__MACOSX")) for part in Path(name).parts)]


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except RuntimeError:
        raise NotesiftError(
            f"{archive.filename} is encrypted, or has an unsupported compression method. Extract it first."
        ) from None


def _open_only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = list_archive_members(archive)
    if len(members) != 1:
        raise NotesiftError(
            f"{file.name} holds {len(members)} files. Extract it, and pass the file or directory to read."
        )
    return _open_member(archive, members[0])


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_only_member,
}


def get_format_suffix(path: Path) -> str:
    """Return the extension that identifies the format: `.csv` for `NOTES.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


@dataclass
class Source:
    path: Path
    encoding: str = "utf-8"
    expect: frozenset[str] = frozenset()
    """Normalized names of the expected columns, which distinguish the header from a title above it."""
    unit: str = "line"
    """The unit of record numbers in error messages."""
    progress: Callable[[], float | None] = lambda: None
    """Returns the fraction read so far, or None if it is unknown."""
    remarks: list[str] = field(default_factory=list)
    """What the reader has to report about the input."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The count of each kind of input that holds no note, by its description."""
    archive_member: tuple[zipfile.ZipFile, str] | None = None
    """The open zip and the name in it, if `path` is inside one."""
    suffix: str = field(init=False)
    """The extension that identifies the format."""

    def __post_init__(self) -> None:
        self.suffix = get_format_suffix(self.path)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise NotesiftError(f"{self.encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
        if codecs.lookup(self.encoding).name == "utf-8":
            self.encoding = "utf-8-sig"

    def __str__(self) -> str:
        return "Standard input" if self.path == STANDARD_INPUT else str(self.path)

    def describe_skipped(self) -> list[str]:
        return [f"{kind}, not read: {count:,}." for kind, count in self.skipped.items() if count]

    def build_error(self, number: int, message: str) -> NotesiftError:
        return NotesiftError(f"{self}, {self.unit} {number}: {message}")

    @property
    def encoding_error_message(self) -> str:
        return (
            f"the text is not {self.encoding.removesuffix('-sig')}. Save this file as UTF-8. If all text inputs share "
            "another encoding, such as cp1252 or utf-16, name it with --encoding, which applies to every file."
        )

    @property
    def encoding_conflict_message(self) -> str:
        return (
            f"the text is UTF-8, which --encoding {self.encoding} would corrupt. "
            "Save the text inputs that have another encoding as UTF-8, and omit --encoding."
        )

    def is_misdecoded(self, text: str) -> bool:
        """Whether `text` is non-ASCII UTF-8 decoded as another encoding: cp1252 accepts it without an error."""
        if self.encoding == "utf-8-sig" or text.isascii():
            return False
        try:
            return not text.encode(self.encoding).decode().isascii()
        except UnicodeError:
            return False

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """The file's bytes, decompressed."""
        if self.path == STANDARD_INPUT:
            yield sys.stdin.buffer
            return
        with ExitStack() as stack:
            decompress = DECOMPRESSORS.get(self.path.suffix.lower())
            try:
                if self.archive_member:
                    file = stack.enter_context(_open_member(*self.archive_member))
                else:
                    file = stack.enter_context(self.path.open("rb"))
                    if file.seekable() and (size := self.path.stat().st_size):
                        self.progress = lambda: 1.0 if file.closed else file.tell() / size
                yield stack.enter_context(decompress(file)) if decompress else file
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
                if not (decompress or self.archive_member) or getattr(error, "errno", None):
                    raise
                if self.archive_member:
                    raise NotesiftError(f"{self} cannot be decompressed. Copy or download the zip again.") from None
                raise NotesiftError(
                    f"{self} is truncated, corrupt or not a {self.path.suffix} file: it cannot be decompressed "
                    f"beyond byte {file.tell():,}. Copy or download it again."
                ) from None

    def iter_lines(self) -> Generator[str]:
        """The file's lines, with their endings as they are."""
        with closing(self.iter_fragments()) as fragments:
            yield from self.join_fragments(fragments)

    def join_fragments(self, fragments: Iterable[str]) -> Iterator[str]:
        """Reassemble the lines of `iter_fragments`, up to `MAX_RECORD_SIZE` characters each."""
        parts: list[str] = []
        joined_count = 0
        for number, fragment in enumerate(fragments, 1):
            if len(fragment) == _FRAGMENT_LENGTH and fragment[-1] not in "\r\n":
                parts.append(fragment)
                if len(parts) * _FRAGMENT_LENGTH > MAX_RECORD_SIZE:
                    raise self.build_error(number - joined_count, f"the line exceeds {MAX_RECORD_SIZE:,} characters.")
                joined_count += 1
            elif parts:
                yield "".join([*parts, fragment])
                parts = []
            else:
                yield fragment
        if parts:
            yield "".join(parts)

    def iter_fragments(self) -> Generator[str]:
        """The file's lines, with a long line in several fragments, so that minified JSON can be streamed."""
        number, is_utf8 = 0, self.encoding == "utf-8-sig"
        with self.open_binary() as file, io.TextIOWrapper(file, self.encoding, newline="") as text:
            try:
                for fragment in iter(partial(text.readline, _FRAGMENT_LENGTH), ""):
                    if not is_utf8 and self.is_misdecoded(fragment):
                        raise self.build_error(number + 1, self.encoding_conflict_message)
                    number += fragment[-1] in "\r\n"
                    yield fragment
            except UnicodeError as error:
                decoded_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
                if (
                    not number
                    and isinstance(error, UnicodeDecodeError)
                    and error.object.startswith(_COMPRESSION_SIGNATURES)
                ):
                    raise NotesiftError(
                        f"{self} is not text, but gzip, zstd, zip, xlsx or Parquet. Give a file with that extension."
                    ) from None
                raise self.build_error(number + decoded_bytes.count(b"\n") + 1, self.encoding_error_message) from None
