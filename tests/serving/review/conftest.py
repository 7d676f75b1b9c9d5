"""Review routes in process, which start much faster than a server."""

import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import notesift
from notesift.api.service import ReviewOptions, open_review
from notesift.corpora.tables import read_table
from notesift.serving.http.limits import RequestError
from notesift.serving.http.review_routes import create_review_routes


class ReviewClient:
    def __init__(self, options):
        queues, app = open_review(options), FastAPI()
        app.include_router(create_review_routes(queues, queues.store.load_titles()))
        app.add_exception_handler(RequestError, lambda _, error: error.to_response())
        self.store, self.http = queues.store, TestClient(app)
        self.settings = self.http.get("/v1/review").json()

    def post_json(self, route, expected_status=200, **body):
        if route in ("note", "decide"):
            body["review"] = self.settings["review"]
        response = self.http.post(f"/v1/review/{route}", json=body)
        assert response.status_code == expected_status, response.text
        return response.json()

    def save_answers(self, note, reviewer, answers, **fields):
        answers = {label: value if isinstance(value, dict) else {"present": value} for label, value in answers.items()}
        return self.post_json("decide", note=note, reviewer=reviewer, answers=answers, **fields)

    def finish_note(self, note, reviewer, positive=(), sampled=True):
        answers = {label: label in positive for label in self.settings["labels"]}
        return self.save_answers(note, reviewer, answers, finish=True, sampled=sampled)

    def review_sample(self, reviewer, note_count, get_positive=lambda note: (), share=False):
        """Finish the next `note_count` notes of the sample, or all that remain. Return their entries."""
        entries = []
        for _ in range(note_count):
            queue = self.post_json("sample", reviewer=reviewer, share=share)
            if queue["start"] is None:
                break
            entries.append(entry := queue["notes"][queue["start"]])
            self.finish_note(entry["note"], reviewer, get_positive(entry["note"]))
        return entries

    def export_table(self):
        notesift.export_review(self.store.path, "reviewed.csv", overwrite=True)
        return read_table("reviewed.csv")


@pytest.fixture
def open_client(tmp_path, monkeypatch):
    """Label `notes` (texts or a DataFrame) and open their review. Without `notes`, reopen it."""
    monkeypatch.chdir(tmp_path)

    def label_and_open(notes=None, model="goc", **options):
        if notes is None:
            return ReviewClient(ReviewOptions("review.sqlite", **options))
        if isinstance(notes, list):
            notes = pd.DataFrame({"note_id": range(1, len(notes) + 1), "text": notes})
            notes["subject_id"] = notes.index // 2
        notes.to_csv("notes.csv", index=False)
        notesift.label_file("notes.csv", "labels.jsonl", model)
        return ReviewClient(ReviewOptions("labels.jsonl", "notes.csv", "review.sqlite", **options))

    return label_and_open
