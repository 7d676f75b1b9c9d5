import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift.annotations.reader import read_annotations
from notesift.api.service import ReviewOptions, export_review, open_review
from notesift.cli import app
from notesift.corpora.tables import read_table
from notesift.errors import NotesiftError
from notesift.serving.review.judgements import Answer

LABELS = ["CAR", "FAM", "COD", "LIM", "PAL", "HOS"]
STORE = "labels.jsonl.goc.review.sqlite"
TEXTS = ["=1 😀\r\nShe is\r\nDNR/DNI."] * 4 + ["Full code."] * 6 + [f"Stable on day {day}." for day in range(30)]


@pytest.fixture(autouse=True)
def label_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_notes(TEXTS)
    notesift.label_file("notes.csv", "labels.jsonl", "goc")


def write_notes(texts, ids=None):
    ids = ids or [f"{number:03}" for number in range(len(texts))]
    pd.DataFrame({"ROW_ID": ids, "SUBJECT_ID": [n // 2 for n in range(len(texts))], "TEXT": texts}).to_csv(
        "notes.csv", index=False
    )


def open_queues(labels="labels.jsonl", **options):
    return open_review(ReviewOptions(labels, "notes.csv", **options))


def finish_note(queues, note, reviewer="a", present=(), sampled=True):
    answers = {label: Answer(label in present) for label in queues.store.metadata.labels}
    queues.store.save_answers(note, reviewer, answers, finish=True, sampled=sampled)


def get_next_note(queues, reviewer="a", **options):
    queue = queues.get_sample_queue(reviewer, **options)
    return queue.notes[queue.start]["note"]


def review_notes(queues, note_count):
    done = []
    for _ in range(note_count):
        done.append(get_next_note(queues))
        finish_note(queues, done[-1])
    return done


def export_annotations(store=STORE):
    export_review(store, "out.csv", overwrite=True)
    return read_annotations("out.csv")


def get_sample_weights():
    return {int(note.note_id) + 1: note.weight for note in export_annotations().notes if not note.training_only}


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet", "bare.jsonl"])
def test_every_format_of_labels_gives_the_same_review(name):
    notesift.label_file("notes.csv", name, "goc", no_text="bare" in name)
    store = open_queues(name).store
    assert (store.metadata.labels, store.metadata.strata) == (
        LABELS,
        {"LIM given": 4, "COD given": 6, "no evidence": 30},
    )
    note = store.get_note(1, "a")
    [passage] = note["predictions"]["LIM"]["evidence"]
    assert (note["note_id"], note["patient"], note["text"]) == ("000", "0", TEXTS[0])
    assert TEXTS[0][passage["start"] : passage["end"]].endswith("DNR/DNI.")
    assert store.path.stat().st_mode & 0o077 == 0


def test_a_run_without_its_record_can_be_reviewed():
    Path("labels.jsonl.run.json").unlink()
    assert open_queues().store.metadata.labels == ["COD", "LIM"]


def test_the_runs_own_columns_and_selection_are_used():
    table = pd.DataFrame({"key": ["a", "b", "c", "d"], "ward": list("1121"), "body": ["DNR é", " ", "x", "Stable"]})
    table.to_csv("notes.csv", index=False, encoding="cp1252")
    notesift.label_file(
        "notes.csv", "l.csv", "goc", id_column="key", text_column="body", encoding="cp1252", where="ward=1"
    )
    queues = open_queues("l.csv")
    assert [entry["note_id"] for entry in queues.get_selected_queue("a", order="file").notes] == ["a", "d"]
    assert (queues.store.metadata.left_out, queues.store.metadata.has_patients) == (1, False)


@pytest.mark.parametrize(
    ("texts", "ids", "message"),
    [
        (TEXTS[:-2], None, "2 notes of labels.jsonl are not in notes.csv"),
        (TEXTS[::-1], None, "not the text that labels.jsonl has"),
        ([*TEXTS, "Other."], [f"{number % 40:03}" for number in range(41)], "same id"),
    ],
)
def test_other_notes_than_were_labelled_are_refused(texts, ids, message):
    write_notes(texts, ids)
    before = set(Path().iterdir())
    with pytest.raises(NotesiftError, match=message):
        open_queues()
    assert set(Path().iterdir()) == before


def test_a_run_with_a_repeated_id_is_refused():
    write_notes(["One.", "Two."], ["7", "7"])
    notesift.label_file("notes.csv", "labels.jsonl", "goc", overwrite=True)
    with pytest.raises(NotesiftError, match=r"Row 2 .* id of an earlier note"):
        open_queues()


def test_one_of_several_models_is_reviewed():
    notesift.label_file("notes.csv", "two.csv", ["goc", "followup"])
    with pytest.raises(NotesiftError, match=r"goc, followup\. Name one of them with --review-model"):
        open_queues("two.csv")
    assert open_queues("two.csv", review_model="followup").store.metadata.labels == ["instructed", "complete"]


def test_a_review_resumes_and_is_never_replaced():
    first = review_notes(open_queues(), 3)
    assert [entry["note"] for entry in open_review(ReviewOptions(STORE)).get_sample_queue("a").notes[:3]] == first
    with pytest.raises(NotesiftError, match="sample was drawn for those"):
        open_review(ReviewOptions(STORE, labels=["LIM"]))
    with pytest.raises(NotesiftError, match="not a review file"):
        open_queues(store="notes.csv")
    write_notes(TEXTS[1:])
    notesift.label_file("notes.csv", "labels.jsonl", "goc", overwrite=True)
    with pytest.raises(NotesiftError, match="review of other labels"):
        open_queues()
    assert len(export_annotations()) == 3


def test_a_newer_or_corrupt_file_is_an_error():
    open_queues()
    Path("cut.sqlite").write_bytes(Path(STORE).read_bytes()[:5000])
    with pytest.raises(NotesiftError, match="cannot be read"):
        export_annotations("cut.sqlite")
    with closing(sqlite3.connect(STORE)) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(NotesiftError, match="newer notesift"):
        open_queues()


def test_a_format_1_file_opens_whole():
    """The release that introduced format 1 wrote both files, from the demo's notes. Never regenerate them."""
    fixtures = Path(__file__).with_name("format_1")
    queues = open_review(ReviewOptions(shutil.copy(fixtures / "demo.review.sqlite", STORE)))
    export_review(STORE, "out.csv")
    expected = read_table(fixtures / "export.csv")
    # That release counted this picked answer in the sample, because a colleague had sampled its note.
    expected.loc[expected["reviewer"] == "second", ["draw_probability", "training_only"]] = ["", "1"]
    pd.testing.assert_frame_equal(read_table("out.csv"), expected)
    assert Path(STORE).read_bytes() == (fixtures / "demo.review.sqlite").read_bytes()
    progress = queues.store.get_progress()
    assert (progress.notes, progress.sampled, progress.reviewers) == (8, 6, {"first": 6, "second": 1})
    notes = [queues.store.get_note(note, "first") for note in range(1, 9)]
    passages = [
        (note["text"], passage)
        for note in notes
        for label in note["predictions"].values()
        for passage in label["evidence"]
    ]
    assert passages and all(text[passage["start"] : passage["end"]] == passage["text"] for text, passage in passages)
    finish_note(queues, get_next_note(queues, "first"), "first")
    assert queues.store.get_progress().sampled == 7
    with closing(sqlite3.connect(STORE)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
        assert connection.execute("SELECT count(*) FROM decisions").fetchone() == (39 + 6,)
    assert [open_review(ReviewOptions(STORE)).store.get_note(note, "second") for note in (1, 2)] == [
        queues.store.get_note(note, "second") for note in (1, 2)
    ]


def test_only_the_chosen_labels_are_sampled_for_and_exported():
    queues = open_review(ReviewOptions("labels.jsonl", "notes.csv", labels=["lim"]))
    assert queues.store.metadata.strata == {"LIM given": 4, "no evidence": 36}
    review_notes(queues, 2)
    assert export_annotations().labels == ("LIM",)
    with pytest.raises(NotesiftError, match="scores no label CIM"):
        open_review(ReviewOptions("labels.jsonl", "notes.csv", store="other.sqlite", labels=["CIM"]))


def test_nothing_is_measured_until_every_stratum_is_reached():
    queues = open_queues()
    review_notes(queues, 2)
    assert get_sample_weights() == {}
    review_notes(queues, 1)
    assert sorted(get_sample_weights().values()) == pytest.approx([4, 6, 30])
    review_notes(queues, 37)
    assert set(get_sample_weights().values()) == {1}
    assert queues.get_sample_queue("a").start is None


def test_picked_notes_never_enter_the_sample_until_it_comes_to_them():
    queues = open_queues()
    for note in range(1, 41):
        finish_note(queues, note, sampled=False)
    assert get_sample_weights() == {}
    drawn = review_notes(queues, 7)
    assert set(get_sample_weights()) == set(drawn)
    assert sum(get_sample_weights().values()) == pytest.approx(40)


def test_an_unfinished_note_excludes_later_draws():
    queues = open_queues()
    drawn = review_notes(queues, 8)
    queues.store.save_answers(drawn[5], "a", {"LIM": Answer(None)})
    assert set(get_sample_weights()) == set(drawn[:5])
    assert "2 more will count once number 6" in CliRunner().invoke(app, ["review", "status", STORE]).output
    assert review_notes(queues, 1) == [drawn[5]]
    assert set(get_sample_weights()) == set(drawn)


def test_evaluate_weights_a_partial_review_back_to_the_run():
    """The model is right on its 4 LIM notes, and misses a LIM on each of its 6 COD notes."""
    queues = open_queues()
    for _ in range(11):
        finish_note(queues, note := get_next_note(queues), present=["LIM"] if note <= 10 else [])
    finish_note(
        queues, next(n for n in range(40, 10, -1) if not queues.store.get_note(n, "a")["answers"]), "a", ["LIM"], False
    )
    export_annotations()
    row = notesift.evaluate("out.csv", "goc").metrics.set_index("label").loc["LIM"]
    assert (row["precision"], row["recall"]) == pytest.approx((1, 0.4))


def test_cohorts_keep_patients_whole_and_stay_as_the_review_grows():
    write_notes([f"{text} Bed {bed}." for bed, text in enumerate(TEXTS)])
    notesift.label_file("notes.csv", "labels.jsonl", "goc", overwrite=True)
    queues = open_queues()
    review_notes(queues, 12)
    early = {note.note_id: note.cohort for note in export_annotations().notes}
    review_notes(queues, 12)
    for entry in queues.get_selected_queue("b").notes:
        finish_note(queues, entry["note"], "b", sampled=False)
    notes = export_annotations().notes
    assert early.items() <= {note.note_id: note.cohort for note in notes}.items()
    assert len({(note.patient, note.cohort) for note in notes}) == len({note.patient for note in notes})
    validation = [note.stratum for note in notes if note.cohort == "validation" and not note.training_only]
    assert set(validation) == set(queues.store.metadata.strata)
    assert 7 <= len(validation) <= 13


def test_reviewers_duplicate_or_split_the_sample():
    queues = open_queues()
    [first] = review_notes(queues, 1)
    assert get_next_note(queues, "b") == first
    assert queues.store.get_note(first, "b")["answers"] == {}
    finish_note(queues, first, "b", ["HOS"])
    assert export_annotations().ratings["HOS"].tolist() == [[0], [1]]
    assigned = [get_next_note(queues, name, share=True) for name in "abab"]
    assert assigned[:2] == assigned[2:] and len({first, *assigned}) == 3


def test_queue_orders():
    rows = [json.loads(line) for line in Path("labels.jsonl").read_text().splitlines()]
    for row, score in zip(rows, [0.6, 0.99, 0.52, 0.7, 0.45], strict=False):
        row["scores"]["goc"]["LIM"] = score
    Path("labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    queues = open_queues()
    queues.store.save_answers(4, "a", {"LIM": Answer(True)})

    def list_notes(**filters):
        return [entry["note"] for entry in queues.get_selected_queue("a", label="LIM", **filters).notes]

    assert list_notes(order="score") == [2, 4, 1, 3, 5]
    assert list_notes(order="threshold") == [3, 5, 1, 4, 2]
    assert list_notes(order="file", to_do=True) == [1, 2, 3, 5]
    assert list_notes(patient="1") == [4, 3]


@pytest.mark.parametrize(
    ("note", "answer", "finished", "message"),
    [
        (99, {}, False, "note:"),
        (1, {"CIM": Answer(True)}, False, "answers:"),
        (1, {"LIM": Answer(True, [(0, 999)])}, False, "answers.LIM.passages:"),
        (1, {"LIM": Answer(False, [(0, 2)])}, False, "answers.LIM.passages:"),
        (1, {}, True, "finish: COD has no answer"),
    ],
)
def test_a_bad_decision_saves_nothing(note, answer, finished, message):
    store = open_queues().store
    with pytest.raises(NotesiftError, match=message):
        store.save_answers(note, "a", {"CAR": Answer(True), **answer}, finish=finished)
    with pytest.raises(NotesiftError, match="no decisions"):
        export_annotations()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.parquet"])
def test_the_export_keeps_blanks_passages_and_text(name):
    store = open_queues().store
    for answers in [{"LIM": Answer(False), "COD": Answer(False)}] + [{"LIM": Answer(True, [(0, 4), (6, 22)])}] * 2:
        store.save_answers(1, "=a", answers)
    export_review(STORE, name)
    [note] = read_annotations(name).notes
    assert (note.note_id, note.text, note.labels, note.unjudged) == (
        "000",
        TEXTS[0],
        {"LIM"},
        {*LABELS} - {"LIM", "COD"},
    )
    assert note.passages == {"LIM": ((0, 4), (6, 22))}
    assert not name.endswith("sv") or not any(cell.startswith("=") for cell in read_table(name).iloc[0])
    with closing(sqlite3.connect(STORE)) as connection:
        assert connection.execute("SELECT present FROM decisions WHERE label = 'LIM'").fetchall() == [(0,), (1,)]
    with pytest.raises(NotesiftError, match="already exists"):
        export_review(STORE, name)


def test_a_code_that_a_blind_reviewer_did_not_give_is_a_false_positive():
    write_notes(["CLINICAL HISTORY: Cough.", "CLINICAL HISTORY: Fever."])
    notesift.label_file("notes.csv", "codes.csv", "icd9")
    store = open_queues("codes.csv", blind=True).store
    store.save_answers(1, "a", {"486": Answer(True)}, finish=True)
    store.save_answers(2, "a", {"486": Answer(False)})
    first, second = export_annotations(store.path).notes
    assert (first.labels, first.unjudged) == ({"486"}, set())
    assert "786.2" in second.unjudged


def test_sigkill_during_a_write_loses_no_saved_decision():
    review_notes(open_queues(), 5)
    before = export_annotations().notes
    script = f"""
import os, pathlib, signal
from notesift.serving.review.database import open_transaction
with open_transaction(pathlib.Path({STORE!r}), write=True) as db:
    db.execute("PRAGMA cache_size = 1")  # so that the unfinished write reaches the file
    db.execute("DELETE FROM decisions")
    db.execute("UPDATE texts SET text = hex(zeroblob(20000))")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Path(f"{STORE}-journal").exists()
    assert export_annotations().notes == before


def test_review_options_need_a_review_and_a_new_review_needs_notes():
    assert "--blind is for a review" in str(CliRunner().invoke(app, ["serve", "--blind"]).exception)
    with pytest.raises(NotesiftError, match="Name them with --notes"):
        open_review(ReviewOptions("labels.jsonl"))
