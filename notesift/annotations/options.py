"""Options for reading an annotation file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MergeRule = Literal["majority", "any", "all", "first"]


@dataclass(frozen=True, slots=True)
class AnnotationOptions:
    text_column: str | None = None
    id_column: str | None = None
    patient_column: str | None = None
    annotator_column: str | None = None
    label_column: str | None = None
    """The column that lists each note's labels or codes."""
    labels: tuple[str, ...] = ()
    """Read only these labels."""
    merge: MergeRule = "majority"
    """How to merge several annotators' rows for one note."""
    blank_as_zero: bool = False
    """Read an empty cell of a 0/1 column as 0, rather than as unjudged."""
    notes: Path | None = None
    """A notes file, for the text and the columns that the annotations lack."""
    where: tuple[str, ...] = ()
    """Conditions such as `CATEGORY=Radiology`."""
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name in ("labels", "where"):
            if isinstance(value := getattr(self, name), str):  # a string would be iterated by character
                object.__setattr__(self, name, (value,))
