"""An LLM in evaluate, sweep, compare and review; sampling; and training on a label run."""

from pathlib import Path

import pandas as pd
import pytest
from mock_llm import answer_by_keyword, build_completion, get_note_text

import notesift
from notesift import AnnotationOptions, LLMOptions, NotesiftError
from notesift.annotations.reader import read_annotations
from notesift.annotations.runs import override_labels
from notesift.api.service import ReviewOptions, open_review

MODEL = "llm:falls.toml"


@pytest.fixture(autouse=True)
def notes(working_directory):
    """Of 200 notes, 20 have a fall that the rule finds, and 20 have one that only the LLM finds."""
    events = {0: "She fell in the hall.", 5: "She slipped in the hall."}
    table = pd.DataFrame(
        {
            "note_id": [f"n{number}" for number in range(200)],
            "patient_id": [number // 2 for number in range(200)],
            "text": [f"Day {number}. {events.get(number % 10, 'She walked in the hall.')}" for number in range(200)],
            "FALL": [int(number % 10 in events) for number in range(200)],
        }
    )
    table.drop(columns="FALL").to_csv("notes.csv", index=False)
    table.head(40).to_csv("gold.csv", index=False)
    return table


def answer_with_faults(request):
    """The positive n0 has an invalid reply, and the positive n5 an invented quote."""
    day = get_note_text(request).split(".")[0]
    faults = {"Day 0": build_completion("?"), "Day 5": build_completion({"FALL": (True, "He fell.")})}
    return faults.get(day) or answer_by_keyword(request)


def test_evaluate_and_compare_exclude_a_failed_note(server):
    server.respond = answer_with_faults
    result = notesift.evaluate("gold.csv", MODEL)
    assert (result.count, *result.metrics.loc[0, ["tp", "fn", "fp"]]) == (39, 6, 1, 0)
    assert "falls_llm failed on 1 of 40 notes" in " ".join(result.remarks)
    assert "unverified positives 1" in " ".join(result.remarks)
    comparison = notesift.compare("gold.csv", ["falls.toml", MODEL])
    assert (comparison.count, list(comparison.summary.model)) == (39, ["falls_llm", "falls"])
    assert all(text.startswith("Day") for text in server.list_note_texts())


def test_evaluate_raises_if_every_note_fails(server):
    server.respond = lambda _: build_completion("?")
    with pytest.raises(NotesiftError, match="No note is left"):
        notesift.evaluate("gold.csv", MODEL, llm=LLMOptions(retries=0))


def test_tuned_llm_keeps_its_prompt_and_threshold_but_no_url(server):
    def respond(request):
        if "walked" in get_note_text(request):
            return build_completion({"FALL": (True, "She walked")}, 0.6)
        return answer_with_faults(request) if "Day 0." in get_note_text(request) else answer_by_keyword(request)

    server.respond = respond
    result = notesift.sweep("gold.csv", MODEL, "tuned")
    assert 0.6 < result.policy.thresholds["FALL"] <= 0.9
    Path("falls.toml").unlink()
    rows = notesift.label(["She walked.", "She fell."], "tuned")
    assert [row["labels"] for row in rows] == [{"tuned": []}, {"tuned": ["FALL"]}]
    assert server.requests[-1]["messages"][0] == server.requests[0]["messages"][0]
    assert not any(server.url.encode() in path.read_bytes() for path in Path("tuned").iterdir())
    with pytest.raises(NotesiftError, match="tuned for the LLM mock"):
        notesift.label("She fell.", "tuned", llm=LLMOptions(model="other"))


def test_sample_is_enriched_weighted_and_reviewable(server):
    run = notesift.label_file("notes.csv", "sample.csv", MODEL, sample=40)
    sample = pd.read_csv("sample.csv")
    assert len(sample) == len(server.requests) == run.counts["selected"] == 40
    assert (sample.stratum == "FALL given").sum() >= 10  # 4 in a simple random sample
    assert (1 / sample.draw_probability).groupby(sample.stratum).sum().round().tolist() == [20, 180]
    assert sum(open_review(ReviewOptions("sample.csv", "notes.csv")).store.metadata.strata.values()) == 40
    with pytest.raises(NotesiftError, match="--sample"):
        notesift.rollup("sample.csv", by="patient", notes="notes.csv")


def test_sample_depends_on_the_seed_and_is_capped_by_the_input():
    def draw_ids(size, seed):
        notesift.label_file("notes.csv", "sample.csv", "falls.toml", sample=size, seed=seed, overwrite=True)
        return list(pd.read_csv("sample.csv").note_id)

    assert draw_ids(20, 0) == draw_ids(20, 0) != draw_ids(20, 1)
    assert len(draw_ids(500, 0)) == 200
    with pytest.raises(NotesiftError, match="number of strata"):
        draw_ids(1, 0)


@pytest.mark.parametrize("path", ["run.jsonl", "run.csv", "run.parquet"])
def test_run_is_read_with_its_evidence_as_quotes(server, path):
    server.respond = answer_with_faults
    notesift.label_file("notes.csv", path, ["falls.toml", MODEL], where=[f"patient_id={index}" for index in range(6)])
    run = read_annotations(path, allow_run=True)
    assert (run.labelled_by, run.labels) == ("falls_llm", ("FALL",))
    assert [note.note_id for note in run.notes] == [f"n{number}" for number in range(12) if number not in (0, 5)]
    [positive] = [note for note in run.notes if note.labels]
    assert (positive.quotes, positive.patient) == ({"FALL": ("She fell in the hall.",)}, "5")


def test_trained_model_needs_no_llm_and_reports_agreement(server):
    notesift.label_file("notes.csv", "run.jsonl", MODEL, sample=100)
    result = notesift.train("falls.toml", "run.jsonl", "linear")
    assert "agreement with the labels of falls_llm" in result.measured_on
    assert "accuracy" not in result.metrics
    rows = notesift.label(["She slipped in the hall.", "She walked in the hall."], "linear")
    assert ([row["labels"]["linear"] for row in rows], len(server.requests)) == ([["FALL"], []], 100)


def test_run_is_never_reported_as_ground_truth():
    notesift.label_file("notes.csv", "run.jsonl", "falls.toml")
    result = notesift.evaluate("run.jsonl", "falls.toml", "report")
    comparison = notesift.compare("run.jsonl", "falls.toml", predictions={"same": "run.jsonl"})
    for table in (result.metrics, comparison.metrics, comparison.summary):
        assert "agreement" in table
        assert "accuracy" not in table
    assert "Agreement of falls with falls" in Path("report/report.html").read_text()
    assert comparison.verdict.startswith("By agreement with falls")
    with pytest.raises(NotesiftError, match="requires human annotations"):
        notesift.sweep("run.jsonl", "falls.toml")


def test_run_requires_its_own_notes(notes):
    notesift.label_file("notes.csv", "run.jsonl", "falls.toml")
    notes.assign(text=notes.text.str.upper()).to_csv("other.csv", index=False)
    Path("notes.csv").rename("moved.csv")
    assert len(read_annotations("run.jsonl", AnnotationOptions(notes=Path("moved.csv")), allow_run=True)) == 200
    for notes_path, message in ((None, "--notes"), (Path("other.csv"), "does not hold the notes")):
        with pytest.raises(NotesiftError, match=message):
            notesift.train("falls.toml", "run.jsonl", reading=AnnotationOptions(notes=notes_path))


def test_answers_override_a_run(notes):
    notesift.label_file("notes.csv", "run.jsonl", "falls.toml")
    answers = pd.DataFrame({"text": [notes.text[0], notes.text[5], "A new fall."], "FALL": [0, 1, 1]})
    merged, summary = override_labels(read_annotations("run.jsonl", allow_run=True), read_annotations(answers))
    assert [bool(merged.notes[index].labels) for index in (0, 5, 10, 15, 200)] == [False, True, True, False, True]
    assert (merged.notes[0].passages, merged.notes[200].training_only) == ({}, True)
    assert "on 2 notes, where 2 labels differ, and adds 1 notes" in summary


def test_validation_answers_are_held_out_with_their_patients(notes):
    notesift.label_file("notes.csv", "run.jsonl", "falls.toml")
    answers = notes.assign(cohort=["validation"] * 40 + ["train"] * 160).drop(index=range(1, 40, 2))
    result = notesift.train("falls.toml", "run.jsonl", answers=answers)
    assert (result.notes, result.measured_on) == (160, "the 20 notes of the validation cohort")
    assert notesift.label("She slipped in the hall.", result)["labels"][result.name] == ["FALL"]
