"""Count the patients of each drug and pair of drugs, test them, and control the false discovery rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import fdrcorrection

from notesift.errors import NotesiftError
from notesift.studies.outcomes.features import UNUSABLE, fit_column
from notesift.studies.signals.contrasts import (
    StratumCounts,
    assign_strata,
    compute_exact_p,
    compute_excess_risk,
    compute_odds_ratio,
)

MAX_UNADJUSTED_NOTE_DAYS = 5
"""Up to this count, a patient's days with notes are mostly those of the drug and the event, so not a confounder."""
_MAX_TESTS = 2_000_000
_RATIO_COLUMNS = ["odds_ratio", "low", "high"]
_DRUG_COLUMNS = [
    "drug",
    "event",
    "exposed",
    "cases",
    "unexposed",
    "unexposed_cases",
    "left_out",
    "crude",
    *_RATIO_COLUMNS,
    "p",
]
_PAIR_COLUMNS = [
    *("drug", "other_drug", "event", "exposed", "cases", "left_out"),
    *("risk", "risk_drug_alone", "risk_other_alone", "risk_neither", *_RATIO_COLUMNS),
    *("against_drug_alone", "against_other_alone", "excess_risk", "excess_low", "excess_high", "p"),
]


@dataclass(frozen=True, slots=True)
class SignalSettings:
    """The settings of the search."""

    window: int | None = None
    """Days after a drug's last mention in which an event still counts. None sets no limit."""
    min_exposed: int = 10
    min_cases: int = 3
    fdr: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.fdr < 1:
            raise NotesiftError(f"fdr must be in (0, 1); got {self.fdr}.")
        for name, value in (("window", self.window), ("min_exposed", self.min_exposed), ("min_cases", self.min_cases)):
            if value is not None and value < 1:
                raise NotesiftError(f"{name} must be at least 1; got {value}.")


@dataclass(frozen=True, slots=True)
class SignalStudy:
    drugs: pd.DataFrame
    """A row for each drug and event with enough cases, the strongest evidence first. `signal` marks the findings."""
    pairs: pd.DataFrame
    """The same for each two drugs and event."""
    counts: dict[str, int]
    remarks: list[str]

    @property
    def verdict(self) -> str:
        if not self.counts["drug_tests"]:
            return "Nothing could be tested: no drug has enough patients, or no event was found."
        return (
            f"Signals: {self.drugs['signal'].sum():,} of {self.counts['drug_tests']:,} drug-event tests, "
            f"and {self.pairs['signal'].sum():,} of {self.counts['pair_tests']:,} drug-drug-event tests."
        )


class _Exposure(NamedTuple):
    """Patients, in order, and for each the days between which an event counts: after `start`, and up to `end`."""

    patients: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def select_rows(self, indices: np.ndarray) -> _Exposure:
        return _Exposure(*(values[indices] for values in self))


class _EventCounter:
    """Counts patients into arrays of shape (event count, stratum count, 2): with the event, and without it."""

    def __init__(self, first_day: np.ndarray, strata: np.ndarray) -> None:
        self._first_day, self._shape = first_day, (first_day.shape[1], int(strata.max(initial=0)) + 1, 2)
        self._cells = 2 * (strata + self._shape[1] * np.arange(self._shape[0], dtype=np.int32))
        self.all_patients = self.count_ever(np.arange(len(first_day)))

    def count_ever(self, patients: np.ndarray) -> StratumCounts:
        return self._count_cells(self._cells[patients] + np.isnan(self._first_day[patients]))

    def count_after(self, exposure: _Exposure) -> StratumCounts:
        """A patient whose event came first, or on the same day, is in neither count."""
        day = self._first_day[exposure.patients]
        cells = self._cells[exposure.patients] + ~(day <= exposure.end[:, None])
        return self._count_cells(cells[~(day <= exposure.start[:, None])])

    def _count_cells(self, cells: np.ndarray) -> StratumCounts:
        return np.bincount(cells.ravel(), minlength=math.prod(self._shape)).reshape(self._shape)


def run_signal_study(
    notes: pd.DataFrame,
    drugs: pd.DataFrame,
    events: pd.DataFrame,
    covariates: pd.DataFrame | None = None,
    settings: SignalSettings | None = None,
) -> SignalStudy:
    """`notes` has the `patient` and `date` of every note. `drugs` and `events` have those and the `name` of each
    affirmed mention. `covariates` is indexed by patient.
    """
    settings, patients = settings or SignalSettings(), pd.Index(notes["patient"].unique())
    drug_periods, event_periods = _find_mention_periods(drugs, patients), _find_mention_periods(events, patients)
    if math.comb(len(drug_periods), 2) * len(event_periods) > _MAX_TESTS:
        raise NotesiftError(
            f"{len(drug_periods):,} drugs and {len(event_periods):,} events make too many tests. Name fewer."
        )
    first_day = np.full((len(patients), len(event_periods)), np.nan, np.float32)
    for event_index, period in enumerate(event_periods.values()):
        first_day[period.patients, event_index] = period.start

    adjustment_table = pd.DataFrame(index=patients) if covariates is None else covariates.reindex(patients)
    unusable = [name for name, values in adjustment_table.items() if fit_column(values) is None]
    adjustment_table = adjustment_table.drop(columns=unusable)
    days = notes["date"].dt.normalize().groupby(notes["patient"]).nunique().reindex(patients)
    if days.max() > MAX_UNADJUSTED_NOTE_DAYS:
        adjustment_table["the number of days with notes"] = np.log2(days.clip(lower=MAX_UNADJUSTED_NOTE_DAYS))
    counter = _EventCounter(first_day, assign_strata(adjustment_table, ~np.isnan(first_day)))
    exposures = {
        name: period._replace(end=period.end + (settings.window or np.inf)) for name, period in drug_periods.items()
    }
    search = _SignalSearch(exposures, list(event_periods), counter, settings)
    drug_table, drug_test_count = _apply_fdr_correction(search.scan_drugs(), _DRUG_COLUMNS, settings)
    pair_table, pair_test_count = _apply_fdr_correction(search.scan_pairs(), _PAIR_COLUMNS, settings)
    counts = {"patients": len(patients), "drugs": len(drug_periods), "events": len(event_periods)}
    remarks = [
        f"Adjusted for {', '.join(adjustment_table.columns)}."
        if len(adjustment_table.columns)
        else "Not adjusted for anything."
    ]
    if unusable:
        remarks.append(f"Covariates left out, as {UNUSABLE}: {', '.join(unusable)}.")
    if days.max() == 1:
        remarks.append("No patient has notes on two days, so no drug can come before an event.")
    if low_ratio_count := int((drug_table["odds_ratio"] < 1).sum()):
        remarks.append(
            f"Odds ratios below 1 ({low_ratio_count:,} in drugs.csv) are no evidence of protection. Exposed patients "
            "are observed only after the drug, and the others over their whole record, which biases the ratios "
            "downwards. The tests are one-sided."
        )
    counts |= {"drug_tests": drug_test_count, "pair_tests": pair_test_count}
    return SignalStudy(drug_table, pair_table, counts, remarks)


_TestRow = tuple[object, ...] | None
"""None is a test with too few cases to list. It still counts among the tests, with a p of 1."""


class _SignalSearch:
    def __init__(
        self, exposures: dict[str, _Exposure], event_names: list[str], events: _EventCounter, settings: SignalSettings
    ) -> None:
        self._event_names, self._events, self._settings = event_names, events, settings
        self._exposures = {
            name: exposure for name, exposure in exposures.items() if len(exposure.patients) >= settings.min_exposed
        }
        self._counts_after = {name: events.count_after(exposure) for name, exposure in self._exposures.items()}
        self._counts_ever = {name: events.count_ever(exposure.patients) for name, exposure in self._exposures.items()}

    def scan_drugs(self) -> Iterator[_TestRow]:
        for drug, exposure in self._exposures.items():
            unexposed = self._events.all_patients - self._counts_ever[drug]
            for event, exposed, others in zip(self._event_names, self._counts_after[drug], unexposed, strict=True):
                if event == drug or exposed[:, 0].sum() < self._settings.min_cases:
                    yield None
                    continue
                ratio = compute_odds_ratio(exposed, others)
                crude = compute_odds_ratio(exposed.sum(axis=0, keepdims=True), others.sum(axis=0, keepdims=True)).value
                counts = (
                    *_count_patients_and_cases(exposed),
                    *_count_patients_and_cases(others),
                    len(exposure.patients) - exposed.sum(),
                )
                yield drug, event, *counts, crude, *ratio, compute_exact_p(exposed, others)

    def scan_pairs(self) -> Iterator[_TestRow]:
        events = self._events
        for (drug, first), (other, second) in combinations(self._exposures.items(), 2):
            shared, *indices = np.intersect1d(first.patients, second.patients, assume_unique=True, return_indices=True)
            if len(shared) < self._settings.min_exposed:
                continue
            first, second = first.select_rows(indices[0]), second.select_rows(indices[1])
            both = _Exposure(shared, np.maximum(first.start, second.start), np.minimum(first.end, second.end))
            groups = (
                events.count_after(both.select_rows(both.start < both.end)),
                self._counts_after[drug] - events.count_after(first),
                self._counts_after[other] - events.count_after(second),
                events.all_patients - self._counts_ever[drug] - self._counts_ever[other] + events.count_ever(shared),
            )
            for event, together, *others in zip(self._event_names, *groups, strict=True):
                if together[:, 0].sum() < self._settings.min_cases:
                    yield None
                else:
                    counts = (*_count_patients_and_cases(together), len(shared) - together.sum())
                    yield drug, other, event, *counts, *_compute_interaction(together, *others)


def _compute_interaction(
    both: StratumCounts, first: StratumCounts, second: StratumCounts, neither: StratumCounts
) -> tuple[float, ...]:
    """A pair must exceed each drug alone, neither drug, and the sum of both effects: p is the maximum of four."""
    others = (neither, first, second)
    ratios = [compute_odds_ratio(both, group) for group in others]
    excess, p = compute_excess_risk(both, first, second, neither)
    is_elevated = excess.value > 0 and all(ratio.value > 1 for ratio in ratios)
    p = max(p, *(compute_exact_p(both, group) for group in others)) if is_elevated else 1.0
    risks = [
        cases / size if size else math.nan
        for size, cases in map(_count_patients_and_cases, (both, first, second, neither))
    ]
    return *risks, *ratios[0], ratios[1].value, ratios[2].value, *excess, p


def _count_patients_and_cases(group: StratumCounts) -> tuple[int, int]:
    return int(group.sum()), int(group[:, 0].sum())


def _find_mention_periods(mentions: pd.DataFrame, patients: pd.Index) -> dict[str, _Exposure]:
    """For each name, its patients with the days of their first and last mentions."""
    day = pd.Series(mentions["date"].to_numpy("datetime64[D]").astype(np.int64))
    patient_indices = patients.get_indexer(mentions["patient"])
    if (patient_indices < 0).any() or mentions["date"].isna().any():
        raise NotesiftError("Every mention needs a date, and a patient who is among the notes.")
    periods = day.groupby([mentions["name"].array, patient_indices], observed=True).agg(["min", "max"])
    return {
        str(name): _Exposure(period.index.get_level_values(1).to_numpy(), *period.to_numpy(float).T)
        for name, period in periods.groupby(level=0, observed=True)
    }


def _apply_fdr_correction(
    tests: Iterator[_TestRow], columns: list[str], settings: SignalSettings
) -> tuple[pd.DataFrame, int]:
    """The listed tests with Benjamini and Hochberg's `q`, and the number of all tests."""
    rows = list(tests)
    table = pd.DataFrame([row for row in rows if row], columns=columns)
    p = np.append(table["p"].to_numpy(float), np.ones(len(rows) - len(table)))
    table["q"] = fdrcorrection(p)[1][: len(table)]
    table["signal"] = table["q"] <= settings.fdr
    return table.sort_values(["p", "odds_ratio"], ascending=[True, False], ignore_index=True), len(rows)
