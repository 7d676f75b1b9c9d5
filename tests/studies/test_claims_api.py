import json
import subprocess
import sys

import pandas as pd
import pytest

from notesift.corpora.demo.claims import generate_claim_tables
from notesift.corpora.tables import write_table
from notesift.errors import NotesiftError
from notesift.studies.comorbidity.api import comorbidity
from notesift.studies.readmission.api import readmission

MODEL = {"clusters": 4, "outcome": "function_out", "covariates": ["function_in", "sex"]}


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("claims")
    for name, table in generate_claim_tables().items():
        write_table(table, directory / name)
    return directory


def run_command(directory, line):
    process = subprocess.run(
        [sys.executable, "-m", "notesift", *line.split()], cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "association, not cause" in process.stdout
    return process.stdout


def write_labels(path, ids, labels):
    rows = [
        {"note_id": str(n), **key, "labels": note_labels}
        for n, (key, note_labels) in enumerate(zip(ids, labels, strict=True))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_comorbidity_from_clusters_to_ranks_and_trend(demo_directory, tmp_path):
    run_command(
        demo_directory, "cohort comorbidity claims.csv -o first --id-column visit_id --code-columns DX* --clusters 4"
    )
    clusters = pd.read_csv(demo_directory / "first/clusters.csv")
    severity = {"428": 1, "412": 1, "585": 2, "305": 3, "530": 4}
    clusters["rank"] = [next(severity[c] for c in codes.split("; ") if c in severity) for codes in clusters["codes"]]
    clusters.to_csv(tmp_path / "ranks.csv", index=False)
    change = {"before": ["function_in"], "after": ["function_out"], "ranks": tmp_path / "ranks.csv"}
    result = comorbidity(
        demo_directory / "claims.csv", tmp_path / "out", clustering=demo_directory / "first", **MODEL, **change
    )
    assert result.changes["mean_change"].tolist() == pytest.approx([2, 6, 10, 14], abs=1.5)
    assert result.trend_tests["z"].item() > 5
    assert result.sensitivity["clusters"].tolist() == ["4", "6", "7", "8", "10", "none"]
    assert result.sensitivity["r_squared"].idxmin() == 5
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == 600
    assert (tmp_path / "out/report.html").read_text().count("<img") == 3

    with pytest.raises(NotesiftError, match="belong to a different clustering"):
        comorbidity(generate_claim_tables()["claims.csv"][:200], clusters=4, ranks=tmp_path / "ranks.csv")
    with pytest.raises(NotesiftError, match="method='hierarchical' conflicts"):
        comorbidity(demo_directory / "claims.csv", clustering=demo_directory / "first", method="hierarchical")


def test_output_is_deterministic(demo_directory, tmp_path):
    for name in "ab":
        comorbidity(demo_directory / "mimic/DIAGNOSES_ICD.csv", tmp_path / name)
    assert all(file.read_bytes() == (tmp_path / "b" / file.name).read_bytes() for file in (tmp_path / "a").iterdir())


def test_binary_outcome_without_covariates(tmp_path):
    claims = generate_claim_tables()["claims.csv"]
    claims["gained"] = (claims["function_out"] > claims["function_in"]).map({True: "yes", False: "no"})
    result = comorbidity(claims, tmp_path / "out", clusters=2, outcome="gained", ranks={1: 1, 2: 2}, sensitivity=[])
    shares = (claims["gained"] == "yes").groupby(result.assignments["cluster"]).mean()
    assert result.model.cluster_means["adjusted_mean"].tolist() == pytest.approx(shares.tolist())
    assert result.trend_tests["event"].tolist() == ["gained"]


def test_labels_as_a_covariate(tmp_path):
    claims = generate_claim_tables()["claims.csv"]
    flagged = claims["visit_id"] % 2 == 0
    ids = [{"visit_id": str(visit)} for visit in claims["visit_id"]] * 2
    note_labels = [{"goc": ["LIM"] * flag} for flag in flagged] + [{"goc": []}] * len(claims)
    labels = write_labels(tmp_path / "labels.jsonl", ids, note_labels)
    claims["function_out"] += 50 * flagged
    options = MODEL | {"covariates": ["function_in", "goc_LIM"], "sensitivity": []}
    coefficients = comorbidity(claims, data=labels, **options).model.coefficients.set_index("coefficient")
    assert coefficients["estimate"]["goc_LIM"] == pytest.approx(50, abs=1.5)


def test_id_with_two_outcomes_is_rejected_unless_one_is_a_later_segment():
    claims = generate_claim_tables()["claims.csv"].assign(SEGMENT=1)
    duplicate_row = claims[:1].assign(function_out=0)
    with pytest.raises(NotesiftError, match="more than one value for 1 of the ids"):
        comorbidity(pd.concat([duplicate_row, claims]), **MODEL)
    assert comorbidity(pd.concat([duplicate_row.assign(SEGMENT=2), claims]), **MODEL, sensitivity=[]).model.rows == 600


def test_readmission_finds_the_simulated_diagnosis(demo_directory):
    assert "Confirmed actions" in run_command(
        demo_directory, "cohort readmission mimic -o out --ccs ccs --treatable 1,2"
    )
    assert set(pd.read_csv(demo_directory / "out/actions.csv", dtype={"treat": str}).query("confirmed")["treat"]) == {
        "1"
    }
    assert "1 Anaemia" in (demo_directory / "out/report.html").read_text()
    with pytest.raises(NotesiftError, match="no category 999"):
        readmission(demo_directory / "mimic", ccs=demo_directory / "ccs", treatable=[999])


def test_claims_and_mimic_tables_give_the_same_study(demo_directory):
    tables = {name[6:-4]: table for name, table in generate_claim_tables().items() if name.startswith("mimic")}
    claims = tables["ADMISSIONS"].merge(tables["PATIENTS"])
    for name, prefix in (("DIAGNOSES_ICD", "DX"), ("PROCEDURES_ICD", "PR")):
        wide_codes = tables[name].pivot(index="HADM_ID", columns="SEQ_NUM", values="ICD9_CODE").add_prefix(prefix)
        claims = claims.join(wide_codes, on="HADM_ID")
    wide, long = (
        readmission(source, ccs=demo_directory / "ccs", depth=2) for source in (claims, demo_directory / "mimic")
    )
    for table in ("episodes", "graph", "stable_clusters", "rough_clusters"):
        pd.testing.assert_frame_equal(getattr(wide, table), getattr(long, table))


def test_labels_as_diagnoses(demo_directory, tmp_path):
    stays = generate_claim_tables()["mimic/ADMISSIONS.csv"]["HADM_ID"]
    note_labels = [{"icd9": ["285.9"] if stay % 2 else ["486"], "goc": ["LIM"] * (stay % 3 == 0)} for stay in stays]
    labels = write_labels(tmp_path / "labels.jsonl", [{"HADM_ID": str(stay)} for stay in stays], note_labels)
    result = readmission(demo_directory / "mimic", ccs=demo_directory / "ccs", diagnoses=labels, depth=1)
    assert set(result.rough_clusters["included"]) == {"", "1", "8", "goc_LIM"}


def test_minimal_admission_table_produces_a_report(demo_directory, tmp_path):
    stays = pd.DataFrame({"mrn": [1, 2], "admitted": ["2020-01-01", "2020-06-01"]})
    stays["discharged"] = stays["admitted"]
    result = readmission(stays, tmp_path / "out", ccs=demo_directory / "ccs", treatable=[1])
    assert result.episodes["status"].tolist() == ["at risk", "not followed"]
    assert "0 confirmed" in (tmp_path / "out/report.html").read_text()


def test_order_of_rows_changes_no_cluster():
    claims = generate_claim_tables()["claims.csv"]
    shuffled = claims.sample(frac=1, random_state=0)
    first, second = (comorbidity(table, clusters=10).assignments.set_index("visit_id") for table in (claims, shuffled))
    assert second.index.tolist() == shuffled["visit_id"].astype(str).tolist()
    pd.testing.assert_frame_equal(first.sort_index(), second.sort_index())


def test_comorbidity_accepts_a_directory_and_comma_separated_names(demo_directory):
    assert comorbidity(demo_directory / "mimic").clusters.equals(
        comorbidity(demo_directory / "mimic/DIAGNOSES_ICD.csv").clusters
    )
    claims = generate_claim_tables()["claims.csv"].assign(ward=lambda table: table["visit_id"] % 3, blank=None)
    options = MODEL | {"covariates": "age,ward", "categorical": "WARD", "sensitivity": []}
    assert comorbidity(claims, **options).model.tests["df"].tolist()[:2] == [1, 2]
    with pytest.raises(NotesiftError, match="blank is empty in every row"):
        comorbidity(claims, outcome="blank")


def test_data_end_is_inferred_for_unshifted_mimic_dates(demo_directory, tmp_path):
    stays = pd.DataFrame({"subject_id": [1, 2], "hadm_id": [1, 2], "admittime": ["2020-01-01", "2020-06-01"]})
    write_table(stays.assign(dischtime=stays["admittime"]), tmp_path / "admissions.csv")
    write_table(stays.assign(icd9_code="486"), tmp_path / "diagnoses_icd.csv")
    result = readmission(tmp_path, ccs=demo_directory / "ccs", treatable="1,2", draw="none")
    assert result.episodes["status"].tolist() == ["at risk", "not followed"]
    assert result.settings.treatable == ("1", "2")
    assert any("No column records deaths" in remark for remark in result.remarks)


def test_outcome_label_is_excluded_from_clustering(tmp_path):
    note_labels = [{"icd9": ["486" if n % 2 else "428.0"], "goc": ["LIM"] * (n % 4 < 2)} for n in range(40)]
    labels = write_labels(tmp_path / "labels.jsonl", [{"HADM_ID": str(n)} for n in range(40)], note_labels)
    result = comorbidity(labels, clusters=4, outcome="goc_LIM", sensitivity=[])
    assert sorted(result.clusters["codes"]) == ["428", "486"]
    assert result.model.r_squared == 0
    assert result.sensitivity["clusters"].tolist() == ["2", "none"]
