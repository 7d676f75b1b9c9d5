import numpy as np
import pandas as pd
import pytest

from notesift import NotesiftError
from notesift.studies.trends.analysis import AberrationSettings, compute_forecast, run_trend_study

MONDAY = pd.Timestamp("2024-01-01")


def run_weekly_study(cases, notes=100, patients=None, **settings):
    week, index = np.divmod(np.arange(len(cases) * notes), notes)
    is_case = index < np.asarray(cases)[week]
    dates = pd.Series(MONDAY + pd.to_timedelta(7 * week + index % 7, unit="D"))
    patient_ids = None if patients is None else pd.Series(patients(week, index))
    return run_trend_study(dates, pd.DataFrame({"flu": is_case}), patient_ids, AberrationSettings(**settings))


def list_alert_weeks(study):
    return list(np.flatnonzero(study.weeks["alert"].fillna(False)))


@pytest.mark.parametrize(("name", "value"), [("baseline", 6), ("years", -1), ("alpha", 0.5)])
def test_an_invalid_setting_is_named_with_its_value(name, value):
    with pytest.raises(NotesiftError, match=f"{name} must .* got {value}"):
        AberrationSettings(**{name: value})


def test_a_forecast_by_hand():
    # No case in 700 notes gives a rate of 0.5/700. The count in 100 more is negative binomial with size 1/2 and
    # chance 7/8: P(0) = sqrt(7/8), P(1) = P(0)/16, P(2) = P(1) * 3/32.
    found = compute_forecast(3, 100, np.zeros(7), np.full(7, 100), alpha=0.001)
    assert found.expected == pytest.approx(0.5 / 7)
    assert found.p == pytest.approx(1 - (7 / 8) ** 0.5 * (1 + 1 / 16 + 3 / 512))
    assert found.limit == 2


def test_weeks_run_from_monday_and_gaps_are_not_zeros():
    dates = pd.Series(
        pd.to_datetime(["2024-01-07 23:59", "2024-01-08 00:00", "2024-01-14 12:00", "2024-01-22 00:00", None])
    )
    study = run_trend_study(dates, pd.DataFrame({"flu": [True, True, False, False, True]}))
    assert list(study.weeks["week"].dt.day) == [1, 8, 15, 22]
    np.testing.assert_array_equal(
        study.weeks[["notes", "cases", "share"]].T, [[1, 2, 0, 1], [1, 1, 0, 0], [1, 0.5, np.nan, 0]]
    )
    assert study.verdict.startswith("No week could be tested") and "no date, left out: 1." in study.remarks[-1]


def test_an_outbreak_does_not_hide_its_later_weeks():
    study = run_weekly_study([3] * 20 + [20] * 8 + [3] * 4)
    assert list_alert_weeks(study) == list(range(20, 28))
    assert study.weeks["alert"].isna().sum() == 9


def test_a_lasting_level_becomes_the_baseline():
    assert max(list_alert_weeks(run_weekly_study([3] * 30 + [20] * 50))) < 50


def test_one_patient_with_many_notes_is_no_outbreak():
    def assign_patients(week, index):
        return np.where((week == 15) & (index < 17), -1, week * 100 + index)

    assert list_alert_weeks(run_weekly_study([3] * 15 + [20])) == [15]
    assert list_alert_weeks(run_weekly_study([3] * 15 + [20], patients=assign_patients)) == []


def test_more_notes_at_the_same_share_are_no_outbreak():
    sizes = [100] * 15 + [1000]
    dates = pd.Series(np.repeat(pd.date_range(MONDAY, periods=16, freq="7D"), sizes))
    assert list_alert_weeks(run_trend_study(dates, pd.DataFrame({"flu": np.arange(len(dates)) % 20 == 0}))) == []


def test_a_seasonal_baseline_expects_the_season():
    year = [2] * 35 + [20] * 10 + [2] * 7
    cases = year * 2 + [2] * 10 + [20] + year[11:]
    assert list_alert_weeks(run_weekly_study(cases, years=2))[-1:] == [114]
    assert 139 in list_alert_weeks(run_weekly_study(cases))


@pytest.mark.parametrize("overdispersion", [0, 0.4])
def test_false_alerts_are_rare(overdispersion):
    random = np.random.default_rng(0)
    assert (
        len(list_alert_weeks(run_weekly_study(random.binomial(100, 0.05 * random.lognormal(0, overdispersion, 800)))))
        <= 2 + 15 * overdispersion
    )


def test_a_stray_date_is_named():
    dates = pd.Series(np.array(["2024-01-01", "9999-12-31"], "datetime64[s]"))
    with pytest.raises(NotesiftError, match="9999-12-31"):
        run_trend_study(dates, pd.DataFrame({"flu": [True, False]}))
