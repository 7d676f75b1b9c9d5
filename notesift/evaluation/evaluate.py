"""Metrics of a score table against the annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations, build_label_matrix
from notesift.annotations.labels import format_truncated_list
from notesift.errors import NotesiftError
from notesift.evaluation.score_tables import AlignedScores, ScoreTable, aggregate_by_unit, align_scores
from notesift.metrics import build_label_metrics, compute_pairwise_kappa, compute_pr_curve
from notesift.metrics.confusion import FloatArray
from notesift.metrics.intervals import BOOTSTRAP_ROUNDS
from notesift.metrics.multilabel import extract_sparse_column
from notesift.models.policy import DEFAULT_THRESHOLD, DecisionPolicy

ANY_LABEL = "micro, any label"
LOW_POSITIVE_COUNT = 10
MAX_GROUPS = 100
MAX_PLOTTED = 12

Curves = dict[str, dict[str, tuple[FloatArray, FloatArray]]]
"""For each label and each model or cohort: recall and precision."""


@dataclass(frozen=True)
class Evaluation:
    model: str
    count: int
    """The notes, or units, that were evaluated."""
    unit: str
    metrics: pd.DataFrame
    """A row for each label, then `micro` and `macro`. Ratios are fractions, each with `_low` and `_high`."""
    groups: pd.DataFrame
    """The same rows for each `group` of the `by` column."""
    coders: pd.DataFrame
    """For CMC files, the model and each coder against the majority."""
    agreement: pd.DataFrame
    per_note: pd.DataFrame
    """On request: gold, score, label and evidence for each note and label."""
    curves: Curves
    remarks: list[str]
    titles: Mapping[str, str] = field(default_factory=dict)
    """The display name of each label that has one."""
    labelled_by: str | None = None
    """If the reference labels are a model's, its name. The metrics then measure agreement with that model."""


def evaluate_scores(
    annotations: Annotations,
    table: ScoreTable,
    *,
    unit: str | None = None,
    by: str | None = None,
    per_note: bool = False,
    remarks: Sequence[str] = (),
) -> Evaluation:
    notes = align_scores(annotations, [table])
    aligned = aggregate_by_unit(notes, unit)
    metrics = build_metrics_table(aligned, aligned.tables[0])
    coders = pd.DataFrame()
    if annotations.form == "cmc" and not unit:
        coders = pd.concat(
            [build_summary_table(aligned, [metrics]), build_coders_table(annotations)], ignore_index=True
        )
    return Evaluation(
        model=table.name,
        count=len(aligned.annotations),
        unit=unit or "note",
        metrics=rename_accuracy(metrics, annotations),
        groups=rename_accuracy(_compute_group_metrics(notes, by, unit), annotations) if by else pd.DataFrame(),
        coders=coders,
        agreement=build_agreement_table(annotations),
        per_note=build_per_note_table(notes) if per_note else pd.DataFrame(),
        curves=compute_pr_curves(aligned),
        remarks=[*remarks, *collect_warnings(aligned)],
        labelled_by=annotations.labelled_by,
    )


def rename_accuracy(metrics: pd.DataFrame, annotations: Annotations) -> pd.DataFrame:
    """Rename the accuracy columns to `agreement`, if the annotations are a model's labels."""
    names = {f"accuracy{suffix}": f"agreement{suffix}" for suffix in ("", "_low", "_high")}
    return metrics.rename(columns=names) if annotations.labelled_by else metrics


def build_metrics_table(aligned: AlignedScores, table: ScoreTable) -> pd.DataFrame:
    scores = build_label_matrix(table.scores, aligned.labels) if table.ranked else None
    metrics = build_label_metrics(
        aligned.compute_indicators(table), aligned.labels, aligned.sample, scores, aligned.derived
    )
    if unlisted := aligned.find_unlisted_labels(table):
        labels = [*aligned.labels, *unlisted]
        micro = build_label_metrics(
            aligned.compute_indicators(table, labels), labels, aligned.sample, None, aligned.derived
        ).iloc[[-2]]
        metrics = pd.concat([metrics, micro.assign(label=ANY_LABEL)], ignore_index=True)
    return metrics


def build_summary_table(aligned: AlignedScores, metrics: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each model, from its metrics: the micro averages, macro F1 and AUC, and on CMC files the cost score."""
    rows = []
    for table, table_metrics in zip(aligned.tables, metrics, strict=True):
        micro, macro, *any_label = table_metrics.iloc[len(aligned.labels) :].to_dict("records")
        row = {"model": table.name}
        for source, prefix, names in (
            (micro, "", ("accuracy", "precision", "recall", "specificity", "npv", "f1")),
            (macro, "macro_", ("f1", "auc")),
        ):
            row |= {prefix + name + end: source[name + end] for name in names for end in ("", "_low", "_high")}
        if aligned.annotations.form != "columns":
            row["f1_any_label"] = (any_label or [micro])[0]["f1"]
        if aligned.annotations.form == "cmc":
            row["cost_score"] = aligned.compute_indicators(table).compute_cost_score(aligned.annotations.weights)
        rows.append(row | {"notes_per_second": table.notes_per_second})
    return pd.DataFrame(rows)


def build_coders_table(annotations: Annotations) -> pd.DataFrame:
    """Each of the CMC's coders, evaluated like a model."""
    tables = []
    for coder in annotations.notes[0].coders:
        predicted = [note.coders[coder] for note in annotations.notes]
        policy = DecisionPolicy(dict.fromkeys(frozenset(annotations.labels).union(*predicted), DEFAULT_THRESHOLD))
        tables.append(ScoreTable(f"{coder} (human)", policy, [{}] * len(predicted), predicted, ranked=False))
    aligned = align_scores(annotations, tables)
    return build_summary_table(aligned, [build_metrics_table(aligned, table) for table in aligned.tables])


def _compute_group_metrics(aligned: AlignedScores, by: str, unit: str | None) -> pd.DataFrame:
    row_groups: dict[str, list[int]] = {}
    has_unit = aligned.annotations.get_unit_ids(unit) if unit else [True] * len(aligned.annotations)
    for row, value in enumerate(aligned.annotations.get_column(by, "--by")):
        if has_unit[row]:
            row_groups.setdefault(value or "(empty)", []).append(row)
    if len(row_groups) > MAX_GROUPS:
        raise NotesiftError(f"{by} has {len(row_groups):,} values; --by takes a column with at most {MAX_GROUPS}.")
    tables = []
    for value, rows in sorted(row_groups.items()):
        group = aggregate_by_unit(aligned.select_rows(rows), unit)
        tables.append(build_metrics_table(group, group.tables[0]))
        tables[-1].insert(0, "group", value)
        tables[-1].insert(1, "count", len(group.annotations))
    return pd.concat(tables, ignore_index=True)


def build_per_note_table(aligned: AlignedScores) -> pd.DataFrame:
    """In a file of label lists, a negative label with no score has no row."""
    rows = []
    for table in aligned.tables:
        for index, note in enumerate(aligned.annotations.notes):
            scores, predicted = table.scores[index], table.predicted[index]
            evidence = table.evidence[index] if table.evidence else {}
            has_label_lists = aligned.annotations.form != "columns"
            for label in sorted({*note.labels, *scores, *predicted}) if has_label_lists else aligned.labels:
                sources = table.policy.derived.get(label)
                spans = [span for source in sources or [label] for span in evidence.get(source, ())]
                rows.append(
                    (
                        note.note_id,
                        table.name,
                        label,
                        None if label in note.unjudged else int(label in note.labels),
                        scores.get(label, 0.0) if table.ranked and not sources else np.nan,
                        int(label in predicted),
                        " | ".join(dict.fromkeys(" ".join(note.text[span.start : span.end].split()) for span in spans)),
                    )
                )
    columns = ["note_id", "model", "label", "gold", "score", "predicted", "evidence"]
    return pd.DataFrame(rows, columns=columns).astype({"gold": "Int64"})


def count_positives(annotations: Annotations) -> dict[str, int]:
    return dict(zip(annotations.labels, np.diff(annotations.build_matrices()[0].indptr).tolist(), strict=True))


def select_plotted_labels(annotations: Annotations, labels: Sequence[str]) -> list[str]:
    """Return the `MAX_PLOTTED` most frequent of `labels`, in their original order."""
    counts = count_positives(annotations)
    most_frequent = set(sorted(labels, key=lambda label: -counts[label])[:MAX_PLOTTED])
    return [label for label in labels if label in most_frequent and counts[label]]


def compute_pr_curves(aligned: AlignedScores, labels: Sequence[str] = ()) -> Curves:
    labels = labels or select_plotted_labels(
        aligned.annotations, [label for label in aligned.labels if label not in aligned.derived]
    )
    gold, blank = aligned.annotations.build_matrices(labels)
    weights = aligned.annotations.weights
    curves: Curves = {}
    for table in (table for table in aligned.tables if table.ranked):
        scores = build_label_matrix(table.scores, labels)
        for index, label in enumerate(labels):
            column = extract_sparse_column(gold, blank, scores, index)
            curve = compute_pr_curve(column.gold, column.scores, column.compute_weights(weights, weights.sum()))
            curves.setdefault(label, {})[table.name] = curve
    return curves


def collect_warnings(aligned: AlignedScores) -> list[str]:
    """Return the caveats and the interval method that apply to these metrics."""
    annotations, remarks = aligned.annotations, list(aligned.remarks)
    if annotations.labelled_by:
        remarks.append(
            f"Every metric is agreement with the labels of {annotations.labelled_by}, a model, and does not show that "
            "either is correct. To measure that, evaluate on notes that people annotated."
        )
    counts = count_positives(annotations)
    blanks = np.diff(annotations.build_matrices()[1].indptr)
    one_class = [
        label for label, blank in zip(counts, blanks, strict=True) if counts[label] in (0, len(annotations) - blank)
    ]
    if one_class:
        remarks.append(
            "Only one class among the evaluated notes, so some metrics are undefined: "
            f"{format_truncated_list(one_class)}."
        )
    if rare_labels := [label for label, count in counts.items() if 0 < count < LOW_POSITIVE_COUNT]:
        remarks.append(
            f"Fewer than {LOW_POSITIVE_COUNT} annotated positives, so the metrics are imprecise: "
            f"{format_truncated_list(rare_labels)}."
        )
    if blanks.any():
        remarks.append(f"{blanks.sum():,} labels were left blank, and count neither way.")
    if any(aligned.find_unlisted_labels(table) for table in aligned.tables):
        remarks.append("Metrics cover the file's labels. Under 'any label', any other prediction is a false positive.")
    if aligned.derived:
        remarks.append(
            f"{format_truncated_list(aligned.derived)} is derived from other labels, and is not in the averages."
        )
    if weighted := any(note.weight != 1 for note in annotations.notes):
        remarks.append(
            "The metrics weight each note by its inverse sampling probability, so they estimate the whole run."
        )
    if weighted and blanks.any():
        remarks.append("A label left blank more often in one stratum than another has biased metrics.")
    resampled = "patients" if any(note.patient for note in annotations.notes) else "rows (patients are not known)"
    strata_clause = " within strata" if any(note.stratum for note in annotations.notes) else ""
    remarks.append(
        f"Intervals are 95%: a percentile bootstrap of {resampled}{strata_clause}, {BOOTSTRAP_ROUNDS:,} rounds, "
        "widened to Wilson's interval where that is wider."
    )
    return remarks


def build_agreement_table(annotations: Annotations) -> pd.DataFrame:
    """For each label: the notes that several annotators judged, those on which they differ, and Cohen's kappa."""
    rows = []
    for label, ratings in annotations.ratings.items():
        ones, zeros = (ratings == 1).sum(axis=0), (ratings == 0).sum(axis=0)
        rows.append(
            (label, np.sum(ones + zeros > 1), np.sum((ones > 0) & (zeros > 0)), compute_pairwise_kappa(ratings))
        )
    return pd.DataFrame(rows, columns=["label", "notes", "disagreements", "kappa"])
