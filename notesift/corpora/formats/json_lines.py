"""JSON Lines: one object a line."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from notesift.corpora.cells import format_cell
from notesift.corpora.formats.source import Records, Source

_SAMPLE_RECORD_COUNT = 100


class _Absent(str):
    pass


ABSENT: str = _Absent()
"""Sentinel for a key that an object lacks. It equals "", so compare it with `is`."""


def tabulate_objects(source: Source, objects: Iterator[tuple[int, dict[str, Any]]]) -> Records:
    """The header is the keys of the first objects. It grows, in place, when a later object brings a new key."""
    sample = list(islice(objects, _SAMPLE_RECORD_COUNT))
    columns = list(dict.fromkeys(key for _, record in sample for key in record))
    known_keys = set(columns)
    yield 0, columns
    for line_number, record in chain(sample, objects):
        if not known_keys.issuperset(record):
            columns += [key for key in record if key not in known_keys]
            known_keys.update(record)
        try:
            row = [format_cell(record.get(column, ABSENT)) for column in columns]
        except RecursionError:
            raise source.build_error(line_number, "the JSON is nested too deeply.") from None
        yield line_number, row


def iter_json_objects(source: Source, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for line_number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            # Not orjson: it rounds long integer ids, and rejects a line that has an unpaired surrogate.
            record = json.loads(line.removeprefix("\ufeff"), strict=False)
        except RecursionError:
            raise source.build_error(line_number, "the JSON is nested too deeply.") from None
        except ValueError as error:
            cause = f" ({error.msg}: column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
            raise source.build_error(
                line_number, f"this is not valid JSON{cause}. Each line must be one whole object."
            ) from None
        if not isinstance(record, dict):
            raise source.build_error(
                line_number, 'this is not a JSON object. Each line must be one, such as {"text": "..."}.'
            )
        yield line_number, record
