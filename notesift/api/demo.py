"""Fictional input files for every command."""

from importlib.resources import read_text
from pathlib import Path

from notesift.api.labelling import label
from notesift.corpora.demo.claims import generate_claim_tables
from notesift.corpora.demo.notes import build_note_tables, format_fhir_export
from notesift.corpora.demo.studies import generate_study_tables
from notesift.corpora.output import check_output, write_file_atomically
from notesift.corpora.tables import write_table


def write_demo_files(output_directory: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Write the demo's files into `output_directory`, and return their paths."""
    tables_by_name = build_note_tables() | generate_claim_tables() | generate_study_tables()
    texts_by_name = {
        "DiagnosticReport.ndjson": format_fhir_export(tables_by_name["reports.csv"]),
        "family.toml": read_text("notesift.corpora.demo", "family.toml", encoding="utf-8"),
    }
    tables = {Path(output_directory, name): table for name, table in tables_by_name.items()}
    texts = {Path(output_directory, name): text for name, text in texts_by_name.items()}
    paths = [*tables, *texts]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        check_output(path, overwrite=overwrite)
    for path, table in tables.items():
        write_table(table, path)
    for path, text in texts.items():
        with write_file_atomically(path) as staged_path:
            staged_path.write_text(text, encoding="utf-8")
    return paths


def build_evidence_tables() -> dict[str, list[dict[str, str]]]:
    """Return the built-in models' labels and evidence for some demo notes, as tables keyed by title."""
    tables = build_note_tables()
    notes, reports = list(tables["notes.csv"]["TEXT"]), list(tables["reports.csv"]["TEXT"])
    examples = {
        "Goals of care": ("goc", notes[:6]),
        "Follow-up": ("followup", notes[:6]),
        "Radiology: ICD-10-CM codes": ("icd10", reports),
        "Radiology: chest findings": ("findings", reports),
    }
    return {
        title: [
            {
                "note": row["note_id"],
                "label": f"{name} {row['details'][model].get('titles', {}).get(name, '')}".strip(),
                "evidence": " ".join(passages[0]["text"].split()),
            }
            for row in label(texts, model)
            for name, passages in row["evidence"][model].items()
        ]
        for title, (model, texts) in examples.items()
    }
