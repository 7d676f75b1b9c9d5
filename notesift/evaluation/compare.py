"""Paired comparison of models on the same notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.errors import NotesiftError
from notesift.evaluation.evaluate import (
    Curves,
    build_agreement_table,
    build_coders_table,
    build_metrics_table,
    build_per_note_table,
    build_summary_table,
    collect_warnings,
    compute_pr_curves,
    rename_accuracy,
)
from notesift.evaluation.score_tables import AlignedScores, ScoreTable, aggregate_by_unit, align_scores
from notesift.metrics import build_paired_differences
from notesift.metrics.paired import SIGNIFICANCE_LEVEL
from notesift.reports.cells import format_p_value
from notesift.reports.metric_tables import get_metric_name

TOO_CLOSE = "too close to call"
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Comparison:
    verdict: str
    metric: str
    count: int
    """The notes, or units, that were evaluated."""
    unit: str
    summary: pd.DataFrame
    """A row for each model, the best first; then, for CMC files, each coder."""
    metrics: pd.DataFrame
    """For each `model`, a row for each label, then `micro` and `macro`."""
    differences: pd.DataFrame
    """For each model pair and label: `first` minus `second`, its interval, `p_value`, and which is `better`."""
    disagreements: pd.DataFrame
    """Each note and label on which the models differ, with the gold and each model's answer."""
    agreement: pd.DataFrame
    per_note: pd.DataFrame
    curves: Curves
    remarks: list[str]
    titles: Mapping[str, str] = field(default_factory=dict)
    """The display name of each label that has one."""
    labelled_by: str | None = None
    """If the reference labels are a model's, its name. The metrics then measure agreement with that model."""


def compare_scores(
    annotations: Annotations,
    tables: Sequence[ScoreTable],
    *,
    metric: str = "f1",
    unit: str | None = None,
    per_note: bool = False,
    remarks: Sequence[str] = (),
) -> Comparison:
    if (labeller := annotations.labelled_by) and metric == "accuracy":
        raise NotesiftError(f"The labels of {labeller}, a model, cannot measure accuracy. Compare by another metric.")
    notes = align_scores(annotations, tables)
    aligned = aggregate_by_unit(notes, unit)
    metrics = [build_metrics_table(aligned, table) for table in aligned.tables]
    summary = build_summary_table(aligned, metrics).sort_values(metric, ascending=False, kind="stable")
    differences = _compute_differences(aligned, [aligned.tables[index] for index in summary.index], metric)
    coders = [build_coders_table(annotations)] if annotations.form == "cmc" and not unit else []
    metrics_by_model = {table.name: entry for table, entry in zip(tables, metrics, strict=True)}
    verdict = _format_verdict(summary, differences, metric, len(aligned.labels))
    all_metrics = pd.concat(metrics_by_model, names=["model"]).reset_index("model").reset_index(drop=True)
    return Comparison(
        verdict=f"By agreement with {labeller} only. {verdict}" if labeller else verdict,
        metric=metric,
        count=len(aligned.annotations),
        unit=unit or "note",
        summary=rename_accuracy(pd.concat([summary, *coders], ignore_index=True), annotations),
        metrics=rename_accuracy(all_metrics, annotations),
        differences=differences,
        disagreements=_find_disagreements(aligned),
        agreement=build_agreement_table(annotations),
        per_note=build_per_note_table(notes) if per_note else pd.DataFrame(),
        curves=compute_pr_curves(aligned),
        remarks=[*remarks, *collect_warnings(aligned), _describe_paired_test(aligned)],
        labelled_by=labeller,
    )


def _describe_paired_test(aligned: AlignedScores) -> str:
    notes = aligned.annotations.notes
    cluster = "patient" if any(note.patient for note in notes) else "row (each counts as a patient)"
    weighting = (
        " With unequal weights, it allows for discordant notes of the highest weight that the sample may have missed."
        if len({note.weight for note in notes}) > 1
        else ""
    )
    return (
        f"Differences have a two-sided paired permutation test, which swaps the two models' predictions for each "
        f"{cluster}.{weighting} A model is better when p is at most {SIGNIFICANCE_LEVEL}, which is when the 95% "
        "interval of the difference excludes 0. The p-values are not adjusted for the number of comparisons."
    )


def _compute_differences(aligned: AlignedScores, ranked: Sequence[ScoreTable], metric: str) -> pd.DataFrame:
    design = aligned.sample
    indicators = {table.name: aligned.compute_indicators(table) for table in ranked}
    pair_tables = []
    for first, second in combinations(indicators, 2):
        pair_table = build_paired_differences(
            indicators[first], indicators[second], aligned.labels, design, metric, aligned.derived
        )
        winners = np.where(pair_table.difference > 0, first, second)
        better = np.where(pair_table.p_value <= SIGNIFICANCE_LEVEL, winners, TOO_CLOSE)
        pair_tables.append(
            pair_table.assign(first=first, second=second, better=better)[["first", "second", *pair_table, "better"]]
        )
    return pd.concat(pair_tables, ignore_index=True)


def _format_verdict(summary: pd.DataFrame, differences: pd.DataFrame, metric: str, label_count: int) -> str:
    best, name = summary.iloc[0], f"micro {get_metric_name(metric)}"
    if np.isnan(best[metric]):
        return f"No verdict: {name} is undefined on these notes."
    micro = differences.iloc[label_count :: label_count + 2]
    differences_to_best = micro[micro["first"] == best.model]
    tied = differences_to_best.difference.abs() < _TIE_TOLERANCE
    inconclusive, significant = (
        differences_to_best[~tied & ((differences_to_best.better == TOO_CLOSE) == flag)] for flag in (True, False)
    )
    leaders = " and ".join(", ".join([best.model, *differences_to_best.second[tied]]).rsplit(", ", 1))
    lead = f"{leaders} {'tie for' if tied.any() else 'has'} the highest {name}, {100 * best[metric]:.1f}"
    if inconclusive.empty and not tied.any():
        return f"{lead}, and is better than {_format_gaps(significant)}."
    inconclusive_clause = (
        "" if inconclusive.empty else f", but the lead over {_format_gaps(inconclusive)} could be chance"
    )
    better = "" if significant.empty else f" {best.model} is better than {_format_gaps(significant)}."
    return f"Too close to call: {lead}{inconclusive_clause}.{better}"


def _format_gaps(differences_to_best: pd.DataFrame) -> str:
    gaps = []
    for row in differences_to_best.itertuples():
        size = (
            f"by {100 * row.difference:.1f} points, 95% interval {100 * row.low:z.1f} to {100 * row.high:z.1f}, "
            f"{format_p_value(row.p_value, 'p')}"
        )
        gaps.append(f"{row.second} ({'for which it is undefined' if np.isnan(row.difference) else size})")
    return " and ".join(gaps)


def _find_disagreements(aligned: AlignedScores) -> pd.DataFrame:
    judged = set(aligned.labels) - set(aligned.derived)
    rows = []
    for note, *predicted in zip(aligned.annotations.notes, *(table.predicted for table in aligned.tables), strict=True):
        disputed = set().union(*predicted) - set(predicted[0]).intersection(*predicted)
        for label in sorted(disputed & judged - note.unjudged):
            rows.append((note.note_id, label, int(label in note.labels), *(int(label in entry) for entry in predicted)))
    return pd.DataFrame(rows, columns=["note_id", "label", "gold", *(table.name for table in aligned.tables)])
