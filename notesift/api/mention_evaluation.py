"""Evaluate the pipeline's mentions against span annotations."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from notesift.annotations.brat import read_brat
from notesift.annotations.spans import read_span_lines
from notesift.corpora.columns import split_option_values
from notesift.corpora.output import check_output, write_directory_atomically, write_json
from notesift.corpora.tables import write_table
from notesift.errors import NotesiftError
from notesift.evaluation.mentions import MentionEvaluation, score_mentions
from notesift.metrics.spans import SPAN_COUNTS
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline


def evaluate_mentions(
    annotations: str | Path,
    output: str | Path | None = None,
    *,
    span_types: Mapping[str, str | Sequence[str]] | None = None,
    encoding: str = "utf-8",
    options: PipelineOptions = PipelineOptions(),
    overwrite: bool = False,
) -> MentionEvaluation:
    """Score mention detection, linking and assertion flags, as `notesift evaluate --mentions` does.

    Args:
        annotations: A JSON Lines file of notes with spans, a brat directory, or one brat .ann file.
        output: A directory for the report and tables.
        span_types: The mention types that can match each annotated type, such as `{"Medication": "drug"}`.
        encoding: The text encoding of `annotations`.
        options: The pipeline options.
        overwrite: Replace an existing `output`.

    Returns:
        The metrics with 95% intervals, and the offsets of each error.
    """
    path = Path(annotations)
    if not path.exists():
        raise NotesiftError(f"{path} does not exist.")
    if output:
        check_output(output, overwrite=overwrite, inputs=[path], is_directory=True)
    notes, remarks = (read_brat if path.is_dir() or path.suffix == ".ann" else read_span_lines)(path, encoding)
    if not notes:
        raise NotesiftError(f"{path} has no annotated notes: no JSON object, and no brat .ann file.")
    types = {name: split_option_values(values) for name, values in (span_types or {}).items()}
    result = score_mentions(notes, Pipeline(options), types, remarks)
    if output:
        from notesift.reports.page import Page

        page = Page("Mention evaluation", path.name).add_facts({"Notes": result.count}).add_bullets(result.remarks)
        page.add_table(format_mention_metrics(result.metrics), "In percent, with 95% intervals from resampling notes.")
        with write_directory_atomically(output, overwrite=overwrite, inputs=[path]) as directory:
            page.write_html(directory / "report.html")
            tables = {"metrics.csv": result.metrics, "errors.csv": result.errors}
            for name, table in tables.items():
                write_table(table, directory / name)
            settings = {"annotations": path.name, "span_types": types, **options.to_dict()}
            record = {"tables": list(tables), "remarks": result.remarks, "count": result.count, "settings": settings}
            write_json(record, directory / "results.json")
    return result


def format_mention_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    """Format each ratio as a percentage with its interval."""
    table = metrics[["task", "measure", *SPAN_COUNTS]].copy()
    for name, heading in {"precision": "precision", "recall": "recall", "f1": "F1"}.items():
        table[heading] = [
            "" if pd.isna(value) else f"{value:.1f} ({low:.0f} to {high:.0f})"
            for value, low, high in 100 * metrics[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        ]
    return table
