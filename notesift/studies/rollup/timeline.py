"""The changes of code status in each unit, with their times and evidence."""

import numpy as np
import pandas as pd

from notesift.corpora.labels import open_labels
from notesift.errors import NotesiftError
from notesift.studies.rollup.units import Table, Units


def build_timeline(units: Units, labels: Table, encoding: str) -> pd.DataFrame:
    """A row for each unit's first status and each change, indexed by unit. Undated notes have no order, so no row."""
    models = [model for model in units.labels.labels if f"{model}_code_status" in units.labels.notes]
    if not models:
        raise NotesiftError("--timeline requires code statuses, and this run has none. Label with --model goc.")
    if units.notes["time"].isna().all():
        raise NotesiftError("--timeline requires note times. Label with --keep CHARTDATE,CHARTTIME, or add --notes.")
    changes = pd.concat([_find_changes(units, model) for model in models]).sort_index(kind="stable")
    keys = list(zip(changes.pop("row"), changes["model"], changes["code_status"], strict=True))
    required_rows = {row for row, _, _ in keys}
    with open_labels(labels, encoding=encoding) as stream:
        evidence = {index: row.get("evidence", {}) for index, row in enumerate(stream.rows) if index in required_rows}
    passages = [
        evidence[row].get(model, {}).get("COD" if status == "full_code" else "LIM", []) for row, model, status in keys
    ]
    changes["evidence"] = [
        " | ".join(" ".join(span["text"].split()) for span in spans if span.get("text")) for spans in passages
    ]
    changes["spans"] = [";".join(f"{span['start']}-{span['end']}" for span in spans) for spans in passages]
    return changes


def _find_changes(units: Units, model: str) -> pd.DataFrame:
    statuses = units.labels.notes[f"{model}_code_status"]
    positions = units.index.get_positions(np.flatnonzero((statuses != "") & units.notes["time"].notna()))
    unit_indices, rows = units.index.find_pairs(positions, np.arange(len(units.table)))
    notes = units.notes.assign(status=statuses, note_id=units.labels.notes["note_id"]).take(rows)
    notes = notes.assign(unit=unit_indices, row=rows).reset_index(drop=True)
    previous = notes["status"].groupby(notes["unit"]).shift()
    last_instants = notes["time"].mask(notes["date_only"], notes["time"] + pd.Timedelta(days=1, microseconds=-1))
    is_overlapping = notes["time"] <= last_instants.groupby(notes["unit"]).cummax().groupby(notes["unit"]).shift()
    is_change = notes["status"] != previous.fillna("")
    changes = notes[is_change]
    # Noon has the right date even where a time zone has moved midnight.
    dates = (changes["time"] + pd.Timedelta(hours=12)).dt.strftime("%Y-%m-%d")
    columns = {
        "model": model,
        "time": changes["time"].dt.strftime("%Y-%m-%d %H:%M:%S").mask(changes["date_only"], dates),
        "note_id": changes["note_id"],
        "previous_status": previous[is_change],
        "code_status": changes["status"],
        "order_unknown": is_overlapping[is_change].astype(int),
        "row": changes["row"],
    }
    return pd.DataFrame(columns).set_axis(changes["unit"].to_numpy())
