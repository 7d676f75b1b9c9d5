import subprocess
import sys


def run_demo(*options):
    return subprocess.run([sys.executable, "-m", "notesift", "demo", *options], capture_output=True, text=True)


def test_the_tour_shows_evidence_and_writes_its_reports(tmp_path):
    result = run_demo("-o", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Changed from full code to DNR/DNI." in result.stdout
    assert "J18.9 Pneumonia" in result.stdout
    assert "S52.502A" in (tmp_path / "codes.csv").read_text()
    assert (tmp_path / "family-linear/model.json").exists()
    assert {report.parent.name for report in tmp_path.glob("*/report.html")} >= {
        "prevalence", "tuned", "comparison", "trends", "signals", "outcomes", "comorbidity", "readmission",
    }  # fmt: skip


def test_a_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes.csv").write_text("existing")
    for option in ("-o", "--files"):
        assert "already exists" in run_demo(option, tmp_path).stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir() if file.is_file()] == [
        ("notes.csv", "existing")
    ]
