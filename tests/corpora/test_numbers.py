import math

import pandas as pd
import pytest

from notesift.corpora.numbers import is_mostly_numeric, parse_numbers
from notesift.errors import NotesiftError


def build_column(*cells):
    return pd.Series(cells, dtype=str, name="cost")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " 2 ", "-3e2", ".5"], [1.5, 2, -300, 0.5]),
        (["1,5", "1.234,5", "2"], [1.5, 1234.5, 2]),
        (["$1,234.50", "1,234", "7"], [1234.5, 1234, 7]),
        (["1,234", "950"], [1234, 950]),
        (["1.826", "2.410"], [1.826, 2.41]),
        (["1.826", "0.5", "833"], [1.826, 0.5, 833]),
        (["1 234", "\u22122"], [1234, -2]),
        (["Yes", "FALSE", "NA", "?", ""], [1, 0, math.nan, math.nan, math.nan]),
    ],
)
def test_number_formats_are_parsed(cells, expected):
    assert parse_numbers(build_column(*cells)).tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "no"], r"row 3 \(no\)"),
        (["1.5", "2.5", "1,5"], "row 3"),
        (["1,234", "2,500"], "thousands or"),
        (["833", "1.826", ""], "1.826 could be for thousands"),
    ],
)
def test_invalid_or_ambiguous_numbers_are_rejected(cells, message):
    with pytest.raises(NotesiftError, match=message):
        parse_numbers(build_column(*cells))


def test_a_column_with_one_invalid_cell_is_still_numeric():
    assert is_mostly_numeric(build_column("1", "2", "two", ""))
    assert not is_mostly_numeric(build_column("F", "M", "1"))
    assert not is_mostly_numeric(build_column("No", "No", "Steady"))
