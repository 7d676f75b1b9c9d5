"""The cohort flow and the methods paragraph of a prevalence study."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd

from notesift.annotations.labels import format_truncated_list
from notesift.reports.metric_tables import format_unit_name
from notesift.studies.prevalence.analysis import Outcome
from notesift.studies.prevalence.sample import Review, UnitSample
from notesift.studies.rollup.units import UnitOptions, Units


def build_flow(record: Mapping[str, Any], units: Units, sample: UnitSample) -> pd.DataFrame:
    """The counts of notes and then of units. Exclusions that removed nothing are omitted."""
    counts, run_counts, name = units.counts, record.get("counts", {}), format_unit_name(units.name)
    unassigned_count = counts["notes"] - counts["notes_filtered"] - counts["notes_failed"] - counts["notes_used"]
    steps = {
        "Notes in the input": run_counts.get("read"),
        "Excluded: filtered when labelling": run_counts.get("filtered"),
        "Excluded: withdrawn": run_counts.get("withdrawn"),
        "Notes in the labels": counts["notes"],
        "Excluded: notes not selected by --where": counts["notes_filtered"],
        "Excluded: could not be labelled": counts["notes_failed"],
        "Excluded: no id, or outside the cohort or its windows": unassigned_count,
        "Notes analysed": counts["notes_used"],
    }
    if units.name != "note":
        steps |= {
            f"All {name}": counts["rows"] + counts.get("rows_filtered", 0),
            f"Excluded: {name} not selected by --where": counts.get("rows_filtered"),
            "Excluded: no labelled note": counts["rows_without_notes"],
            f"Analysed {name}": counts["rows"] - counts["rows_without_notes"],
        }
    steps[f"Reviewed {name}"] = len(sample.indices)
    return pd.DataFrame([step for step in steps.items() if step[1]], columns=["step", "count"])


def describe_methods(
    record: Mapping[str, Any],
    units: Units,
    options: UnitOptions,
    review: Review,
    sample: UnitSample,
    outcomes: Sequence[Outcome],
    has_patients: bool,
    has_differences: bool,
) -> str:
    counts, name = units.counts, format_unit_name(units.name)
    software = f"notesift {record['versions']['notesift']}" if "versions" in record else "notesift"
    models = "; ".join(
        _describe_model(model, record.get("models", {}).get(model, {}), outcomes)
        for model in dict.fromkeys(outcome.model for outcome in outcomes)
    )
    sentences = [f"We labelled {counts['notes']:,} notes with {software} ({models})."]
    if conditions := [*record.get("options", {}).get("where", ()), *options.conditions]:
        sentences.append(f"The selection criteria were {', '.join(conditions)}.")
    if options.anchor:
        sentences.append(f"Each cohort row's window ran {options.describe_window()}.")
    unit_count = counts["rows"] - counts["rows_without_notes"]
    sentences.append(
        f"We analysed {unit_count:,} notes."
        if units.name == "note"
        else f"We analysed the {unit_count:,} {name} with at least one labelled note ({counts['notes_used']:,} notes); "
        "each was positive if any of its notes was."
    )
    stratum_count = sample.strata.max() + 1
    design = f"a random sample in {stratum_count} strata" if stratum_count > 1 else "a random sample"
    design = f"{design}, weighted by inverse draw probability" if review.has_design else "a simple random sample"
    note_count = len({note.note_id for notes in sample.notes for note in notes})
    size = f"{len(sample.indices):,} {name}" + f" ({note_count:,} notes)" * (units.name != "note")
    sentences += [
        f"Reference labels came from a review of {size}, {'drawn' if review.has_design else 'treated'} as {design}.",
        "Prevalence was corrected for classification error by prediction-powered inference with power tuning "
        f"(notesift {version('notesift')}).",
        "The 95% confidence intervals combine Jeffreys intervals at the design's effective sample size by the method "
        f"of variance estimates recovery{', with variances clustered by patient' * has_patients}.",
    ]
    if has_differences:
        sentences.append("Intervals for differences between groups were not adjusted for multiple comparisons.")
    return " ".join(sentences)


def _describe_model(model: str, entry: Mapping[str, Any], outcomes: Sequence[Outcome]) -> str:
    # A derived label has no threshold of its own, so its sources are listed.
    names = (name for outcome in outcomes if outcome.model == model for name in (outcome.name, *outcome.gold_labels))
    thresholds = {name: entry.get("thresholds", {}).get(name, entry.get("default_threshold")) for name in names}
    items = [f"{name} {value:.3g}" for name, value in thresholds.items() if value is not None]
    return f"model {model}" + f", thresholds {format_truncated_list(items)}" * bool(items)
