"""Row filters: `--where` conditions, and MIMIC's withdrawn notes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from notesift.corpora.cells import NO, NO_VALUE, YES
from notesift.corpora.rows import Rows
from notesift.errors import NotesiftError

_MAX_VALUES_LISTED = 20


class Condition(NamedTuple):
    column: str
    equals: bool
    value: str


def parse_condition(condition: str) -> Condition:
    parts = re.fullmatch(r"([^=!<>]+)(!=|==?)(.*)", condition)
    if not parts:
        raise NotesiftError(f"--where takes COLUMN=VALUE or COLUMN!=VALUE, not {condition!r}.")
    return Condition(parts[1].strip(), parts[2] != "!=", parts[3].strip())


def _normalize_value(value: str) -> str:
    """Ignore case, surrounding whitespace, and the `.0` that a float column adds to an id."""
    return value.strip().casefold().removesuffix(".0")


class Selection:
    """A row filter. Equality conditions on the same column are combined with OR, and all others with AND."""

    def __init__(self, rows: Rows, where: Sequence[str], *, include_withdrawn: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._rows = rows
        self._withdrawn_index = None if include_withdrawn else rows.find_column_index("iserror")
        self._conditions = [(rows.require_column_index(c.column), c) for c in map(parse_condition, where)]
        self._values_by_condition: dict[tuple[int, bool], set[str]] = defaultdict(set)
        for index, condition in self._conditions:
            self._values_by_condition[index, condition.equals].add(_normalize_value(condition.value))
        self._observed_values: dict[int, set[str]] = {index: set() for index, _ in self._conditions}

    def is_selected(self, row: Sequence[str]) -> bool:
        self.counts["read"] += 1
        if self._values_by_condition and not self._match_conditions(row):
            self.counts["filtered"] += 1
            return False
        if self._withdrawn_index is not None and row[self._withdrawn_index]:
            flag = row[self._withdrawn_index].strip().lower()
            if flag in YES:
                self.counts["withdrawn"] += 1
                return False
            if flag not in NO and flag not in NO_VALUE:
                raise self._rows.build_error(
                    "ISERROR is not 1, 0 or empty. To ignore the column, add --include-withdrawn."
                )
        return True

    def _match_conditions(self, row: Sequence[str]) -> bool:
        matches = True
        for (index, equals), values in self._values_by_condition.items():
            value = _normalize_value(row[index])
            if value in values or len(self._observed_values[index]) <= _MAX_VALUES_LISTED:
                self._observed_values[index].add(value)
            matches &= (value in values) == equals
        return matches

    def check_matches(self) -> None:
        """Raise if the conditions excluded every row. Call it after reading all rows."""
        if 0 < self.counts["read"] == self.counts["filtered"]:
            raise NotesiftError(" ".join(["--where selects no row.", *self.describe_unmatched_values()]))

    def describe_unmatched_values(self, *, list_values: bool = True) -> list[str]:
        """Return a warning for each condition value that no row has had so far, which is probably a typo."""
        return [
            "No row has "
            f"{condition.column}={condition.value}.{self._describe_values_seen(index) if list_values else ''}"
            + (" For several values, repeat --where." if "," in condition.value else "")
            for index, condition in self._conditions
            if _normalize_value(condition.value) not in self._observed_values[index]
        ]

    def _describe_values_seen(self, index: int) -> str:
        # List only categorical columns: any other might contain note text or identify a patient.
        is_category = re.search("category|type|description|cohort", self._rows.columns[index], re.IGNORECASE)
        observed = self._observed_values[index]
        if not is_category or not observed or len(observed) > _MAX_VALUES_LISTED or max(map(len, observed)) > 40:
            return ""
        return f" Its values are {', '.join(sorted(observed - {''}))}."
