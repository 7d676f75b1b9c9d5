from notesift.serving.review.active_learning import BATCH_SIZE

TEXTS = [
    f"Purple wristband placed in bed {bed}." if bed % 10 == 0 else f"Resting comfortably in bed {bed}."
    for bed in range(1, 61)
]


def get_batch(client, **filters):
    return [
        entry["note"] for entry in client.post_json("picked", reviewer="ann", order="informative", **filters)["notes"]
    ]


def test_batches_are_new_notes_and_for_training_only(open_client):
    client = open_client([*TEXTS, "She is DNR/DNI."])
    answered = []
    for _ in range(3):
        batch = get_batch(client, label="LIM")
        assert len(batch) == BATCH_SIZE and not set(batch) & set(answered)
        for note in batch:
            client.save_answers(note, "ann", {"LIM": note % 10 == 0 or note == 61})
        answered += batch
    assert answered[0] == 61  # before any answer, the rules' best match
    table = client.export_table()
    assert (len(table), set(table["training_only"]), set(table["draw_probability"])) == (30, {"1"}, {""})


def test_retraining_uses_the_answers_but_not_the_validation_cohort(open_client, monkeypatch):
    from notesift.training import active_learning

    client, calls, rank_unlabelled = open_client(TEXTS), [], active_learning.rank_unlabelled
    monkeypatch.setattr(active_learning, "rank_unlabelled", lambda *args: calls.append(args) or rank_unlabelled(*args))
    client.review_sample("ann", 20, lambda note: ["LIM"] * (note % 2))
    batch, table = get_batch(client), client.export_table()
    [(answers, texts, *_)] = calls
    training = table.query("cohort == 'train'")["note_id"]
    assert {note.note_id: bool(note.labels) for note in answers.notes} == {
        name: int(name) % 2 == 1 for name in training
    }
    held_out_patients = set(table.query("cohort == 'validation'")["subject_id"].astype(int))
    assert held_out_patients and held_out_patients.isdisjoint(TEXTS.index(text) // 2 for text in texts)
    assert len(batch) == BATCH_SIZE


def test_codes_are_learned_too(open_client):
    client = open_client(
        [f"CLINICAL HISTORY: {name}, day {day}." for name in ("Cough", "Fever") for day in range(6)], "icd9"
    )
    assert len(get_batch(client)) == BATCH_SIZE
    for note in (1, 2):
        client.save_answers(note, "ann", {"786.2": True}, finish=True)
    client.save_answers(7, "ann", {"780.60": True}, finish=True)
    for label in ("", "786.2"):
        assert set(get_batch(client, label=label)) == set(range(1, 13)) - {1, 2, 7}
