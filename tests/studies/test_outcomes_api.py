import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError
from notesift.cli.cohort import app
from notesift.corpora.demo.studies import generate_surgery_table
from notesift.studies.outcomes.api import outcomes

SURVIVAL = {"time": "days", "event": "died", "horizon": 1826, "predictors": "age,sex,stage,nodes,marker"}


@pytest.fixture(scope="module")
def patients():
    return generate_surgery_table()


@pytest.fixture(scope="module")
def study(patients):
    return outcomes(patients, **SURVIVAL)


def test_simulated_predictors_are_found(patients, study):
    assert study.counts["censored"] == ((patients["days"] < 1826) & (patients["died"] == 0)).sum() > 0
    assert study.counts["rows"] == 600
    ratios = study.odds_ratios.set_index("predictor")
    assert ratios.loc["age", "low"] > 1 and ratios.loc["nodes", "low"] > 1
    assert ratios.loc["sex", "low"] < 1 < ratios.loc["sex", "high"]
    assert study.models["low"][0] > 0.6
    assert list(patients["patient_id"][study.predictions["row"] - 1]) == list(map(int, study.predictions["patient_id"]))


def test_command_gives_the_same_from_a_european_file(patients, study, tmp_path):
    patients.to_csv(tmp_path / "in.csv", sep=";", decimal=",", na_rep="NA", index=False)
    options = [f"--{name}={value}" for name, value in SURVIVAL.items()]
    result = CliRunner().invoke(
        app, ["cohort", "outcomes", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out"), *options]
    )
    assert study.verdict in result.output and "association, not cause" in result.output
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/models.csv")["auc"], study.models["auc"])
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("<img") == 4
    assert json.loads((tmp_path / "out/study.json").read_bytes())["settings"]["hidden"] == 3


def duplicate_with_event_types(patients):
    recurrence = patients.assign(days=patients["days"] // 2, died=patients["died"] | (patients["nodes"] > 3), etype=1)
    return pd.concat([patients.assign(etype=2), recurrence], ignore_index=True)


@pytest.mark.parametrize("outcome", [SURVIVAL, {"target": "died", "predictors": "age,etype"}])
def test_mixed_event_types_are_rejected(patients, outcome):
    with pytest.raises(NotesiftError, match="--where etype=1 or --where etype=2"):
        outcomes(duplicate_with_event_types(patients), **outcome)


def test_where_selects_one_event_type(patients, study):
    pd.testing.assert_frame_equal(
        outcomes(duplicate_with_event_types(patients), where="etype=2", **SURVIVAL).models, study.models
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: duplicate_with_event_types(t).rename(columns={"patient_id": "trial_no"}),
            {},
            "--patient-column trial_no",
        ),
        (lambda t: t.assign(died=t["died"] + 1), {}, "contains 1, 2, not 1 and 0"),
        (lambda t: t, {"positive": "dead"}, "no row has dead"),
        (lambda t: t, {"predictors": "age,days"}, "days is the outcome"),
        (lambda t: t, {"predictors": "weight"}, "no weight column"),
        (lambda t: t, {"predictors": "age", "categorical": "nodes"}, "must also be in --predictors"),
        (lambda t: t, {"target": "died"}, "either with --target"),
        (lambda t: t, {"where": "sex=X"}, "selects no row"),
        (lambda t: t.assign(age=t["age"].astype(str).mask(t.index == 4, ">89")), {}, r"row 5 \(>89\)"),
    ],
)
def test_bad_input_names_its_cause(patients, change, options, message):
    with pytest.raises(NotesiftError, match=message):
        outcomes(change(patients), **SURVIVAL | options)


def test_text_target_with_wide_format_codes():
    generator = np.random.default_rng(0)
    has_heart_failure = generator.random(300) < 0.4
    stays = pd.DataFrame({"encounter_id": range(300), "patient_nbr": generator.integers(150, size=300)})
    stays["readmitted"] = np.where(
        generator.random(300) < 0.1 + 0.6 * has_heart_failure, "<30", generator.choice(["NO", ">30"], 300)
    )
    stays["insulin"] = generator.choice(["No", "no", "None", "Up", "?"], 300)
    stays["ward_id"] = generator.integers(1, 3, 300)
    stays["DX1"], stays["DX2"] = np.where(has_heart_failure, "428.0", "486"), ["I50.9"] + [""] * 299
    study = outcomes(stays, target="readmitted", positive="<30", predictors="insulin,ward*,dx_428", code_columns="DX*")
    assert study.predictors.to_numpy().tolist() == [
        ["insulin", "4 categories", (stays["insulin"] == "?").sum()],
        ["ward_id", "2 categories", 0],
        ["dx_428", "number", 0],  # I50.9 is translated
    ]
    assert study.odds_ratios["low"].iloc[-1] > 3 and study.counts["patients"] == stays["patient_nbr"].nunique()


def test_labels_are_predictors_and_a_patient_without_notes_is_missing(patients):
    limited = patients["died"].astype(bool) ^ (patients.index % 5 == 0)
    notes = pd.DataFrame({"patient_id": patients["patient_id"], "text": np.where(limited, "DNR/DNI.", "Not DNR.")})
    labels = notesift.label(notes[:590], "goc", keep="patient_id")
    study = outcomes(patients, target="died", predictors="age,goc_LIM", codes=labels)
    assert study.predictors[["predictor", "missing"]].to_numpy().tolist() == [["age", 0], ["goc_LIM", 10]]
    assert study.odds_ratios["low"][1] > 8


def test_order_of_rows_changes_no_split(patients, study):
    shuffled = outcomes(patients.sample(frac=1, random_state=0), **SURVIVAL)
    pd.testing.assert_frame_equal(shuffled.models, study.models)
    assert shuffled.predictions["row"].is_monotonic_increasing


def test_row_numbers_and_unusable_predictors_are_excluded_and_named(patients):
    table = patients.sort_values("died")[["died", "age"]].assign(blank=None, seen=pd.date_range("2020", periods=600))
    table = table.assign(X=range(0, 1200, 2), line=range(600))
    study = outcomes(table, target="died", predictors="*")
    assert study.predictors["used_as"].tolist() == ["number", "left out", "left out"]
    assert study.models["auc"].max() < 0.8
    remarks = " ".join(study.remarks)
    assert "X contains row numbers" in remarks and "line contains row numbers" in remarks and "blank, seen." in remarks


def test_later_admission_codes_do_not_leak_into_earlier_rows():
    stays = pd.DataFrame({"patient_id": np.repeat(range(100), 2), "DX1": ["486", "428.0"] * 100})
    stays["died"] = ((stays.index % 2 == 1) ^ (stays.index % 5 == 0)).astype(int)
    options = {"target": "died", "repeated_rows": True}
    study = outcomes(stays, code_columns="DX*", predictors="dx_428", **options)
    assert study.odds_ratios["odds_ratio"].item() == pytest.approx((80 / 20) / (20 / 80))
    with pytest.raises(NotesiftError, match="several rows for one patient_id, and each would get"):
        outcomes(stays, codes=stays, **options)
