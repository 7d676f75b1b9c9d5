import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from notesift import NotesiftError
from notesift.studies.signals.analysis import SignalSettings, run_signal_study
from notesift.studies.signals.contrasts import compute_exact_p, compute_excess_risk, compute_odds_ratio


def run_study(groups, covariates=None, **settings):
    """Each group is a number of patients, and their mentions as (name, day). Events are in capitals."""
    histories = [history for size, history in groups for _ in range(size)]
    rows = [(patient, name, day) for patient, history in enumerate(histories) for name, day in [("", 0), *history]]
    table = pd.DataFrame(rows, columns=["patient", "name", "date"])
    table["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table["date"], unit="D")
    drugs, events = table[table["name"].str.islower()], table[table["name"].str.isupper()]
    return run_signal_study(table, drugs, events, covariates, SignalSettings(**settings))


A, B, EVENT = ("a", 0), ("b", 0), ("E", 10)


@pytest.mark.parametrize(("name", "value"), [("fdr", 5), ("window", 0), ("min_exposed", 0), ("min_cases", -1)])
def test_an_invalid_setting_is_named_with_its_value(name, value):
    with pytest.raises(NotesiftError, match=f"{name} must .* got {value}"):
        SignalSettings(**{name: value})


def test_a_drug_by_hand():
    groups = [
        (8, [A, EVENT]),
        (12, [A]),
        (4, [EVENT]),
        (36, []),
        (2, [("E", 0), ("a", 5), EVENT]),
        (1, [("a", 10), ("E", 10.5)]),
    ]
    [row] = run_study(groups).drugs.itertuples()
    assert (row.exposed, row.cases, row.unexposed, row.unexposed_cases, row.left_out) == (20, 8, 40, 4, 3)
    spread = math.exp(1.959964 * math.sqrt(1 / 8 + 1 / 12 + 1 / 4 + 1 / 36))
    assert (row.odds_ratio, row.low, row.high) == pytest.approx((6, 6 / spread, 6 * spread))
    assert row.p == pytest.approx(
        sum(math.comb(20, k) * math.comb(40, 12 - k) for k in range(8, 13)) / math.comb(60, 12)
    )
    assert row.signal


def test_tests_with_too_few_cases_still_count():
    found = run_study([(8, [A, EVENT]), (12, [A]), (4, [EVENT]), (26, []), (10, [B])])
    assert found.counts["drug_tests"] == 2 and list(found.drugs["q"]) == pytest.approx(2 * found.drugs["p"])


def test_a_drug_given_for_the_event_is_no_signal():
    assert run_study([(40, [("E", 0), ("a", 3), ("E", 9)]), (20, [A]), (5, [EVENT]), (200, [])]).drugs.empty


def test_the_window_runs_from_the_last_mention():
    groups = [(3, [A, ("E", 30)]), (4, [A, ("E", 31)]), (5, [A, ("a", 80), ("E", 100)]), (50, [])]
    assert [run_study(groups, window=window).drugs["cases"][0] for window in (30, None)] == [8, 12]


def test_adjusting_removes_a_confounder():
    old = [(40, [A, EVENT]), (40, [A]), (10, [EVENT]), (10, [])]
    young = [(2, [A, EVENT]), (18, [A]), (8, [EVENT]), (72, [])]
    assert run_study(old + young).drugs["signal"][0]
    [row] = run_study(old + young, pd.DataFrame({"age": ["old"] * 100 + ["young"] * 100})).drugs.itertuples()
    assert (row.crude, row.odds_ratio, row.signal) == (pytest.approx(42 * 82 / (58 * 18)), pytest.approx(1), False)


def build_groups(neither, first, second, both):
    counts = zip((neither, first, second, both), ([], [A], [B], [A, B]), strict=True)
    return [group for cases, drugs in counts for group in ((cases, [*drugs, EVENT]), (200 - cases, drugs))]


def test_an_interaction_by_hand():
    [row] = run_study([*build_groups(10, 20, 30, 100), (7, [A, ("E", 3), ("b", 5)])]).pairs.itertuples()
    assert (row.exposed, row.cases, row.left_out) == (200, 100, 7)
    assert (row.risk_neither, row.risk_drug_alone, row.risk_other_alone, row.risk) == (0.05, 0.1, 0.15, 0.5)
    assert (row.odds_ratio, row.against_drug_alone, row.against_other_alone) == pytest.approx((19, 9, 17 / 3))
    assert row.excess_risk == pytest.approx(0.5 - 0.1 - 0.15 + 0.05) and row.signal


@pytest.mark.parametrize("cases", [(10, 80, 10, 80), (10, 60, 60, 110), (80, 20, 20, 20)])
def test_separate_effects_are_no_interaction(cases):
    assert list(run_study(build_groups(*cases)).pairs["signal"]) == [False]


def test_an_event_seen_only_on_both_drugs_is_found():
    [row] = run_study(build_groups(0, 0, 0, 30)).pairs.itertuples()
    assert row.signal and row.odds_ratio == pytest.approx(30.5 * 200.5 / (170.5 * 0.5))


def test_drugs_years_apart_are_no_pair_within_a_window():
    groups = [*build_groups(5, 5, 5, 5), (60, [A, ("b", 900), ("E", 910)])]
    assert [run_study(groups, window=window).pairs["signal"][0] for window in (None, 30)] == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_patients_with_many_notes_make_no_signal(seed):
    random = np.random.default_rng(seed)
    sizes = np.ceil(random.lognormal(1.2, 1.2, 3000)).astype(int)
    notes = pd.DataFrame({"patient": np.repeat(np.arange(3000), sizes)})
    notes["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(2000, size=len(notes)), unit="D")
    drugs, events = (
        pd.concat(notes.sample(frac=0.02, random_state=random).assign(name=name) for name in names)
        for names in ("abcd", "EF")
    )
    found = run_signal_study(notes, drugs, events)
    assert found.drugs["crude"].max() > 1.5
    assert not found.drugs["signal"].any() and not found.pairs["signal"].any()


def test_strata_by_hand():
    exposed, others = np.array([[1, 0], [1, 1], [0, 0]]), np.array([[0, 1], [1, 3], [5, 5]])
    assert compute_odds_ratio(exposed, others).value == pytest.approx((1 / 2 + 3 / 6) / (1 / 6))
    # Two cases or more: the first stratum gives one half the time, and the second 0, 1 or 2 in 6, 8 and 1 of 15.
    assert compute_exact_p(exposed, others) == pytest.approx((9 / 15 + 1 / 15) / 2)
    assert math.isnan(compute_excess_risk(exposed, others, others, 0 * others)[0].value)


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_one_stratum_is_fishers_test(counts):
    table = np.reshape(counts, (2, 2))
    assert compute_exact_p(table[:1], table[1:]) == pytest.approx(fisher_exact(table, "greater").pvalue)
