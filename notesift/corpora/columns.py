"""Find columns by name, ignoring case, spaces and punctuation."""

import re
from collections.abc import Iterable, Sequence

from notesift.errors import NotesiftError

_MAX_LISTED_COLUMNS = 40
_DATA_PATTERN = re.compile(r"^[\d\s.-]+$|.{61}|\n|\w\w[.!?](\s+\w+\s|$)")
# Keys of column names that are implausible as cell values.
_HEADER_KEY = re.compile(
    r"(row|note|doc|document|report|record|subject|patient|person|hadm|stay|visit|encounter|admission|claim|study)?id"
    r"|(note|report)?text|(chart|note|admit|disch|birth|death)?(date|time|datetime)"
    r"|mrn|accession|age|sex|gender|category|labels?|codes|icd(9|10)?code"
)


def normalize_column_name(name: object) -> str:
    """A name without its case, spaces and punctuation: `Row ID`, `ROW_ID` and R's `Row.ID` are one column."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def split_option_values(values: str | Iterable[str] | None) -> list[str]:
    """Split the values of a repeatable, comma-separated option, and remove duplicates."""
    values = [values] if isinstance(values, str) else values or ()
    return list(dict.fromkeys(name.strip() for names in values for name in names.split(",") if name.strip()))


def get_candidate_names(requested: str | None, default_names: Sequence[str]) -> tuple[str, ...]:
    """Return the `requested` column name if there is one, otherwise `default_names`."""
    return (requested,) if requested else tuple(default_names)


def find_column(columns: Iterable[str], *names: str, source: object = "The table") -> str | None:
    """Return the column that matches the earliest of `names`, as spelled in `columns`; None if none matches."""
    columns = list(columns)
    for name in names:
        matches = [column for column in columns if normalize_column_name(column) == normalize_column_name(name)]
        if len(matches) > 1 and matches.count(name) != 1:
            raise NotesiftError(f"{source} has {len(matches)} columns named {name}. Rename or remove all but one.")
        if matches:
            return name if name in matches else matches[0]
    return None


def require_column(columns: Iterable[str], *names: str, source: object = "The table", option: str = "") -> str:
    """Like `find_column`, but raise if there is no match. The error lists `columns` and suggests `option`."""
    columns = list(columns)
    column = find_column(columns, *names, source=source)
    if column is None:
        hint = f" Specify one with {option}." if option else ""
        raise NotesiftError(f"{source} has no {names[0]} column. {describe_columns(columns)}{hint}")
    return column


def is_header(columns: Sequence[str]) -> bool:
    """Whether `columns` may be shown in a message. In a file with no header they are the first patient's data."""
    names = [str(column) for column in columns]
    has_known_name = any(_HEADER_KEY.fullmatch(normalize_column_name(name)) for name in names)
    return has_known_name and not any(_DATA_PATTERN.search(name) for name in names)


def describe_columns(columns: Sequence[str]) -> str:
    """A sentence that lists `columns`, if `is_header` accepts them."""
    names = [str(column) for column in columns if column != ""]
    if not is_header(names):
        return "Its first row may be data, so it is not shown. The file needs a header row that names the columns."
    suffix = f" and {len(names) - _MAX_LISTED_COLUMNS} more" if len(names) > _MAX_LISTED_COLUMNS else ""
    formatted = ("(several words)" if _is_note_like(name) else name for name in names[:_MAX_LISTED_COLUMNS])
    return f"Its columns are {', '.join(formatted)}{suffix}."


def _is_note_like(name: str) -> bool:
    """Whether `name` has three or more words and is not in title case."""
    long_words = [word for word in name.split() if len(word) > 3 and word not in ("with", "from")]
    return len(name.split()) > 2 and not (len(long_words) > 1 and all(map(str.istitle, long_words)))
