"""The demo's ICU stays, their notes, the notes' goals-of-care annotations, and coded imaging reports."""

import base64
import html
import json
import re
import tomllib
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import pandas as pd

_LABEL_TAG = re.compile(r"</?[A-Z]{3}>")
_LABELS = ("CAR", "FAM", "COD", "LIM", "PAL", "HOS")


def build_note_tables() -> dict[str, pd.DataFrame]:
    """Tables in the shape of MIMIC-III's, by file name."""
    source = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    stays, notes, annotations = [], [], []
    for number, stay in enumerate(source["stays"], 1):
        ids = {"SUBJECT_ID": number, "HADM_ID": 1000 + number}
        admitted = datetime(2151, 7, 1, 8) + timedelta(days=number)
        stays.append(ids | {"INTIME": str(admitted)})
        for order, (category, tagged_text) in enumerate(stay["notes"]):
            chart_time = admitted + timedelta(hours=2 + 30 * order)
            note = {
                "ROW_ID": 3 * (number - 1) + order + 1,
                **ids,
                "CATEGORY": category,
                "TEXT": _LABEL_TAG.sub("", tagged_text),
            }
            notes.append(note | {"CHARTDATE": str(chart_time.date()), "CHARTTIME": str(chart_time)})
            annotations.append(
                note | {"COHORT": "train" if number % 3 else "validation"} | _parse_annotation(tagged_text)
            )
    reports = [
        {"ROW_ID": number, "TEXT": report["text"], "CODES": report["codes"]}
        for number, report in enumerate(source["reports"], 1)
    ]
    # A simple random sample of whole admissions, in place of a review's export.
    sampled_admissions = {stay["HADM_ID"] for stay in Random(0).sample(stays, len(stays) // 2)}
    tables = {
        "reports.csv": reports,
        "stays.csv": stays,
        "notes.csv": notes,
        "annotations.csv": annotations,
        "sample_annotations.csv": [row for row in annotations if row["HADM_ID"] in sampled_admissions],
    }
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def _parse_annotation(tagged_text: str) -> dict[str, int | str]:
    cells: dict[str, int | str] = {}
    for label in _LABELS:
        passages = re.findall(f"<{label}>(.*?)</{label}>", tagged_text, re.DOTALL)
        cells |= {label: int(bool(passages)), f"{label} Text": _LABEL_TAG.sub("", " ".join(passages))}
    return cells


def format_fhir_export(reports: pd.DataFrame) -> str:
    """Return `reports` as FHIR R4 bulk NDJSON: a DiagnosticReport for each row, with its text as an HTML attachment."""
    lines = []
    for report_id, text in zip(reports["ROW_ID"], reports["TEXT"], strict=True):
        markup = "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
        resource = {
            "resourceType": "DiagnosticReport",
            "id": str(report_id),
            "status": "final",
            "code": {"text": "Imaging report"},
            "subject": {"reference": f"Patient/{100 + report_id}"},
            "effectiveDateTime": f"2151-07-{report_id:02}T09:30:00Z",
            "presentedForm": [{"contentType": "text/html", "data": base64.b64encode(markup.encode()).decode()}],
        }
        lines.append(json.dumps(resource) + "\n")
    return "".join(lines)
