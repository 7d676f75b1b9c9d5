"""The storage of a vocabulary: a NumPy archive that is decompressed on demand, and strings packed into arrays."""

import io
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notesift.errors import NotesiftError

Arrays = Mapping[str, NDArray[Any]]


class Archive(Arrays):
    """The arrays of a vocabulary file. The file is read at once, and each array is decompressed on first access."""

    def __init__(self, path: Path) -> None:
        self._error_message = (
            f"{path} is not a compiled vocabulary, or is corrupt. Make one with `notesift vocab build`."
        )
        self._arrays: dict[str, NDArray[Any]] = {}
        self._lock = threading.Lock()
        try:
            self._file: Any = np.lib.npyio.NpzFile(io.BytesIO(path.read_bytes()))
        except zipfile.BadZipFile:
            raise NotesiftError(self._error_message) from None

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._lock:
            if name not in self._arrays:
                try:
                    self._arrays[name] = self._file[name]
                except zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError:
                    raise NotesiftError(self._error_message) from None
            return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return map(str, self._file)

    def __len__(self) -> int:
        return len(self._file)


class PackedStrings:
    """Strings in one array of bytes, decoded on access."""

    def __init__(self, packed: NDArray[np.uint8]) -> None:
        self._bytes = packed.tobytes()
        self._newline_offsets = np.flatnonzero(packed == ord("\n"))

    def __len__(self) -> int:
        return len(self._newline_offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._newline_offsets.item(index) + 1 : self._newline_offsets.item(index + 1)].decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self._bytes.decode().split("\n")[1:-1])

    def find_prefix(self, prefix: str) -> int | None:
        """Return the index of the first string that starts with `prefix`, or None."""
        offset = self._bytes.find(f"\n{prefix}".encode())
        return None if offset < 0 else int(self._newline_offsets.searchsorted(offset))


def encode_lines(lines: Iterable[str]) -> NDArray[np.uint8]:
    return np.frombuffer("\n".join(["", *lines, ""]).encode(), np.uint8)
