import pandas as pd
import pytest

from notesift import NotesiftError
from notesift.corpora.values import clean_ids, parse_times


def parse_cells(*cells, order=None):
    actual = parse_times(pd.Series(cells, name="AT", dtype=str), order=order)
    return [
        None if pd.isna(value) else f"{value:%Y-%m-%d}" if date_only else f"{value:%Y-%m-%d %H:%M}"
        for value, date_only in zip(actual.values, actual.date_only, strict=True)
    ]


@pytest.mark.parametrize(
    "cell",
    [
        "2130-01-15 14:30:00",
        " 2130-01-15T14:30 ",
        "2130/1/15 14:30",
        "1/15/2130 14:30",
        "1/15/2130 2:30 PM",
        "15.01.2130 14:30",
        "15-Jan-2130 14:30",
        "January 15, 2130 2:30 pm",
        "2130-01-15T15:30:00+01:00",
        "2130-01-15 16:30 GMT+2",
        "2130-01-15 16:30 UTC+02:00",
        "2130-01-15 20:00:00 GMT+0530",
        "1/15/2130 9:30 AM GMT-5",
        "Jan 15, 2130 4:30 p.m. UTC +2",
        "2130-01-15 14:30 GMT",
        "2130-01-15T14:30:00.000Z",
    ],
)
def test_time_formats_parse_to_the_same_value(cell):
    assert parse_cells(cell, "NA", "") == ["2130-01-15 14:30", None, None]


def test_dates_with_no_time_of_day():
    assert parse_cells("21300115", "2130-01-16 00:00", "2130-01-16 08:00") == [
        "2130-01-15",
        "2130-01-16",
        "2130-01-16 08:00",
    ]
    assert parse_cells("2130-01-15 00:00:00", "2130-01-16 00:00:00") == ["2130-01-15", "2130-01-16"]


def test_midnight_is_detected_in_local_time():
    parsed = parse_times(pd.Series(["2130-01-15 19:00-05:00", "2130-01-15 00:00-05:00"]))
    assert parsed.date_only.tolist() == [False, True]


def test_day_or_month_first():
    assert parse_cells("01/02/2130", "13/02/2130")[0] == "2130-02-01"
    assert parse_cells("01/02/2130", "02/13/2130")[0] == "2130-01-02"
    assert parse_cells("01/02/2130", order="dmy") == ["2130-02-01"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2130"], "--date-order"),
        (["13/02/2130", "02/13/2130"], "row 2"),
        (["13/02/2130 1:00 PM", "02/13/2130 1:00 PM"], "row 2"),
        (["1/15/30"], "not a date"),
        (["2130-01-15 14:30 EST"], "time zone as"),
        (["2130-01-15 14:30 CET+1"], "time zone as"),
        (["2130-01-15 14:30 GMT+2", "2130-01-15 14:30"], "some have none"),
        (["2130"], "not a date"),
        (["21915"], "not a date"),
        (["2130-02-30"], "not a date"),
        (["2130-01-15 14:30Z", "2130-01-15 14:30"], "time zone"),
    ],
)
def test_ambiguous_or_invalid_times_are_rejected(cells, message):
    with pytest.raises(NotesiftError, match=message):
        parse_cells(*cells)


def test_ids_are_normalized():
    assert clean_ids(pd.Series([" 007 ", "12.0", "NA", "NULL", "1.5"])).tolist() == ["007", "12", "", "", "1.5"]
    with pytest.raises(NotesiftError, match="rounded"):
        clean_ids(pd.Series(["1.23457E+14"]))


def test_excel_serial_dates():
    parsed = parse_times(pd.Series(["45123.5", "", "45123", "18264,25", "2023-07-17", "109000"]))
    expected = ["2023-07-16 12:00", None, "2023-07-16", "1950-01-01 06:00", "2023-07-17", "2198-06-05"]
    assert parsed.values.tolist() == [pd.Timestamp(time) for time in expected]
    assert parsed.date_only.tolist() == [False, False, True, False, True, True]
