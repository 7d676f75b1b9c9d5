"""Validated options of the readmission study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from notesift.errors import NotesiftError


@dataclass(frozen=True, slots=True)
class ReadmissionConfig:
    days: int = 30
    follow: Literal["readmissions", "all"] = "readmissions"
    """Whether a path includes consecutive readmissions only, or all of a patient's later admissions."""
    prevalence: tuple[float, float] = (0.2, 0.8)
    depth: int = 3
    """The maximum number of diagnoses that define a rough cluster."""
    min_patients: int = 20
    treatable: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.days <= 3650:
            raise NotesiftError(f"--days must be in [1, 3650]; got {self.days}.")
        if self.follow not in ("readmissions", "all"):
            raise NotesiftError(f"follow must be readmissions or all; got {self.follow!r}.")
        if not 0 <= self.prevalence[0] < self.prevalence[1] <= 1:
            raise NotesiftError(
                f"prevalence must be (low, high) with 0 <= low < high <= 1 (100%); got {self.prevalence}."
            )
        if self.depth not in (1, 2, 3):
            raise NotesiftError(f"--depth must be 1, 2 or 3; got {self.depth}.")
        if self.min_patients < 1:
            raise NotesiftError(f"--min-patients must be at least 1; got {self.min_patients}.")
