import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift.errors import NotesiftError
from notesift.studies.readmission import ReadmissionConfig, run_readmission_study
from notesift.studies.readmission.graph import build_procedure_graph

START = pd.Timestamp("2020-01-01")
DEFAULT_ADMISSION = {"died": 0.0, "transferred": False, "death": np.nan, "age": 70.0, "sex": "female", "race": "white"}


def build_admission(patient, admitted, discharged, procedure=None, diagnoses="", **overrides):
    named = {"patient": patient, "stay": f"{patient}:{admitted}", "admitted": admitted, "discharged": discharged}
    return DEFAULT_ADMISSION | named | {"procedure": procedure, "category": diagnoses.split()} | overrides


def run_study(stays, data_end=None, **settings):
    table = pd.DataFrame(stays)
    for column in ("admitted", "discharged", "death"):
        table[column] = START + pd.to_timedelta(table[column], unit="D")
    procedures = table.drop_duplicates("stay").set_index("stay")["procedure"].dropna()
    diagnoses = table[["stay", "category"]].explode("category").dropna()
    end = data_end and START + pd.Timedelta(days=data_end)
    stays = table.drop(columns=["procedure", "category"])
    return run_readmission_study(stays, procedures, diagnoses, ReadmissionConfig(**settings), data_end=end)


@pytest.mark.parametrize(
    ("stays", "readmitted"),
    [
        ([build_admission("a", 0, 2.1), build_admission("a", 32.9, 33)], [1, 0]),
        ([build_admission("a", 0, 2.9), build_admission("a", 33.1, 34)], [0, 0]),
        ([build_admission("a", 0, 2.1), build_admission("a", 2.9, 5)], [0]),
        ([build_admission("a", 0, 2), build_admission("a", 3, 5)], [1, 0]),
        ([build_admission("a", 0, 2, transferred=True), build_admission("a", 3, 5)], [0]),
        (
            [
                build_admission("a", 0, 50),
                build_admission("a", 5, 6),
                build_admission("a", 20, 21),
                build_admission("a", 75, 76),
            ],
            [1, 0],
        ),
        ([build_admission("a", 10, 40, stay="claim"), build_admission("a", 0, 5, stay="claim")], [0]),
        ([build_admission("a", 0, 2), build_admission("a", 9, 10, died=1), build_admission("a", 15, 16)], [1, None]),
        (
            [build_admission("a", 0, 2, died=np.nan, death=1), build_admission("a", 9, 10, died=np.nan, death=1)],
            [1, None],
        ),
        ([build_admission("a", 0, 2, death=9)], [0]),
        ([build_admission("a", 0, 2), build_admission("a", 9, np.nan)], [1, None]),
        ([build_admission("a", 0, 2), build_admission("b", 9, 10)], [0, 0]),
    ],
    ids=[
        *("day 30", "day 31", "same day", "next day", "transfer", "overlaps", "segments", "death"),
        *("month of death", "death at home", "still in hospital", "another patient"),
    ],
)
def test_readmission_status_matches_reference_values(stays, readmitted):
    for rows in (stays, stays[::-1]):
        assert run_study(rows).episodes["readmitted"].tolist() == [pd.NA if r is None else r for r in readmitted]


def test_discharge_near_the_end_of_the_data_is_not_at_risk_even_if_readmitted():
    result = run_study(
        [build_admission("a", 0, 70), build_admission("b", 0, 71), build_admission("b", 80, 81)], data_end=100
    )
    assert result.episodes["status"].tolist() == ["at risk", "not followed", "not followed"]
    with pytest.raises(NotesiftError, match="--data-end"):
        run_study([build_admission("a", 0, 71)], data_end=100)


SMALL_COHORT = [
    *(
        build_admission("a", 0, 1, "78", "x", sex="male"),
        build_admission("a", 10, 11, "223"),
        build_admission("a", 20, 21, "70"),
    ),
    *(build_admission("b", 0, 1, "78", "x y", sex="male"), build_admission("b", 10, 11, "223")),
    *(build_admission("c", 0, 1, "78", "y"), build_admission("c", 100, 101, "54")),
    build_admission("d", 0, 1, "78", "z"),
    build_admission("e", 0, 1, "78", "x", died=1),
]


def test_paths_scores_and_entropy_with_reference_values():
    result = run_study(SMALL_COHORT, min_patients=1)
    assert result.rate.iloc[0, :6].tolist() == [9, 1, 0, 8, 3, 3 / 8]
    assert result.rate.iloc[0][["low", "high"]].tolist() == pytest.approx([0.1368, 0.6943], abs=1e-4)
    # 70 is a leaf; 223 is 1/2 x (1 + 0); 78 is 2/4 x (1 + 1/2).
    assert result.graph[["path", "patients", "probability", "score"]].to_numpy().tolist() == [
        ["78", 4, 1, 0.75],
        ["78 > 223", 2, 0.5, 0.5],
        ["78 > 223 > 70", 1, 0.5, 0],
    ]
    assert result.paths[["length", "probability"]].to_numpy().tolist() == [[1, 0.5], [2, 0.25], [3, 0.25]]
    row = result.procedures.iloc[0]
    assert row[["paths", "mean_length", "longest", "entropy"]].tolist() == pytest.approx([3, 1.75, 3, 1.5])
    assert run_study(SMALL_COHORT, follow="all").procedures["score"].tolist() == [1]


def test_stable_and_rough_clusters_with_reference_values():
    result = run_study(SMALL_COHORT, min_patients=1, prevalence=(0.3, 0.8))
    stable = result.stable_clusters.query("procedure == '78'")
    assert stable.iloc[:, 1:].to_numpy().tolist() == [
        ["65+", "white", "female", 2, 0, 0],
        ["65+", "white", "male", 2, 1, 1.5],
    ]
    assert result.stable_entropy.iloc[0][["unclustered", "by_race", "by_sex"]].tolist() == pytest.approx(
        [1.5, 1.5, 0.5]
    )
    rough = result.rough_clusters.query("procedure == '78'").set_index(["included", "excluded"])
    assert {key: tuple(row) for key, row in rough[["patients", "entropy", "score"]].iterrows()} == {
        ("x", ""): (2, 1, 1.5),
        ("", "x"): (2, 0, 0),
        ("y", ""): (2, 1, 0.5),
        ("", "y"): (2, 1, 1),
        ("x; y", ""): (1, 0, 1),
        ("x", "y"): (1, 0, 2),
        ("y", "x"): (1, 0, 0),
        ("", "x; y"): (1, 0, 0),
    }


def test_unknown_diagnoses_do_not_count_as_absent():
    result = run_study(
        [*SMALL_COHORT, build_admission("f", 0, 1, "78"), build_admission("g", 0, 1, "78")], min_patients=1
    )
    assert set(result.rough_clusters.query("included == '' and excluded == 'x'")["patients"]) == {2}


@given(st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=20))
def test_score_is_the_mean_of_further_admissions(paths):
    steps = pd.DataFrame([(n, step) for n, path in enumerate(paths) for step in path], columns=["patient", "procedure"])
    for node in build_procedure_graph(steps)[0].itertuples():
        matching_paths = [path for path in paths if path.startswith(node.path.replace(" > ", ""))]
        assert node.score == pytest.approx(np.mean([len(path) - node.depth - 1 for path in matching_paths]))


def simulate_cohort(seed, effect, *, shuffled=False, confounded=False):
    """Eight diagnoses; the first adds `effect` to the chance of one readmission."""
    generator, size = np.random.default_rng(seed), 3000
    first = generator.integers(2, size=size)
    diagnosis_flags = generator.random((size, 8)) < 0.4
    if confounded:
        diagnosis_flags[:, 0] = generator.random(size) < 0.25 + 0.5 * first
    is_readmitted = generator.random(size) < 0.1 + effect * diagnosis_flags[:, 0] + 0.4 * first * confounded
    diagnosis_flags = generator.permutation(diagnosis_flags) if shuffled else diagnosis_flags
    stays = [
        build_admission(
            str(n), 0, 1, str(first[n]), " ".join(["any", *np.compress(diagnosis_flags[n], list("abcdefgh"))])
        )
        for n in range(size)
    ]
    return stays + [build_admission(str(n), 10, 11) for n in np.flatnonzero(is_readmitted)]


def test_simulated_difference_is_confirmed_and_recommended():
    open_admission = build_admission("new", 200, np.nan, "0", "a")
    result = run_study([*simulate_cohort(0, 0.25), open_admission], treatable=("a", "b"))
    confirmed = result.actions.query("confirmed")
    assert set(confirmed["treat"]) == {"a"}
    assert ((confirmed["low"] < 0.25) & (confirmed["high"] > 0.25)).mean() > 0.7
    assert confirmed["reduction"].tolist() == pytest.approx((confirmed["score"] - confirmed["target_score"]).tolist())
    assert (confirmed["patients"] + confirmed["target_patients"]).max() <= 1500
    diagnosed_patients = {
        row["patient"] for row in [*simulate_cohort(0, 0.25), open_admission] if "a" in row["category"]
    }
    assert "new" in set(result.recommendations["patient"]) <= diagnosed_patients


def test_only_treatable_diagnoses_are_removed():
    assert not run_study(simulate_cohort(0, 0.25), treatable=("b",)).actions["confirmed"].any()


def test_confounding_by_first_procedure_is_adjusted():
    assert not run_study(simulate_cohort(0, 0, confounded=True), treatable=("a",)).actions["confirmed"].any()


def test_shuffled_data_rarely_confirms_an_action():
    results = [run_study(simulate_cohort(seed, 0.25, shuffled=True), treatable=tuple("abcdefgh")) for seed in range(10)]
    assert sum(len(result.actions) for result in results) > 50  # false positives of the search half
    assert sum(result.actions["confirmed"].any() for result in results) <= 1
