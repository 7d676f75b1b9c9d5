"""The weekly share of notes that are cases, tested against earlier weeks by Farrington's method."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import nbinom

from notesift.errors import NotesiftError
from notesift.metrics import SamplingDesign, compute_wilson_interval
from notesift.metrics.confusion import FloatArray

GUARD_WEEKS = 2
"""The weeks just before a tested week. They are excluded from its baseline, since an outbreak may have begun."""
MIN_BASELINE_WEEKS = 7
_SEASON_OFFSETS = np.arange(-3, 4)
_WEEKS_PER_YEAR = 365.25 / 7
_MAX_YEARS = 150


@dataclass(frozen=True, slots=True)
class AberrationSettings:
    """The settings of the test."""

    baseline: int = 26
    """The number of earlier weeks."""
    years: int = 0
    """If not 0, the baseline is instead the same seven weeks in each of this many earlier years."""
    alpha: float = 0.001
    min_cases: int = 3
    """An alert needs this many different patients."""

    def __post_init__(self) -> None:
        if self.baseline < MIN_BASELINE_WEEKS:
            raise NotesiftError(f"baseline must be at least {MIN_BASELINE_WEEKS} weeks; got {self.baseline}.")
        if self.years < 0:
            raise NotesiftError(f"years must be at least 0; got {self.years}.")
        if not 0 < self.alpha < 0.5:
            raise NotesiftError(f"alpha must be in (0, 0.5); got {self.alpha}.")

    def get_baseline_weeks(self, week: int) -> np.ndarray:
        if self.years:
            years = np.arange(1, min(self.years, _MAX_YEARS) + 1)
            weeks = (week - np.round(years * _WEEKS_PER_YEAR).astype(int)[:, None] + _SEASON_OFFSETS).ravel()
            return np.asarray(weeks[weeks >= 0])
        return np.arange(max(week - GUARD_WEEKS - self.baseline, 0), week - GUARD_WEEKS)


@dataclass(frozen=True, slots=True)
class TrendStudy:
    weeks: pd.DataFrame
    """A row for each `series` and `week` (its Monday): `notes`, `cases`, their `patients`, the `share` (`low`, `high`),
    the `expected` cases, the `limit` above which they alert, `p`, and `alert`, which is missing if not tested."""
    remarks: list[str]

    @property
    def alerts(self) -> pd.DataFrame:
        return self.weeks[self.weeks["alert"].fillna(False)].drop(columns="alert").reset_index(drop=True)

    @property
    def summary(self) -> pd.DataFrame:
        table = self.weeks.groupby("series", sort=False).agg(
            notes=("notes", "sum"), cases=("cases", "sum"), weeks_tested=("alert", "count"), alerts=("alert", "sum")
        )
        table.insert(2, "share", table["cases"] / table["notes"])
        return table.reset_index()

    @property
    def verdict(self) -> str:
        if self.weeks["alert"].isna().all():
            return f"No week could be tested: each needs {MIN_BASELINE_WEEKS} weeks with notes in its baseline."
        sentences = [
            f"{series} alerts in {len(weeks)} week{'s' * (len(weeks) > 1)}, first in that of {weeks.min():%Y-%m-%d}."
            for series, weeks in self.alerts.groupby("series", sort=False)["week"]
        ]
        return " ".join(sentences) or "No week is above its limit."


class Forecast(NamedTuple):
    expected: float
    limit: float
    p: float


def run_trend_study(
    dates: pd.Series, cases: pd.DataFrame, patients: pd.Series | None = None, settings: AberrationSettings | None = None
) -> TrendStudy:
    """Each argument has a row for each note. `cases` has a column of True or False for each series."""
    has_date = dates.notna().to_numpy()
    if not has_date.any():
        raise NotesiftError("No note has a date.")
    days = dates[has_date].dt.normalize()
    if days.max().year - days.min().year > _MAX_YEARS:
        raise NotesiftError(f"The dates run from {days.min().date()} to {days.max().date()}. Correct the outliers.")
    start = days.min() - pd.Timedelta(days=days.min().weekday())
    week = ((days - start).dt.days // 7).to_numpy()
    patient_indices = SamplingDesign.from_rows(len(dates), patients=patients).patients
    notes = np.bincount(week)
    mondays = pd.date_range(start, periods=len(notes), freq="7D", unit="s")
    tables = []
    for series, is_case in cases[has_date].astype(bool).items():
        table = _build_series(
            notes, week[is_case], patient_indices[has_date][is_case], settings or AberrationSettings()
        )
        tables.append(table.assign(series=series, week=mondays)[["series", "week", *table.columns]])
    remarks = [f"No note is a case of {series}." for series in cases.columns[~cases[has_date].any()]]
    if untested_count := int((tables[0]["alert"].isna() & (notes > 0)).sum()):
        remarks.append(f"Weeks not tested, because they have no baseline: {untested_count:,}.")
    if not has_date.all():
        remarks.append(f"Notes with no date, left out: {(~has_date).sum():,}.")
    if start.year >= 2100:
        remarks.append("The dates lie in the future. MIMIC shifts each patient's, so its weeks are not real weeks.")
    return TrendStudy(pd.concat(tables, ignore_index=True), remarks)


def compute_forecast(
    cases: int, notes: int, past_cases: FloatArray, past_notes: FloatArray, alpha: float, min_dispersion: float = 1
) -> Forecast:
    """A quasi-Poisson model of the baseline, with the notes as its offset, and a negative binomial limit.

    `min_dispersion` is the dispersion that several notes on one patient alone would cause.
    """
    rate = (past_cases.sum() + 0.5) / past_notes.sum()  # 0.5 keeps the rate positive in a baseline with no cases
    fitted = rate * past_notes
    dispersion = max(1, min_dispersion, np.sum((past_cases - fitted) ** 2 / fitted) / (len(fitted) - 1))
    # Variance over mean: that of the week's count, and that of the estimated rate.
    variance_ratio = dispersion * (1 + notes / past_notes.sum())
    shape = (rate * notes / (variance_ratio - 1), 1 / variance_ratio)
    return Forecast(rate * notes, float(nbinom.isf(alpha, *shape)), float(nbinom.sf(cases - 1, *shape)))


def _build_series(
    notes: np.ndarray, weeks: np.ndarray, patients: np.ndarray, settings: AberrationSettings
) -> pd.DataFrame:
    """`weeks` and `patients` are those of the notes that are cases."""
    (week, _), sizes = np.unique([weeks, patients], axis=1, return_counts=True)
    patient_counts, cases, squares = (np.bincount(week, sizes**power, len(notes)).astype(int) for power in range(3))
    forecasts, alert = [Forecast(math.nan, math.nan, math.nan)] * len(notes), np.zeros(len(notes), bool)
    for week_index in np.flatnonzero(notes).tolist():
        baseline_weeks = settings.get_baseline_weeks(week_index)
        baseline_weeks = baseline_weeks[notes[baseline_weeks] > 0]
        # Exclude alert weeks from the baseline, unless they are the majority: then the level has shifted.
        if (~alert[baseline_weeks]).sum() >= max(MIN_BASELINE_WEEKS, len(baseline_weeks) / 2):
            baseline_weeks = baseline_weeks[~alert[baseline_weeks]]
        if len(baseline_weeks) >= MIN_BASELINE_WEEKS:
            min_dispersion = squares[week_index] / max(cases[week_index], 1)
            forecast = compute_forecast(
                cases[week_index],
                notes[week_index],
                cases[baseline_weeks],
                notes[baseline_weeks],
                settings.alpha,
                min_dispersion,
            )
            forecasts[week_index] = forecast._replace(limit=max(forecast.limit, settings.min_cases - 1))
            alert[week_index] = cases[week_index] > forecast.limit and patient_counts[week_index] >= settings.min_cases
    table = pd.DataFrame({"notes": notes, "cases": cases, "patients": patient_counts})
    table["share"] = table["cases"] / table["notes"]
    table["low"], table["high"] = (np.where(notes > 0, end, np.nan) for end in compute_wilson_interval(cases, notes))
    table = table.join(pd.DataFrame(forecasts))
    return table.assign(alert=pd.Series(alert, dtype="boolean").where(table["p"].notna()))
