"""Result rows stored by column, so that a writer encodes each repeated value once and builds no object per row."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from notesift.corpora.schema import OutputSchema, Row

type Columns = dict[str, Collection[Any]]


@dataclass(frozen=True, slots=True)
class Categorical[T]:
    """A dictionary-encoded column: row `i` has `values[indices[i]]`. Several columns may share one `indices` list.

    >>> list(Categorical(["a", "b"], [1, 1, 0]))
    ['b', 'b', 'a']
    """

    values: Sequence[T]
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[T]:
        return map(self.values.__getitem__, self.indices)

    def __contains__(self, value: object) -> bool:
        return value in list(self)


@dataclass(frozen=True, slots=True)
class ColumnarRows:
    """Flat rows, as one or more `columns` of equal length. Iteration builds a dictionary for each row."""

    columns: Columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Row]:
        # Filling copies of a template by column is faster than `dict(zip(...))`, which resizes each dictionary twice.
        rows = list(map(dict.copy, [dict.fromkeys(self.columns)] * len(self)))
        for name, column in self.columns.items():
            for row, value in zip(rows, column, strict=True):
                row[name] = value
        return iter(rows)


type ResultRows = Sequence[Row] | ColumnarRows


def get_columns(schema: OutputSchema, rows: ResultRows) -> Columns:
    """Return the cells of `rows` for each column of `schema`, in its order."""
    names = [column.name for column in schema.columns]
    if isinstance(rows, ColumnarRows):
        return {name: rows.columns[name] for name in names}
    columns = zip(*map(schema.flatten_row, rows), strict=True) if rows else [()] * len(names)
    return dict(zip(names, columns, strict=True))


def to_categorical[T](column: Collection[T], get_key: Callable[[T], object] | None = None) -> Categorical[T]:
    """Dictionary-encode `column`, unless it already is. `get_key` identifies values that are not hashable."""
    if isinstance(column, Categorical):
        return column
    keys = list(map(get_key, column)) if get_key else column
    value_by_key = dict(zip(keys, column, strict=True))
    index_by_key = {key: index for index, key in enumerate(value_by_key)}
    return Categorical(list(value_by_key.values()), list(map(index_by_key.__getitem__, keys)))
