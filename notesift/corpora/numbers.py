"""Parse columns of numbers in the formats that databases and spreadsheets write."""

import numpy as np
import pandas as pd

from notesift.corpora.cells import NO, YES
from notesift.corpora.values import normalize_missing
from notesift.errors import NotesiftError

_EXPONENT = r"(?:e[+-]?\d+)?"
_DECIMAL_POINT_PATTERN = rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}"
_DECIMAL_COMMA_PATTERN = rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}"


def is_mostly_numeric(cells: pd.Series) -> bool:
    """Whether most non-empty cells are numbers, so that any others are errors rather than categories."""
    text = _normalize_number_text(cells)
    text = text[text != ""]
    return bool((text.str.fullmatch(_DECIMAL_POINT_PATTERN) | text.str.fullmatch(_DECIMAL_COMMA_PATTERN)).mean() > 0.5)


def parse_numbers(cells: pd.Series, *, source: object = "The table") -> pd.Series:
    """Parse `cells` as floats, NaN where missing. Yes/no values and the decimal separator are inferred per column."""
    location, text = f"{source}, column {cells.name}", _normalize_number_text(cells)
    if text.isin([*YES, *NO, ""]).all():
        return text.isin(YES).astype(float).mask(text == "")
    matches_point, matches_comma = (
        text.str.fullmatch(pattern) | (text == "") for pattern in (_DECIMAL_POINT_PATTERN, _DECIMAL_COMMA_PATTERN)
    )
    if not (matches_point.all() or matches_comma.all()):
        row = int(np.argmin(matches_point if matches_point.sum() >= matches_comma.sum() else matches_comma))
        formatted_value = f" ({cells.iloc[row]})" if len(cells.iloc[row]) < 20 else ""
        raise NotesiftError(
            f"{location}: row {row + 1}{formatted_value} is not a number in the column's format. Correct or clear it."
        )
    if matches_point.all() and matches_comma.all():
        # Every separator precedes three digits. 1,826 with 833 is thousands; 1.826 with no integers is a decimal.
        has_integers = text.str.fullmatch(r"[+-]?\d+").any()
        if (is_ambiguous := text.str.contains("." if has_integers else ",", regex=False)).any():
            raise NotesiftError(
                f"{location}: the separator in {text[is_ambiguous].iloc[0]} could be for thousands or decimals. "
                "Write the numbers without thousands separators, and with a decimal point in each or in none."
            )
    if not matches_point.all():
        text = text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    values = text.str.replace(",", "", regex=False).replace("", "nan").astype(float)
    if np.isinf(values).any():
        raise NotesiftError(f"{location}: row {int(np.argmax(np.isinf(values))) + 1} is too large a number.")
    return values


def _normalize_number_text(cells: pd.Series) -> pd.Series:
    text = normalize_missing(cells).str.lower().str.replace("[$€£' \u00a0\u202f]", "", regex=True)
    return text.str.replace("\u2212", "-", regex=False)
