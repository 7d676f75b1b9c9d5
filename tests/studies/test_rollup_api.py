import json
import random
import subprocess
import sys
import tracemalloc

import pandas as pd
import pytest

from notesift import NotesiftError
from notesift.api.labelling import label_file
from notesift.corpora.tables import read_table
from notesift.studies.rollup.api import rollup

# Admission, date, time, code status (LIM is on for "dnr"; None is a note that failed).
NOTES = [
    ("1", "2130-01-01", "2130-01-01 09:00:00", "dnr"),  # before the first stay
    ("1", "2130-01-01", "2130-01-01 10:00:00", "full_code"),  # its first instant
    ("1.0", "2130-01-03", "2130-01-03 10:00:00", "dnr"),  # its last instant
    ("1", "2130-01-03", "2130-01-03 10:00:01", "full_code"),
    ("2", "2130-01-01", "", "dnr"),  # on a day at the edge
    ("2", "2130-01-02", "", "full_code"),  # on a day wholly inside
    ("3", "2130-01-02", "2130-01-02 08:00:00", "dnr"),
    ("3", "2130-01-02", "2130-01-02 08:00:00", "full_code"),
    ("4", "2130-01-02", "2130-01-02 08:00:00", ""),
    ("4", "2130-01-02", "2130-01-02 09:00:00", None),
    ("5", "2130-01-02", "", "full_code"),
    ("5", "2130-01-02", "2130-01-02 23:00:00", "dnr"),
    ("7", "", "", "dnr"),
    ("", "2130-01-02", "", "dnr"),
    ("NA", "2130-01-02", "", "dnr"),
]
STAYS = pd.DataFrame(
    {
        "hadm_id": ["1", "1", "2", "3", "4", "5", "6", "7", ""],
        "INTIME": ["2130-01-01 10:00", "2130-02-01 10:00"] + ["2130-01-01 10:00"] * 7,
    }
)
WINDOW = {"cohort": STAYS, "anchor": "intime", "within": "48h"}


def write_labels(path, keep=True):
    with path.open("w") as file:
        for number, (admission, day, time, status) in enumerate(NOTES):
            row = {"note_id": str(number)} | (
                {"HADM_ID": admission, "CHARTDATE": day, "CHARTTIME": time} if keep else {}
            )
            on = {"labels": {"goc": ["LIM"] * (status == "dnr")}, "details": {"goc": {"code_status": status or None}}}
            print(json.dumps(row | ({"error": "Too long."} if status is None else on)), file=file)
    return path


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.jsonl")


def get_cells(result, *columns):
    return [
        tuple(None if pd.isna(v) else v for v in row) for row in result.table[list(columns)].itertuples(index=False)
    ]


def test_per_admission(labels):
    result = rollup(labels)
    assert get_cells(
        result, "HADM_ID", "notes", "goc_LIM_any", "goc_LIM_count", "goc_LIM_first", "goc_code_status"
    ) == [
        ("1", 4, 1, 2, "2130-01-01 09:00:00", "full_code"),
        ("2", 2, 1, 1, "2130-01-01", "full_code"),
        ("3", 2, 1, 1, "2130-01-02 08:00:00", "conflict"),
        ("4", 1, None, 0, None, None),
        ("5", 2, 1, 1, "2130-01-02 23:00:00", "conflict"),
        ("7", 1, 1, 1, None, "dnr"),
    ]
    assert [result.counts[f"notes_{what}"] for what in ("without_id", "without_date", "without_time")] == [2, 1, 5]


def test_within_48_hours_of_each_stay(labels):
    result = rollup(labels, **WINDOW)
    assert get_cells(result, "hadm_id", "notes", "notes_at_edge", "goc_LIM_any", "goc_code_status") == [
        ("1", 2, 0, 1, "dnr"),
        ("1", 0, 0, None, None),
        ("2", 1, 1, None, "full_code"),
        ("3", 2, 0, 1, "conflict"),
        ("4", 1, 0, None, None),
        ("5", 2, 0, 1, "conflict"),
        ("6", 0, 0, None, None),
        ("7", 0, 0, None, None),
        ("", 0, 0, None, None),
    ]
    summary = result.summary.iloc[0]
    assert summary[["with_label", "known", "share", "missing", "share_of_all"]].tolist() == [3, 3, 1.0, 6, 3 / 9]
    assert (summary["low"], summary["high"]) == pytest.approx((0.4385, 1.0), abs=1e-4)
    assert get_cells(rollup(labels, **WINDOW, edge_days="include"), "notes", "goc_LIM_any")[2] == (2, 1)


def test_ids_and_times_can_come_from_the_notes(labels, tmp_path):
    bare = write_labels(tmp_path / "bare.jsonl", keep=False)
    with pytest.raises(NotesiftError, match=r"no HADM_ID column.*--keep.*--notes"):
        rollup(bare)
    notes = pd.DataFrame(NOTES, columns=["HADM_ID", "CHARTDATE", "CHARTTIME", "TEXT"]).reset_index(names="ROW_ID")
    assert rollup(bare, notes=notes[::-1], **WINDOW).table.equals(rollup(labels, **WINDOW).table)
    with pytest.raises(NotesiftError, match="1 of the labelled notes"):
        rollup(bare, notes=notes[1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"anchor": "INTIME", "within": "48h"}, "all of --cohort"),
        (WINDOW | {"within": "48"}, "with its unit"),
        (WINDOW | {"within": "6m"}, "with its unit"),
        (WINDOW | {"anchor": "OUTTIME"}, "no OUTTIME column"),
        (WINDOW | {"cohort": STAYS.assign(INTIME="2130-01-01 10:00Z")}, "time zones"),
        ({"cohort": pd.DataFrame({"HADM_ID": ["001"]})}, "have the same format"),
        ({"time_column": "STORETIME"}, "no STORETIME column"),
        ({"only": ["LIMM"]}, "include LIM"),
    ],
)
def test_invalid_arguments_name_the_cause(labels, arguments, message):
    with pytest.raises(NotesiftError, match=message):
        rollup(labels, **arguments)


def write_notes(path, notes):
    """`notes` are tuples of admission id, time and code status."""
    with path.open("w") as file:
        for note_id, (admission, time, status) in enumerate(notes):
            row = {"note_id": str(note_id), "hadm_id": admission, "charttime": time}
            row |= {"labels": {"goc": ["LIM"] * (status == "dnr")}, "details": {"goc": {"code_status": status}}}
            print(json.dumps(row), file=file)
    return path


def test_midnight_is_a_date_beside_other_times(tmp_path):
    notes = [("1", "2130-01-01 00:00:00", "dnr"), ("1", "2130-01-01 12:00:00", "full_code")]
    result = rollup(write_notes(tmp_path / "labels.jsonl", notes), **WINDOW)
    columns = ("notes", "notes_at_edge", "goc_LIM_any", "goc_LIM_count", "goc_code_status")
    assert get_cells(result, *columns)[0] == (1, 1, None, None, "conflict")


def test_ids_that_differ_by_leading_zeros_are_reported(tmp_path):
    labels = write_notes(tmp_path / "labels.jsonl", [("007", "", "dnr"), ("12", "", "dnr"), ("7", "", "")])
    with pytest.raises(NotesiftError, match=r"leading zeros.*: 1\."):
        rollup(labels, cohort=pd.DataFrame({"hadm_id": [7, 12]}))
    assert get_cells(rollup(labels, cohort=pd.DataFrame({"hadm_id": ["007", "7"]})), "goc_LIM_any") == [(1,), (0,)]
    assert rollup(labels).counts["rows_differing_by_zeros"] == 2


@pytest.mark.parametrize("edge_days", ["exclude", "include"])
@pytest.mark.parametrize("hours", [6, 24, 54])
def test_windows_match_a_brute_force_reference(tmp_path, edge_days, hours):
    rng, origin = random.Random(hours), pd.Timestamp("2130-01-01")
    notes = [(str(rng.randrange(20)), 6 * rng.randrange(20), rng.choice(["dnr", "full_code", ""])) for _ in range(150)]
    stays = [(str(rng.randrange(22)), 6 * rng.randrange(20)) for _ in range(200)]

    def format_hour(hour):
        return str(origin + pd.Timedelta(hours=hour))

    def get_last_hour(hour):
        return hour + 23.99 * (hour % 24 == 0)

    expected = []
    for admission, start in stays:
        end = start + hours
        own = [(hour, status) for note_admission, hour, status in notes if note_admission == admission]
        contained = [note for note in own if note[0] >= start and get_last_hour(note[0]) <= end]
        edges = [note for note in own if note not in contained and get_last_hour(note[0]) >= start and note[0] < end]
        included = contained + edges * (edge_days == "include")
        hits = [hour for hour, status in included if status == "dnr"]
        is_known = hits or (included and all(status != "dnr" for _, status in edges))
        latest = max((hour for hour, status in included if status), default=float("inf"))
        statuses = {status for hour, status in contained + edges if status and get_last_hour(hour) >= latest}
        first = format_hour(min(hits)).removesuffix(" 00:00:00") if hits else None
        status = "conflict" if len(statuses) > 1 else next(iter(statuses), None)
        expected.append((len(included), len(edges), len(hits) if is_known else None, first, status))
    labels = write_notes(tmp_path / "labels.jsonl", [(key, format_hour(hour), status) for key, hour, status in notes])
    cohort = pd.DataFrame([(key, format_hour(hour)) for key, hour in stays], columns=["hadm_id", "intime"])
    result = rollup(labels, cohort=cohort, anchor="intime", within=f"{hours}h", edge_days=edge_days)
    assert get_cells(result, "notes", "notes_at_edge", "goc_LIM_count", "goc_LIM_first", "goc_code_status") == expected


def test_memory_is_linear_in_overlapping_windows(tmp_path):
    times = pd.date_range("2130-01-01 00:00:30", periods=12_000, freq="min").astype(str)
    cohort = pd.DataFrame({"hadm_id": ["1", "2"] * 6_000, "intime": times})
    labels = write_notes(tmp_path / "labels.jsonl", zip(cohort["hadm_id"], times, ["dnr"] * 12_000, strict=True))
    tracemalloc.start()
    try:
        result = rollup(labels, cohort=cohort, anchor="intime", within="30d")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.table["goc_LIM_count"].tolist() == [6_000 - index // 2 for index in range(12_000)]
    assert peak_bytes < 50_000_000


def test_the_command_writes_the_table(labels, tmp_path):
    STAYS.to_csv(tmp_path / "icu.csv", index=False)
    arguments = "rollup labels.jsonl -o out.csv --cohort icu.csv --anchor INTIME --within 2d".split()  # noqa: SIM905
    printed = subprocess.check_output([sys.executable, "-m", "notesift", *arguments], cwd=tmp_path, text=True)
    assert "100.0 (" in printed
    assert "Notes with no id, left out: 2" in printed
    assert read_table(tmp_path / "out.csv")["goc_LIM_any"].tolist() == ["1", "", "", "1", "", "1", "", "", ""]
    with pytest.raises(NotesiftError, match="--overwrite"):
        rollup(labels, tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("r.csv", lambda table, path: table.to_csv(path, na_rep="NA")),
        ("european.csv", lambda table, path: table.to_csv(path, sep=";", decimal=",")),
        ("flat.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
    ],
)
def test_labels_that_were_saved_again_roll_up_the_same(tmp_path, name, save):
    notes = pd.DataFrame(
        {"HADM_ID": [10, 10, 20, None], "TEXT": ["She is DNR.", "Seen.", "Cough and fever.", "Full code."]}
    )
    notes.to_csv(tmp_path / "notes.csv")
    label_file(tmp_path / "notes.csv", tmp_path / "labels.csv", ["goc", "icd9"], keep="HADM_ID")
    save(pd.read_csv(tmp_path / "labels.csv"), tmp_path / name)
    again = rollup(tmp_path / name, tmp_path / "out.csv.gz").table
    pd.testing.assert_frame_equal(again, rollup(tmp_path / "labels.csv").table)
    assert pd.read_csv(tmp_path / "out.csv.gz").goc_code_status.fillna("").tolist() == ["dnr", ""]


@pytest.mark.parametrize(
    ("end", "arguments", "expected"),
    [
        ("2130-01-01 20:00", {"until": "outtime", "within": "48h"}, (1, "full_code")),
        ("2130-01-09 20:00", {"until": "outtime", "within": "48h"}, (2, "dnr")),
        ("", {"until": "outtime", "within": "48h"}, (2, "dnr")),
        ("", {"until": "outtime"}, (0, None)),
        ("2130-01-03", {"until": "outtime"}, (3, "full_code")),
        ("2129-01-01 20:00", {"until": "outtime"}, (0, None)),
        ("", {"before": "1h"}, (2, "full_code")),
        ("", {"before": "1h", "within": "48h"}, (3, "dnr")),
    ],
)
def test_window_bounds(labels, end, arguments, expected):
    result = rollup(labels, cohort=STAYS[:1].assign(OUTTIME=end), anchor="intime", **arguments)
    assert get_cells(result, "notes", "goc_code_status") == [expected]


def test_where_selects_cohort_rows_and_notes(labels):
    cohort = STAYS.assign(unit=["MICU"] + ["CCU"] * 8)
    result = rollup(labels, cohort=cohort, where=["unit=micu", "CHARTDATE!=2130-01-03"])
    assert get_cells(result, "notes", "goc_LIM_count") == [(2, 1)]
    assert [result.counts[name] for name in ("rows_filtered", "notes_filtered", "notes_without_id")] == [8, 2, 2]
    with pytest.raises(NotesiftError, match=r"no CATEGORY column.*--keep"):
        rollup(labels, where="category=Nursing")


def test_timeline_lists_changes_with_evidence(tmp_path):
    texts = ["Now DNR.", "Full code.", "Remains DNR.", "Resting.", "Full code.", "She is DNR."]
    times = ["01-02 09:00", "01-01 09:00", "01-03 09:00", "01-04 09:00", "01-01", "01-01 09:00"]
    notes = pd.DataFrame({"hadm_id": [1, 1, 1, 1, 2, 2], "charttime": [f"2130-{t}" for t in times], "text": texts})
    notes.to_csv(tmp_path / "notes.csv", index=False)
    label_file(tmp_path / "notes.csv", tmp_path / "labels.csv", ["goc"], keep=["hadm_id", "charttime"])
    rollup(tmp_path / "labels.csv", timeline=tmp_path / "timeline.csv")
    columns = ["hadm_id", "time", "previous_status", "code_status", "order_unknown", "evidence"]
    assert read_table(tmp_path / "timeline.csv")[columns].to_numpy().tolist() == [
        ["1", "2130-01-01 09:00:00", "", "full_code", "0", "Full code."],
        ["1", "2130-01-02 09:00:00", "full_code", "dnr", "0", "Now DNR."],
        ["2", "2130-01-01", "", "full_code", "0", "Full code."],
        ["2", "2130-01-01 09:00:00", "full_code", "dnr", "1", "She is DNR."],
    ]
