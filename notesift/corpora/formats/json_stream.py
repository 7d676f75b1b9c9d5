"""Stream the objects of JSON that is not one object a line: an array, a FHIR Bundle or indented objects."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import ijson

from notesift.corpora.formats.source import MAX_DEPTH, MAX_RECORD_SIZE, Source

_MAX_VALUE_COUNT = 2_000_000


def iter_streamed_objects(source: Source, fragments: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each top-level object or array item with its first line. Each Bundle entry becomes a Bundle of its own."""
    containers: list[Any] = []
    keys: list[str] = []
    start_lines: list[int] = []
    record_start = value_count = 0
    for line_number, offset, events in _iter_events(source, fragments):
        for event, value in events:
            if event == "map_key":
                keys[-1] = value
                continue
            if event in ("start_map", "start_array"):
                if len(containers) >= MAX_DEPTH:
                    raise source.build_error(line_number, f"the JSON is nested more than {MAX_DEPTH} deep.")
                containers.append({} if event == "start_map" else [])
                keys.append("")
                start_lines.append(line_number)
                continue
            start_line = line_number
            if event in ("end_map", "end_array"):
                value, _, start_line = containers.pop(), keys.pop(), start_lines.pop()
            elif isinstance(value, Decimal):
                value = float(value)
            is_entry = len(keys) == 2 and keys[0] == "entry" and _is_bundle_entry(value, *containers)
            if is_entry or not containers or (len(containers) == 1 and isinstance(containers[0], list)):
                if isinstance(value, dict):
                    yield start_line, {"resourceType": "Bundle", "entry": [value]} if is_entry else value
                elif containers or value != []:
                    raise source.build_error(start_line, 'this is not a JSON object, such as {"text": "..."}.')
                record_start, value_count = offset, 0
            elif (value_count := value_count + 1) > _MAX_VALUE_COUNT:
                raise source.build_error(line_number, f"an object holds more than {_MAX_VALUE_COUNT:,} values.")
            elif isinstance(containers[-1], list):
                containers[-1].append(value)
            else:
                containers[-1][keys[-1]] = value
        if offset - record_start > MAX_RECORD_SIZE:
            raise source.build_error(line_number, f"an object exceeds {MAX_RECORD_SIZE:,} characters.")


def _is_bundle_entry(value: object, root: dict[str, Any], parent: object) -> bool:
    # With sorted keys, resourceType follows the entries.
    is_bundle = root.get("resourceType", "Bundle") == "Bundle"
    return is_bundle and isinstance(parent, list) and isinstance(value, dict) and "resource" in value


def _iter_events(source: Source, fragments: Iterable[str]) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    """Yield the line number, the count of characters read and the parser's events, for each fragment."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    pending: list[str] = []
    line_number = next_line_number = 1
    offset = parsed_offset = event_offset = 0
    try:
        for fragment in fragments:
            line_number = next_line_number
            pending.append(fragment)
            offset += len(fragment)
            is_line_end = fragment.endswith(("\n", "\r"))
            next_line_number += is_line_end
            # The parser rescans an unfinished string on each call, so doubling the input keeps the time linear.
            if is_line_end or offset - parsed_offset >= parsed_offset - event_offset:
                parser.send("".join(pending).encode())
                pending, parsed_offset = [], offset
                event_offset = offset if events else event_offset
            yield line_number, offset, events
            events.clear()
        if pending:
            parser.send("".join(pending).encode())
        parser.close()
    except ijson.JSONError, ValueError:  # its message quotes the input
        raise source.build_error(
            line_number, f"this is not valid JSON, or the file is truncated, within its first {offset:,} characters."
        ) from None
    yield line_number, offset, events
