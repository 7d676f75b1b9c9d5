"""The prevalence of labels, corrected for the model's errors with a reviewed random sample."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, slots=True)
class PrevalenceStudy:
    prevalence: pd.DataFrame
    """A row for each label and group, in fractions: `uncorrected`, and the `estimate` with its `low` and `high`."""
    differences: pd.DataFrame
    """For each label and pair of groups: `first` minus `second`, with `low` and `high`."""
    flow: pd.DataFrame
    """The `count` of notes or units at each `step` from the input to the reviewed sample."""
    unit: str
    """What was counted: `note`, `admission`, `patient`, `window` or a column's name."""
    width: float
    """The target interval width that `more_reviews` refers to."""
    methods: str
    remarks: list[str]
