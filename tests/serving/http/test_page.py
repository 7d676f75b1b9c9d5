"""The page in headless Chromium, against the real server."""

import json
import re
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from itertools import count

import httpx
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

import notesift
from notesift.annotations.reader import read_annotations
from notesift.cli import app
from notesift.corpora.tables import read_table

LABELS = ["CAR", "FAM", "COD", "LIM", "PAL", "HOS"]
MARKUP_AND_EMOJI_NOTE = (
    "😀👩‍⚕️ <img src=x onerror=alert(1)> <b>bold</b> &amp;\r\n\r\nShe is DNR/DNI.\r\n🙂 The sun is shining.\r\nNo fever."
)
SELECT_TEXT_SCRIPT = """([id, text]) => {
  const walker = document.createTreeWalker(document.getElementById(id), NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const locate = (offset) => {
    for (const node of nodes) { if (offset <= node.length) return [node, offset]; offset -= node.length; }
  };
  const start = nodes.map((node) => node.data).join("").indexOf(text);
  getSelection().setBaseAndExtent(...locate(start), ...locate(start + text.length));
}"""


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def start_review(serve, tmp_path, monkeypatch):
    """Label some notes, and serve their review."""
    monkeypatch.chdir(tmp_path)

    def label_and_serve(texts, *options, model="goc"):
        rows = ({"note_id": f"<i>{n}", "subject_id": n // 2, "text": text} for n, text in enumerate(texts))
        (tmp_path / "notes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        notesift.label_file("notes.jsonl", "labels.csv", model)
        return serve(
            "-m", "goc", "--review", "labels.csv", "--notes", "notes.jsonl", "--store", "review.sqlite", *options
        )

    return label_and_serve


def export_table(page=None):
    """With a page, once it has delivered every decision: it saves in the background."""
    if page:
        expect(page.locator("#saved")).to_have_text("Saved")
    notesift.export_review("review.sqlite", "out.csv", overwrite=True)
    return read_table("out.csv").set_index("note_id")


def wait_until_idle(page):
    page.wait_for_selector("#review[aria-busy=false] #note-sheet:focus")


def sign_in(page, server):
    page.goto(server.page_url)
    page.fill("#reply", "first")
    page.keyboard.press("Enter")
    wait_until_idle(page)
    assert "token" not in page.url


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        if key in ("Enter", "ArrowLeft", "ArrowRight"):
            wait_until_idle(page)


def get_note_id(page):
    return page.text_content("#note-facts h2").removeprefix("Note ")


def get_queue_ids(page):
    wait_until_idle(page)
    return page.locator("#queue .id").all_text_contents()


def test_try_highlights_passages_concepts_and_cues(service, page):
    page.goto(service.url)
    page.fill("#try-text", MARKUP_AND_EMOJI_NOTE)
    expect(page.locator("#try-note .negated")).to_have_text("fever")
    assert page.locator("#try-note .cue").all_text_contents() == ["No"]
    assert "".join(page.locator("#try-note mark[title*='goc LIM']").all_text_contents()) == "She is DNR/DNI."
    assert page.text_content("#try-note") == MARKUP_AND_EMOJI_NOTE.replace("\r", "")
    assert page.locator("main img, main b").count() == 0
    page.click("#review-tab")
    expect(page.locator("#no-review")).to_contain_text("notesift serve --review")


def test_label_review_export_train_compare(serve, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("demo", "--files", ".")
    run_cli("label", "notes.csv", "-o", "labels.jsonl", "--model", "goc", "--workers", 1)
    truth = {note.note_id: note.labels for note in read_annotations("annotations.csv").notes}
    sign_in(page, serve("-m", "goc", "--review", "labels.jsonl", "--notes", "notes.csv", "--sample", 40))
    drawn = []
    for _ in range(40):
        drawn.append(get_note_id(page))
        suggested = page.eval_on_selector_all(".label:has(.yes.suggested)", "rows => rows.map(r => r.dataset.label)")
        for label in truth[drawn[-1]].intersection(LABELS).symmetric_difference(suggested):
            press_keys(page, str(LABELS.index(label) + 1), "n" if label in suggested else "y")
        press_keys(page, "Enter")
    expect(page.locator("#queue-end")).to_contain_text("no more notes")
    expect(page.locator("#progress-text")).to_have_text("40 of 40 notes finished")
    page.click("#picked-queue")
    picked = get_queue_ids(page)[0]
    press_keys(page, "y")
    with page.expect_download() as download:
        page.click("#export")
    assert "In the random sample: 40. For training only: 1." in run_cli(
        "review", "export", "labels.jsonl.goc.review.sqlite", "-o", "reviewed.csv"
    )
    assert download.value.path().read_bytes() == (tmp_path / "reviewed.csv").read_bytes()

    notes = {note.note_id: note for note in read_annotations("reviewed.csv").notes}
    assert {name: notes[name].labels for name in drawn} == {name: truth[name].intersection(LABELS) for name in drawn}
    assert sum(notes[name].weight for name in drawn) == pytest.approx(len(truth))
    assert (notes[picked].training_only, notes[picked].unjudged) == (True, set(LABELS[1:]))

    run_cli("train", "goc", "reviewed.csv", "-o", "learned")
    comparison = run_cli("compare", "reviewed.csv", "--model", "goc", "--model", "learned")
    assert f"{sum(notes[name].cohort == 'train' for name in drawn)} notes are left out: learned was" in comparison
    assert "LIM" in run_cli("sweep", "reviewed.csv", "--model", "goc")


def test_passage_offsets_survive_markup_emoji_and_crlf(start_review, page):
    sign_in(page, start_review([MARKUP_AND_EMOJI_NOTE]))
    assert page.text_content("#note") == MARKUP_AND_EMOJI_NOTE
    assert page.locator("#note mark").all_text_contents() == ["She is DNR/DNI."]
    assert page.locator("main img, main b, main i").count() == 0
    page.evaluate(SELECT_TEXT_SCRIPT, ["note", "\r\n🙂 The sun is shining.\r\n"])
    press_keys(page, "1")
    page.evaluate(SELECT_TEXT_SCRIPT, ["note", "DNI.\r\n🙂 The"])
    page.keyboard.press("Shift")
    page.click("#marker button:has-text('FAM')")
    press_keys(page, "4", "n", "Enter")
    export_table(page)
    [note] = read_annotations("out.csv").notes
    assert note.text == MARKUP_AND_EMOJI_NOTE
    marked = {label: [note.text[start:end] for start, end in spans] for label, spans in note.passages.items()}
    assert marked == {"CAR": ["🙂 The sun is shining."], "FAM": ["DNI.\r\n🙂 The"]}

    press_keys(page, "ArrowLeft")
    page.click("[data-label=FAM] [aria-label='Remove this passage']")
    press_keys(page, "1", "u", "ArrowRight")
    expect(page.locator("#problem")).to_contain_text("Finish this note")
    row = export_table(page).iloc[0]
    assert list(row[["CAR", "FAM", "FAM Spans", "LIM", "training_only"]]) == ["", "1", "", "0", "1"]


def test_filters_and_a_label_that_nobody_reviewed(start_review, page):
    sign_in(page, start_review(["Stable.", "She is DNR/DNI. Family meeting held.", "Full code.", "Code status: DNR."]))
    page.click("#picked-queue")
    assert len(get_queue_ids(page)) == 4
    page.fill("#patient", "1")
    press_keys(page, "Enter")
    assert sorted(get_queue_ids(page)) == ["<i>2", "<i>3"]
    page.fill("#patient", "")
    press_keys(page, "Enter")
    page.select_option("#order", "file")
    wait_until_idle(page)
    page.select_option("#label", "LIM")
    assert get_queue_ids(page) == ["<i>1", "<i>3"]
    press_keys(page, "Enter", "n", "ArrowRight")
    table = export_table(page)
    assert table["LIM"].to_dict() == {"<i>1": "1", "<i>3": "0"}
    assert set(table["FAM"]) == set(table["draw_probability"]) == {""}


def test_a_blind_review_never_receives_the_models_answer(start_review, page):
    server, replies = start_review(["She is DNR/DNI."], "--blind"), []
    page.on("response", lambda reply: reply.url.endswith(("sample", "note")) and replies.append(reply))
    sign_in(page, server)
    assert len(replies) == 2
    assert not any("LIM" in reply.text() for reply in replies)
    assert page.locator("#note mark, .suggested").count() == 0
    assert not page.is_visible("#picked-queue") and not page.is_visible("#try-tab")
    assert server.client.post("/v1/review/picked", json={"reviewer": "first"}).status_code == 422
    press_keys(page, "y", "Enter")
    assert list(export_table(page).iloc[0][["mode", "CAR", "LIM", "draw_probability"]]) == ["blind", "1", "0", "1.0"]


def test_a_missed_code_is_found_by_its_title(start_review, page):
    sign_in(page, start_review(["CLINICAL HISTORY: Cough. Sounds tight.\n\nIMPRESSION: Normal."], model="icd9"))
    page.evaluate(SELECT_TEXT_SCRIPT, ["note", "Sounds tight"])
    press_keys(page, "/")
    page.keyboard.type("wheez")
    expect(page.locator("#found .chosen")).to_contain_text("786.07")
    page.keyboard.press("Enter")
    press_keys(page, "Enter")
    assert list(export_table(page).iloc[0][["786.2", "786.07", "786.07 Text"]]) == ["1", "1", "Sounds tight"]
    assert read_annotations("out.csv").code_system


def test_decisions_survive_sigkill(start_review, serve, page, tmp_path):
    server = start_review(["She is DNR/DNI."] * 3)
    sign_in(page, server)
    first = get_note_id(page)
    press_keys(page, "y")
    expect(page.locator("#saved")).to_have_text("Saved")

    # Another reviewer is saving as fast as they can when the server is killed.
    review, acknowledged, busy = server.client.get("/v1/review").json()["review"], [], threading.Event()

    def save_decisions():
        with suppress(httpx.TransportError):
            for number in count():
                answers = {label: {"present": False} for label in LABELS}
                decision = {"review": review, "reviewer": f"r{number}", "note": 1, "answers": answers, "finish": True}
                server.client.post("/v1/review/decide", json=decision).raise_for_status()
                acknowledged.append(f"r{number}")
                if number == 20:
                    busy.set()

    (saver := threading.Thread(target=save_decisions)).start()
    assert busy.wait(60)
    server.kill()
    saver.join()
    table = export_table()
    others = table[table["reviewer"] != "first"]
    assert set(acknowledged) <= set(others["reviewer"])
    assert (others[LABELS] == "0").all(axis=None)
    with closing(sqlite3.connect(shutil.copy("review.sqlite", "alone.sqlite"))) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT label FROM answers WHERE reviewer = 'first'").fetchall() == [("CAR",)]

    # The page says so, answers for no further note, and delivers once the service is back.
    press_keys(page, "y")
    expect(page.locator("#saved")).to_have_text("Not saved")
    for _ in range(3):
        page.keyboard.press("Enter")
    server = serve("-m", "goc", "--review", "review.sqlite", port=server.port)
    page.get_by_text("That token was refused.").wait_for()
    page.fill("#reply", server.page_url)
    page.keyboard.press("Enter")
    wait_until_idle(page)
    expect(page.locator("#saved")).to_have_text("Saved")
    second = get_note_id(page)
    first_reviewer_rows = export_table(page).query("reviewer == 'first'")
    assert (list(first_reviewer_rows.index), list(first_reviewer_rows.iloc[0][LABELS])) == ([first], list("110100"))
    page.reload()
    wait_until_idle(page)
    assert get_note_id(page) == second != first
    stale = {"review": "another", "reviewer": "first", "note": 1, "answers": {"CAR": {"present": True}}}
    assert server.client.post("/v1/review/decide", json=stale).status_code == 409


def get_answer_cells(page, *columns):
    return list(export_table(page).iloc[0][list(columns)])


def set_outage(page, is_down):
    """Fail the page's requests to the service, as a dropped connection does. Its static files still load."""
    if is_down:
        page.route(re.compile("/health|/v1/review/"), lambda route: route.abort())
    else:
        page.unroute_all()
    # The browser applies a change of routes asynchronously.
    assert any(page.evaluate("fetch('health').then(() => false, () => true)") == is_down for _ in range(100))


def test_corrections_keep_passages_and_the_sample(start_review, page):
    sign_in(page, start_review(["It is raining. We spoke at length today. She is DNR/DNI."] * 3))
    press_keys(page, "s", "s", "s", "Shift+S", "Shift+ArrowLeft", "Shift+ArrowLeft", "1")
    passage = page.text_content("[data-label=CAR] .quote button")
    assert passage == "We spoke at length"
    press_keys(page, "n", "1", "y", "1", "n", "Enter", "Enter", "ArrowLeft", "ArrowLeft", "u")
    expect(page.locator("#progress-advice")).to_have_text("1 later note will count once number 1 is finished.")
    press_keys(page, "y")
    expect(page.locator("#progress-text")).to_have_text("2 of 3 notes finished")
    assert page.locator("#queue .done").count() == 2
    table = export_table(page)
    assert list(table["training_only"]) == ["0", "0"]
    assert table.loc[get_note_id(page), "CAR Text"] == passage

    page.click("#reviewer")
    page.fill("#reply", "second")
    page.keyboard.press("Enter")
    expect(page.locator("#progress-text")).to_have_text("0 of 3 notes finished")


def test_a_stale_tab_does_not_overwrite_a_correction(start_review, page):
    server = start_review(["She is DNR/DNI."])
    sign_in(page, server)
    sign_in(other_tab := page.context.new_page(), server)
    press_keys(other_tab, "4", "n")
    expect(other_tab.locator("#saved")).to_have_text("Saved")
    page.bring_to_front()
    press_keys(page, "Enter")
    expect(page.locator("#problem")).to_contain_text("LIM was changed in another tab")
    expect(page.locator("[data-label=LIM] .no")).to_have_attribute("aria-pressed", "true")
    press_keys(page, "Enter")
    assert get_answer_cells(page, "LIM", "training_only") == ["0", "0"]


def test_keys_in_a_filter_answer_no_note(start_review, page):
    server = start_review(["Family meeting held. Full code.", "She is DNR/DNI."])
    sign_in(page, server)
    page.click("#picked-queue")
    wait_until_idle(page)
    page.focus("#label")
    for _ in range(4):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#finish-text")).to_have_text("Accept the prediction for LIM")
    expect(page.locator("#label")).to_be_focused()
    press_keys(page, "Enter")
    page.focus("#to-do")
    press_keys(page, "Enter")
    assert server.client.get("/v1/review").json()["progress"]["reviewed"] == 0


def test_answers_during_an_outage_survive_a_reload(start_review, page):
    page.set_viewport_size({"width": 390, "height": 700})
    sign_in(page, start_review(["She is DNR/DNI. The sun is shining."]))
    set_outage(page, True)
    press_keys(page, "ArrowLeft")
    expect(page.locator("#problem")).to_contain_text("unreachable")
    set_outage(page, False)
    expect(page.locator("#problem")).to_be_hidden()

    set_outage(page, True)
    press_keys(page, "s", "s", "1", "4", "n")
    page.click("[data-label=HOS] .yes")
    page.locator("#finish").scroll_into_view_if_needed()
    expect(page.locator("#problem")).to_contain_text("3 unsaved changes")
    assert page.evaluate("scrollY") > 100
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    stored = page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert "LIM" in stored and not any(fragment in stored for fragment in ("DNR", "shining", "<i>"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator("#problem")).to_contain_text("3 unsaved changes")
    set_outage(page, False)
    wait_until_idle(page)
    assert get_answer_cells(page, "CAR Text", "LIM", "HOS") == ["The sun is shining.", "0", "1"]
    expect(page.locator("#problem")).to_be_hidden()
    assert page.evaluate("localStorage.length") == 0
    page.click("#finish")
    expect(page.locator("#queue-end h2")).to_be_in_viewport()


def test_two_reviewers_and_an_adjudicator_on_a_sample_of_patients(start_review, page):
    server = start_review(["We spoke at length.", "Stable."], "--by", "patient", "--blind")
    sign_in(page, server)
    assert not page.is_visible("#export")
    expect(page.locator("#unit-notes button")).to_have_count(2)
    press_keys(page, "s", "1", "Enter", "Enter")
    expect(page.locator("#progress-text")).to_have_text("1 of 1 patient finished")
    for name, keys in (("second", ["Enter", "Enter"]), ("adjudicator", [])):
        page.click("#reviewer")
        page.fill("#reply", name)
        page.keyboard.press("Enter")
        expect(page.locator("#reviewer")).to_have_text(name)
        wait_until_idle(page)
        press_keys(page, *keys)
    assert get_queue_ids(page) == ["<i>0"]
    assert page.locator("#labels .vote, #labels .quote").all_text_contents() == [
        "first: Yes",
        "We spoke at length.",
        "second: No",
    ]
    press_keys(page, "y", "Enter")
    expect(page.locator("#queue-end")).to_contain_text("No unresolved disagreements")
    assert get_answer_cells(page, "reviewer", "CAR Text", "LIM", "unit_id") == [
        "adjudicator",
        "We spoke at length.",
        "",
        "0",
    ]


def test_active_learning_retrains_after_each_batch(start_review, page):
    sign_in(page, start_review([f"{'She is DNR/DNI' if bed % 3 else 'Stable'} in bed {bed}." for bed in range(14)]))
    page.click("#picked-queue")
    wait_until_idle(page)
    page.select_option("#order", "informative")
    expect(page.locator("#matches")).to_contain_text("10 notes, then the model is retrained")
    first_batch = get_queue_ids(page)
    press_keys(page, *["Enter"] * 10)
    assert len({*first_batch, *get_queue_ids(page)}) == 14
    assert list(export_table(page)["training_only"]) == ["1"] * 10
