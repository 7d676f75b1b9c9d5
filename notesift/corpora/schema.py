"""Results as flat tables: the columns that CSV, Parquet, pandas and Spark all share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol

from notesift.corpora.cells import format_cell
from notesift.corpora.columns import normalize_column_name
from notesift.errors import NotesiftError

MAX_LABEL_COLUMNS = 30
"""A model with more labels than this lists them in one column."""
CODE_SYSTEMS = ("HPO", "MONDO", "MSH", "RXNORM", "ICD9CM", "ICD10CM")
"""The keys of a mention's `codes`."""

Row = dict[str, Any]
Kind = Literal["text", "flag", "integer", "number", "date", "datetime", "labels", "scores", "evidence", "cues", "codes"]

_MENTION_KINDS: dict[str, Kind] = {
    "start": "integer",
    "end": "integer",
    **dict.fromkeys(("negated", "uncertain", "historical", "hypothetical", "family"), "flag"),
    "cues": "cues",
    "codes": "codes",
}
DETAIL_SUFFIX = "_detail"  # appended to a detail whose name equals another column's, such as a label
NESTED_KEYS = ("labels", "scores", "evidence", "details")


class Column(NamedTuple):
    name: str
    kind: Kind = "text"


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """The model metadata that determines its output columns."""

    name: str
    labels: tuple[str, ...]
    thresholds: Mapping[str, float]
    details: tuple[str, ...] = ()

    @property
    def is_wide(self) -> bool:
        return len(self.labels) <= MAX_LABEL_COLUMNS


class OutputSchema(Protocol):
    columns: list[Column]
    kept: list[str]
    """The output names of the pass-through columns."""

    def flatten_row(self, row: Row) -> Sequence[Any]: ...


class LabelSchema:
    """One row per note. A note that failed has empty cells, never zeros."""

    def __init__(self, models: Sequence[ModelInfo], kept: Sequence[str] = ()) -> None:
        self.models = models
        results = [
            Column(f"{model.name}_{name}", kind) for model in models for name, kind in _build_model_columns(model)
        ]
        self.kept = _rename_conflicting_columns(
            kept, ["note_id", "error", *NESTED_KEYS], [f"{model.name}_" for model in models]
        )
        self.columns = [Column("note_id"), *map(Column, self.kept), *results, Column("error")]
        if duplicates := [name for name, count in Counter(column.name for column in self.columns).items() if count > 1]:
            raise NotesiftError(f"Two columns would be named {duplicates[0]}. Rename the label or the model.")

    def flatten_row(self, row: Row) -> list[Any]:
        cells = [row["note_id"], *[row[name] for name in self.kept]]
        if "error" in row:
            return [*cells, *[None] * (len(self.columns) - len(cells) - 1), row["error"]]
        for model in self.models:
            positive, scores, evidence, details = (row[key][model.name] for key in NESTED_KEYS)
            if model.is_wide:
                cells += [int(label in positive) for label in model.labels]
                cells += [scores.get(label, 0.0) for label in model.thresholds]
            else:
                cells += [positive, [{"label": label, "score": score} for label, score in scores.items()]]
            cells += [_format_detail(details.get(key)) for key in model.details]
            cells.append([{"label": label, **passage} for label, passages in evidence.items() for passage in passages])
        return [*cells, None]


class FlatSchema:
    """The schema of rows that have no nested values."""

    def __init__(self, columns: Sequence[Column], kept: Sequence[str] = ()) -> None:
        self.kept = _rename_conflicting_columns(kept, [column.name for column in columns], [])
        self.columns = [columns[0], *map(Column, self.kept), *columns[1:]]
        self._get_cells = itemgetter(*(column.name for column in self.columns))

    def flatten_row(self, row: Row) -> Sequence[Any]:
        return self._get_cells(row) if len(self.columns) > 1 else [self._get_cells(row)]


def build_mention_schema(names: Sequence[str], kept: Sequence[str] = ()) -> FlatSchema:
    return FlatSchema([Column(name, _MENTION_KINDS.get(name, "text")) for name in names], kept)


def _build_model_columns(model: ModelInfo) -> list[Column]:
    if model.is_wide:
        results = [Column(label, "flag") for label in model.labels]
        results += [Column(f"{label}_score", "number") for label in model.thresholds]
    else:
        results = [Column("labels", "labels"), Column("scores", "scores")]
    reserved = {"evidence", *(column.name for column in results)}
    details = [Column(key + DETAIL_SUFFIX if key in reserved else key) for key in model.details]
    return [*results, *details, Column("evidence", "evidence")]


def _format_detail(value: object) -> str | None:
    if isinstance(value, dict) and value.keys() == {"start", "end", "text"}:
        value = value["text"]
    return None if value in (None, [], {}) else format_cell(value)


def _rename_conflicting_columns(kept: Iterable[str], names: Iterable[str], prefixes: Iterable[str]) -> list[str]:
    reserved, prefixes = set(map(normalize_column_name, names)), tuple(prefix.casefold() for prefix in prefixes)
    return [
        f"input_{name}" if normalize_column_name(name) in reserved or name.casefold().startswith(prefixes) else name
        for name in kept
    ]
