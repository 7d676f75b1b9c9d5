import json
import random
import re

import pandas as pd
import pytest
from typer.testing import CliRunner

from notesift.api.comparison import compare
from notesift.api.evaluation import evaluate, sweep
from notesift.api.labelling import label, label_file
from notesift.api.training import train
from notesift.cli import app
from notesift.errors import NotesiftError

RULES = """
[[rules]]
id = "sure"
label = "falls"
phrases = ["fell"]
score = 0.9

[[rules]]
id = "weak"
label = "falls"
phrases = ["slipped"]
score = 0.3
"""
PASSAGES = ["She fell at home", "He slipped on the ice", "", ""]
FILLERS = ["Lungs are clear", "Eating well", "Wound is dry", "Sleeping soundly", "Walks with a cane"]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.toml").write_text(RULES)
    pick = random.Random(0)
    quotes = PASSAGES * 25
    table = pd.DataFrame(
        {
            "ROW_ID": range(100),
            "SUBJECT_ID": [row // 2 for row in range(100)],
            "TEXT": [f"Day {row}. {pick.choice(FILLERS)}. {quote or 'No events'}." for row, quote in enumerate(quotes)],
            "COHORT": ["train"] * 60 + ["validation"] * 40,
            "falls": [int(bool(quote)) for quote in quotes],
            "falls Text": quotes,
        }
    )
    table.to_csv("annotations.csv", index=False)
    return table


def test_evaluate_writes_its_tables_and_quotes_only_per_note(notes, tmp_path):
    out = run("evaluate", "annotations.csv", "-m", "rules.toml", "--by", "cohort", "--per-note", "-o", "out")
    assert "66.7" in out
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert [results["metrics"][0][name] for name in ("tp", "tn", "fp", "fn")] == [25, 50, 0, 25]
    assert pd.read_csv("out/groups.csv").query("label == 'falls'").tp.tolist() == [15, 10]
    second = pd.read_csv("out/per_note.csv").iloc[1]
    assert (second.gold, second.score, second.predicted) == (1, 0.3, 0)
    assert [file.name for file in (tmp_path / "out").iterdir() if "slipped" in file.read_text()] == ["per_note.csv"]
    with pytest.raises(NotesiftError, match="already exists"):
        evaluate("annotations.csv", "rules.toml", "out")
    (tmp_path / "out/mine.csv").touch()
    evaluate("annotations.csv", "rules.toml", "out", overwrite=True)
    assert sorted(file.name for file in (tmp_path / "out").glob("*.csv")) == ["metrics.csv", "mine.csv"]


def test_a_sweep_saves_a_model_that_label_uses_and_that_knows_its_notes(notes, tmp_path):
    run("sweep", "annotations.csv", "-m", "rules.toml", "-o", "tuned")
    assert label("He slipped.", "tuned")["labels"] == {"tuned": ["falls"]}
    assert (tmp_path / "tuned/report.html").read_text().count("<img") == 6
    chosen = pd.read_csv("tuned/sweep.csv").query("chosen")
    assert chosen[["cohort", "tp", "tn", "f1"]].values.tolist() == [["train", 30, 30, 1], ["validation", 20, 20, 1]]
    result = evaluate("annotations.csv", "tuned")
    assert (result.count, result.metrics.f1[0]) == (40, 1)
    assert any(remark.startswith("60 notes are left out") for remark in result.remarks)
    with pytest.raises(NotesiftError, match="every note"):
        evaluate(notes[:60], "tuned")


def test_a_trained_model_is_swept_on_its_out_of_fold_scores(notes):
    train("custom", "annotations.csv", "learned")
    result = sweep("annotations.csv", "learned", "retuned")
    assert any("60 of the notes, so their scores are out of fold" in remark for remark in result.remarks)
    assert result.counts == {"train": 60, "validation": 40}
    assert sweep("annotations.csv", "retuned").sweep.threshold.equals(result.sweep.threshold)


def test_compare_models_methods_and_predictions(notes, tmp_path):
    notes[60:].assign(falls=notes.falls * 0.8)[["ROW_ID", "falls"]].to_csv("neural.csv", index=False)
    out = run("compare", "annotations.csv", "-m", "rules.toml", "--predictions", "neural=neural.csv", "-o", "out")
    assert "neural has the highest micro F1, 100.0, and is better than rules" in out
    assert len(pd.read_csv("out/disagreements.csv")) == 10
    result = compare("annotations.csv", "rules.toml", methods="linear", folds=3)
    assert (result.count, result.summary.model[0]) == (100, "linear")
    assert (result.summary.notes_per_second > 0).all()


def test_compare_fits_methods_with_the_rules_of_a_task_file(notes, tmp_path):
    # Only the rule relates the validation cohort's word to the training cohort's.
    (tmp_path / "task.toml").write_text(RULES.replace('["fell"]', '["fell", "collapsed"]'))
    verbs = [("fell" if row < 60 else "collapsed") if row % 4 == 0 else "rested" for row in range(100)]
    table = notes[["ROW_ID", "COHORT"]].assign(
        TEXT=[f"Day {row}. She {verb}." if row < 60 else f"Day {row}. {verb}." for row, verb in enumerate(verbs)],
        Falls=[int(verb != "rested") for verb in verbs],
    )
    table.to_csv("verbs.csv", index=False)
    run("compare", "verbs.csv", "--method", "linear", "--method", "bow", "--task", "task.toml", "-o", "out")
    with_task = pd.read_csv("out/summary.csv").set_index("model")
    without_task = compare("verbs.csv", methods=["linear", "bow"]).summary.set_index("model")
    assert with_task.f1["linear"] == 1 > without_task.f1["linear"]


@pytest.mark.parametrize(
    ("task", "methods", "message"),
    [("rules.toml", (), "requires --method"), ("gco", "linear", "got 'gco'"), ("x.toml", "linear", "no task file")],
)
def test_compare_rejects_an_invalid_task(notes, task, methods, message):
    with pytest.raises(NotesiftError, match=message):
        compare("annotations.csv", "rules.toml", methods=methods, task=task)


@pytest.mark.parametrize("file", ["labels.csv", "labels.jsonl"])
def test_label_output_as_predictions_equals_its_model(notes, file):
    label_file("annotations.csv", file, ["rules.toml"], workers=1)
    result = compare("annotations.csv", ["rules.toml"], predictions={"saved": file})
    assert result.disagreements.empty
    assert result.summary.macro_auc.tolist() == [1, 1]


def test_predictions_with_a_gap_are_refused(notes):
    notes[notes.falls == 1][["ROW_ID", "falls"]].to_csv("positives.csv", index=False)
    with pytest.raises(NotesiftError, match="no row for 50 of the 100 notes"):
        compare("annotations.csv", ["rules.toml"], predictions={"other": "positives.csv"})


def test_cmc_gets_the_cost_score_and_its_coders(tmp_path):
    docs = "".join(
        f'<doc id="{number}"><code origin="CMC_MAJORITY">{code}</code><code origin="COMPANY1">786.2</code>'
        f'<text type="CLINICAL_HISTORY">{text}</text></doc>'
        for number, (code, text) in enumerate([("786.2", "Cough."), ("780.6", "Fever.")])
    )
    (tmp_path / "reports.xml").write_text(f"<docs>{docs}</docs>")
    coders = evaluate(tmp_path / "reports.xml", "icd9", tmp_path / "out").coders
    assert coders.model.tolist() == ["icd9", "COMPANY1 (human)"]
    assert coders.cost_score.tolist() == pytest.approx([1, (1 + (1 - 1.33 / 2)) / 2])


@pytest.mark.parametrize(
    "arguments",
    [
        ["evaluate", "annotations.csv", "-m", "titled.toml"],
        ["sweep", "annotations.csv", "-m", "titled.toml"],
        ["compare", "annotations.csv", "-m", "titled.toml", "-m", "rules.toml"],
        ["train", "titled.toml", "annotations.csv"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_every_command_shows_five_metrics_titles_and_filters(notes, tmp_path, arguments):
    (tmp_path / "titled.toml").write_text(f'[labels.falls]\ntitle = "Had a fall"\n{RULES}')
    out = run(*arguments, "--where", "ROW_ID!=3", "-o", "out")
    assert re.search(r"acc +prec +recall +spec .* F1", out)
    for text in [out, *(path.read_text() for path in tmp_path.glob("out/report.html"))]:
        assert "falls: Had a fall" in text
        assert "Only rows where ROW_ID is not 3 were used." in text


def test_icd10_annotations_by_code_and_by_category(tmp_path):
    texts = [f"Report {row}.\n\nIMPRESSION: {'Pneumonia' if row % 2 else 'Cardiomegaly'}." for row in range(30)]
    notes = pd.DataFrame({"note_id": range(30), "text": texts, "codes": ["I51.7", "J18.1"] * 15})
    assert evaluate(notes, "icd10").metrics.set_index("label").recall[["I51.7", "J18.1"]].tolist() == [1, 0]
    result = evaluate(notes, "icd10", code_level="category")
    assert result.metrics.set_index("label").recall[["I51", "J18"]].tolist() == [1, 1]
    assert result.titles["J18"] == "Pneumonia, unspecified organism"
    assert sweep(notes, "icd10").thresholds.set_index("label").f1["I51.7"] == 1
    notes.assign(codes="J18.0 I51.7")[["note_id", "codes"]].to_csv(tmp_path / "other.csv", index=False)
    comparison = compare(notes, "icd10", predictions={"other": tmp_path / "other.csv"}, code_level="category")
    assert comparison.summary[["precision", "recall"]].values.tolist() == [[1, 1], [0.5, 1]]
    with pytest.raises(NotesiftError, match=r"icd9 gives ICD-9-CM codes, but .* has ICD-10-CM"):
        evaluate(notes, "icd9")


def test_category_level_requires_codes(notes):
    with pytest.raises(NotesiftError, match="requires lists of codes"):
        evaluate(notes, "rules.toml", code_level="category")


def test_a_model_given_as_rules_names_the_model_option(notes):
    with pytest.raises(NotesiftError, match=r"use --model rules\.toml"):
        run("evaluate", "annotations.csv", "-m", "goc", "--rules", "rules.toml")


def test_predictions_that_hold_the_truth_are_pointed_out(notes):
    out = run("compare", "annotations.csv", "-m", "rules.toml", "--predictions", "annotations.csv", "--metric", "F1")
    assert "annotations agrees with the annotations on every note" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-m", "goc"], "use notesift compare"), (["-o", "metrics.csv"], "for example, -o metrics")],
)
def test_slips_that_would_pass_unnoticed_are_refused(notes, arguments, message):
    with pytest.raises(NotesiftError, match=message):
        run("evaluate", "annotations.csv", "-m", "rules.toml", *arguments)
