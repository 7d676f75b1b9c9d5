"""The review file: one SQLite database that holds a run's notes, their draw order, and every decision."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from notesift.errors import NotesiftError

FORMAT_VERSION = 2
DEFAULT_SAMPLE_SIZE = 200
ANY_LABEL = ""
"""Under this name, `scores` has a row for every note: its highest score, and its least distance from a threshold."""

_APPLICATION_ID = int.from_bytes(b"nsft")
_SQLITE_HEADER = b"SQLite format 3\0"

_FORMAT_2_TABLES = (
    "settings (blind INTEGER NOT NULL, sample_size INTEGER NOT NULL)",
    # In a sample of units, a row for each draw.
    "units (rank INTEGER PRIMARY KEY, unit_id TEXT NOT NULL, empty_note_ids TEXT NOT NULL)",
    # The notes that were answered outside the random sample before it reached them, and its length at the time.
    "picks (note INTEGER PRIMARY KEY, draw_count INTEGER NOT NULL)",
    # A row of `finished` moves here while one of its answers is withdrawn.
    "reopened (note INTEGER, reviewer TEXT, sampled INTEGER NOT NULL, blind INTEGER NOT NULL, "
    "finished_at TEXT NOT NULL, PRIMARY KEY (note, reviewer))",
)
# Format 1 recorded neither. An unfinished note at a reviewer's next rank was reached through the sample.
_FORMAT_2_ROWS = (
    f"INSERT INTO settings SELECT coalesce(max(blind), 0), {DEFAULT_SAMPLE_SIZE} FROM decisions",
    """INSERT INTO picks SELECT DISTINCT note, (SELECT count(DISTINCT note) FROM finished WHERE sampled)
    FROM answers AS a CROSS JOIN draws USING (note)
    WHERE NOT blind AND note NOT IN (SELECT note FROM finished WHERE sampled)
    AND rank != (SELECT count(*) FROM finished WHERE sampled AND reviewer = a.reviewer)""",
)

TABLES = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE about (json TEXT NOT NULL);
CREATE TABLE notes (note INTEGER PRIMARY KEY, note_id TEXT NOT NULL UNIQUE, predictions TEXT NOT NULL);
CREATE TABLE texts (note INTEGER PRIMARY KEY, patient TEXT, category TEXT, written TEXT, text TEXT NOT NULL);
CREATE TABLE scores (note INTEGER, label TEXT, score REAL, distance REAL, PRIMARY KEY (note, label)) WITHOUT ROWID;
-- The notes of one rank are one unit, in time order by rowid. Format 1 has no `id`, and one note for each rank.
CREATE TABLE draws (id INTEGER PRIMARY KEY, rank INTEGER NOT NULL, note INTEGER NOT NULL, stratum TEXT NOT NULL);
CREATE INDEX draws_by_rank ON draws (rank);
CREATE INDEX draws_by_note ON draws (note);
-- Only ever added to. The last row for a note, reviewer and label counts; a NULL `present` withdraws the answer.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, note INTEGER NOT NULL, reviewer TEXT NOT NULL, label TEXT NOT NULL, present INTEGER,
    passages TEXT NOT NULL, blind INTEGER NOT NULL, decided_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX decisions_by_note ON decisions (note, reviewer, label);
CREATE VIEW answers AS SELECT * FROM decisions AS d WHERE present IS NOT NULL AND id = (
    SELECT max(id) FROM decisions WHERE note = d.note AND reviewer = d.reviewer AND label = d.label
);
-- The reviewer has judged the whole note. `sampled`: when the random sample came to it.
CREATE TABLE finished (
    note INTEGER, reviewer TEXT, sampled INTEGER NOT NULL, blind INTEGER NOT NULL,
    finished_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (note, reviewer)
);
{"".join(f"CREATE TABLE {table};" for table in _FORMAT_2_TABLES)}
INSERT INTO settings VALUES (0, {DEFAULT_SAMPLE_SIZE});
"""
INDEXES = """
CREATE INDEX scores_by_score ON scores (label, score DESC, note);
CREATE INDEX scores_by_distance ON scores (label, distance, note);
CREATE INDEX texts_by_patient ON texts (patient);
"""


class ReviewUnavailableError(NotesiftError):
    """The file cannot be read or written just now."""


@dataclass(frozen=True, slots=True)
class ReviewMetadata:
    """Fixed when the review is created. The field names are the JSON keys in the table `about`."""

    run: str
    """The name of the file of labels."""
    digest: str
    """The SHA-256 of that file."""
    model: str
    labels: list[str]
    chosen: list[str]
    """The labels that the user limited the review to, if any."""
    listed: bool
    """Whether the labels are too many to answer one by one, so that a reviewer lists those that apply."""
    codes: bool
    """Whether the labels are the codes of a code system."""
    strata: dict[str, int]
    """The number of draws in each stratum."""
    left_out: int
    """The number of the run's notes that failed or have no text."""
    has_patients: bool
    unit: str = "note"
    """What one draw is: `note`, `admission`, `patient`, `window` or a column's name."""
    unit_options: dict[str, object] = field(default_factory=dict)
    """The options that defined the units."""
    note_count: int | None = None
    """None in format 1, where it equals `draw_count`."""

    @property
    def draw_count(self) -> int:
        return sum(self.strata.values())


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def open_transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Run the block as one atomic, durable transaction.

    It uses the rollback journal, not the write-ahead log, so that the file alone holds every decision after a crash.
    """
    try:
        with (
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=10)) as connection,
            connection,
        ):
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if _read_format(connection) == (_APPLICATION_ID, 1):
                _migrate_format_1(connection, persist=write)
            yield connection
    except sqlite3.DatabaseError as error:
        raise ReviewUnavailableError(f"{path} cannot be {'written' if write else 'read'}: {error}.") from None


def _read_format(connection: sqlite3.Connection) -> tuple[int, ...]:
    return tuple(connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone())


def _migrate_format_1(connection: sqlite3.Connection, *, persist: bool) -> None:
    """Add the tables of format 2. Without `persist` they are temporary, so that reading never modifies a file."""
    for table in _FORMAT_2_TABLES:
        connection.execute(f"CREATE TABLE {'main' if persist else 'temp'}.{table}")
    for statement in _FORMAT_2_ROWS:
        connection.execute(statement)
    if persist:
        connection.execute("PRAGMA user_version = 2")


def check_format(path: Path) -> None:
    if not path.exists():
        raise NotesiftError(f"{path} does not exist.")
    if is_database(path):
        with open_transaction(path) as connection:
            application_id, version = _read_format(connection)
        if application_id == _APPLICATION_ID and version > FORMAT_VERSION:
            raise NotesiftError(f"{path} was written by a newer notesift (format {version}). Upgrade to read it.")
        if application_id == _APPLICATION_ID:
            return
    raise NotesiftError(f"{path} is not a review file. 'notesift serve --review' makes one, ending in .review.sqlite.")
