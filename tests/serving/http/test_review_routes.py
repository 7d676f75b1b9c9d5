import os

import notesift


def test_titles_come_from_the_served_models(service):
    response = service.client.post("/v1/page/titles", json=["falls", "786.2", "HOS", "CIM"])
    assert response.json() == {"786.2": "Cough", "HOS": "Hospice", "CIM": "Preferences or limitations"}


def test_a_review_uses_the_titles_and_code_system_of_a_task_from_another_package(serve, tmp_path):
    (tmp_path / "wards.py").write_text(
        "import re\n"
        "from notesift.models.task import TaskSpec\n"
        "from notesift.terminology.code_system import CodeSystem\n"
        "TITLES = {'W-1': 'Cardiology', 'W-2': 'Oncology'}\n"
        "is_valid = TITLES.__contains__\n"
        "CODES = CodeSystem('wards', str.upper, lambda: TITLES, is_valid, is_valid, re.compile('W-[0-9]'), 'W-1')\n"
        "TASK = TaskSpec('wards', code_system=CODES)\n"
    )
    (distribution := tmp_path / "wards-1.dist-info").mkdir()
    (distribution / "METADATA").write_text("Name: wards\nVersion: 1\n")
    (distribution / "entry_points.txt").write_text("[notesift.tasks]\nwards = wards:TASK\n")
    (notes := tmp_path / "notes.csv").write_text("note_id,text\n1,Full code.\n")
    notesift.label_file(notes, tmp_path / "goc.jsonl", "goc")
    row = (tmp_path / "goc.jsonl").read_text().replace('"goc"', '"router"').replace('"COD"', '"W-1"')
    (labels := tmp_path / "labels.jsonl").write_text(row)
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    client = serve("-m", "goc", "--review", labels, "--notes", notes, environment={"PYTHONPATH": python_path}).client

    assert client.post("/v1/page/titles", json=["W-1"]).json() == {"W-1": "Cardiology"}
    assert client.post("/v1/review/labels", json={"query": "onco"}).json() == [{"label": "W-2", "title": "Oncology"}]
    decision = {"review": client.get("/v1/review").json()["review"], "reviewer": "a", "note": 1}
    for label, expected_status in (("W-2", 200), ("486", 422)):
        response = client.post("/v1/review/decide", json=decision | {"answers": {label: {"present": True}}})
        assert response.status_code == expected_status
