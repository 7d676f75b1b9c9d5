"""Conversion between values and cell text, and escaping of spreadsheet formulas."""

import json
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "<na>", "\\n", "."})
"""How R, pandas, Excel, SAS and databases write an empty cell, in lower case."""
NO_VALUE = MISSING | {"none", "?", "-"}
"""Also the placeholders typed for a missing id, date or list. In a binary column these could mean 0."""
YES = frozenset({"1", "1.0", "1.00", "1,0", "1,00", "true", "t", "yes", "y", "x"})
NO = frozenset({"0", "0.0", "0.00", "0,0", "0,00", "false", "f", "no", "n"})
WHOLE_DECIMAL = r"^(\d+)(?:\.0+|,0)$"

# pandas reads a Parquet list as a NumPy array.
_JSON = json.JSONEncoder(ensure_ascii=False, default=lambda item: item.tolist() if hasattr(item, "ndim") else str(item))
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+@-])")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")


def format_cell(value: object) -> str:
    """Format `value` as CSV text. An integral float loses its `.0`."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(int(value))
        case float() | Decimal():
            if not math.isfinite(value):
                return "" if math.isnan(value) else str(value)
            return str(int(value)) if value == int(value) else str(value)
        case bytes():
            return value.decode()
        case dict() | list() | tuple():
            return _JSON.encode(value)
    return str(value)


def normalize_id(cell: str) -> str:
    """Return the join key of an id: "" if missing, and without the `.0` that a float column adds."""
    cell = cell.strip()
    return "" if cell.lower() in NO_VALUE else re.sub(WHOLE_DECIMAL, r"\1", cell) if cell.endswith("0") else cell


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def restore_escaped_formula(text: str) -> str:
    """Undo `escape_spreadsheet_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


_MAX_CELL_LENGTH = 32_000  # Excel spills a longer cell into the next rows
_PASSAGE_PATTERN = re.compile(r"(.+?) \[(\d+):(\d+) (.*?)\](?:: (.*))?")


def join_scores(scores: Sequence[dict[str, Any]]) -> str:
    return ";".join([f"{item['label']}={item['score']}" for item in scores])


def split_scores(cell: str) -> list[dict[str, Any]]:
    pairs = (item.rpartition("=") for item in cell.split(";") if item)
    return [{"label": label, "score": float(score)} for label, _, score in pairs]


def join_evidence(passages: Sequence[dict[str, Any]]) -> str:
    """Format one line per passage: `LABEL [120:141 rule-id]: The passage.`"""
    lines = [
        f"{passage['label']} [{passage['start']}:{passage['end']} {passage['rule']}]"
        + (f": {' '.join(passage['text'].split())}" if "text" in passage else "")
        for passage in passages
    ]
    cell = "\n".join(lines)
    return (
        cell
        if len(cell) <= _MAX_CELL_LENGTH
        else cell[:_MAX_CELL_LENGTH] + "\n(cut short: JSON Lines output has it all)"
    )


def split_evidence(cell: str) -> list[dict[str, Any]]:
    return [
        {"label": match[1], "start": int(match[2]), "end": int(match[3]), "rule": match[4]}
        | ({} if match[5] is None else {"text": match[5]})
        for line in cell.splitlines()
        if (match := _PASSAGE_PATTERN.fullmatch(line))
    ]


def join_cues(cues: Sequence[dict[str, Any]]) -> str:
    return "; ".join([f"{cue['flag']} [{cue['start']}:{cue['end']} {cue['rule']}]" for cue in cues])
