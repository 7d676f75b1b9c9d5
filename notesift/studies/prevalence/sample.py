"""Join an annotation file to the units of a run, and verify that it is a probability sample of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from notesift.annotations.dataset import DRAW_PROBABILITY, AnnotatedNote, Annotations
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.predictions import match_run_ids
from notesift.annotations.reader import read_annotations
from notesift.annotations.units import group_sampled_rows
from notesift.corpora.columns import find_column, get_candidate_names, require_column
from notesift.corpora.notes import ID_COLUMNS, TEXT_COLUMNS
from notesift.corpora.run_notes import get_recorded_options
from notesift.corpora.run_record import read_record
from notesift.corpora.tables import read_table
from notesift.corpora.values import check_leading_zeros, clean_ids
from notesift.errors import NotesiftError
from notesift.metrics.prevalence import IndexArray, ReviewedSample
from notesift.studies.output import Table, format_count_warnings
from notesift.studies.rollup.units import Units


@dataclass(frozen=True, slots=True)
class Review:
    annotations: Annotations
    """The notes that were drawn at random."""
    run_ids: dict[str, str]
    """The `note_id` in `annotations`, by the note's id in the run."""
    has_text: bool
    has_design: bool
    """Whether the file records draw probabilities."""


@dataclass(frozen=True, slots=True)
class UnitSample:
    """An entry for each reviewed unit."""

    indices: IndexArray
    """The unit's index in the population."""
    notes: list[list[AnnotatedNote]]
    weights: np.ndarray
    strata: IndexArray

    def select_units(self, mask: np.ndarray, reason: str) -> UnitSample:
        """Keep the units in `mask`, and rescale their weights so that each stratum keeps its total."""
        totals, retained_totals = np.bincount(self.strata, self.weights), np.bincount(self.strata, self.weights * mask)
        if not retained_totals.all():
            raise NotesiftError(f"Every reviewed unit{' of a stratum' * bool(mask.any())} {reason}")
        weights = self.weights * (totals / retained_totals)[self.strata]
        notes = [self.notes[index] for index in np.flatnonzero(mask)]
        return UnitSample(self.indices[mask], notes, weights[mask], self.strata[mask])

    def build_gold(self, name: str, sources: Sequence[str], remarks: list[str]) -> ReviewedSample:
        """A unit is positive if a note has one of `sources`. One with no judged note is excluded."""
        gold = np.array([any(note.labels.intersection(sources) for note in notes) for notes in self.notes])
        blanks = [[bool(note.unjudged.intersection(sources)) for note in notes] for notes in self.notes]
        is_judged = gold | ~np.array([all(flags) for flags in blanks])
        # Excluding these would keep the partly judged positives and drop the partly judged negatives.
        if partial_count := (is_judged & ~gold & [any(flags) for flags in blanks]).sum():
            raise NotesiftError(
                f"{name} is blank in some notes of {partial_count:,} reviewed units and positive in none, so it is "
                "unknown for them. Judge those notes, add --blank-as-zero, or select other labels with --label."
            )
        sample = self.select_units(is_judged, f"has {name} blank. Review more, or select other labels with --label.")
        remarks += format_count_warnings(
            {f"Reviewed units excluded for a blank {name}, assumed missing at random": int((~is_judged).sum())}
        )
        return ReviewedSample(sample.indices, gold[is_judged].astype(float), sample.weights, sample.strata)


def read_review(source: Table, labels: Table, reading: AnnotationOptions, remarks: list[str]) -> Review:
    """Read the randomly drawn notes of `source`, which needs note ids but no text."""
    run_id_column = get_recorded_options(read_record(labels)).id_column
    id_names = get_candidate_names(reading.id_column, (*filter(None, [run_id_column]), *ID_COLUMNS))
    table = read_table(source, encoding=reading.encoding, expect=[*id_names, *TEXT_COLUMNS])
    name = table.attrs["source"]
    id_column = require_column(table.columns, *id_names, source=name, option="--id-column")
    has_text = bool(
        reading.notes or find_column(table.columns, *get_candidate_names(reading.text_column, TEXT_COLUMNS))
    )
    has_design = bool(find_column(table.columns, DRAW_PROBABILITY))
    if not has_design and (column := find_column(table.columns, "stratum", "sampling_weight", "sample_weight")):
        raise NotesiftError(f"{name} has a {column} column but no {DRAW_PROBABILITY}. Add each row's probability.")
    if (clean_ids(table[id_column]) == "").any():
        raise NotesiftError(f"{name} has rows with no {id_column}, which cannot be joined to the labels.")
    # The reader requires a text, so a file of answers alone gets a placeholder.
    annotations = read_annotations(
        source if has_text else table.assign(text="note " + clean_ids(table[id_column])),
        replace(reading, id_column=id_column),
    )
    remarks += annotations.remarks
    notes = [note for note in annotations.notes if not note.training_only]
    if not notes:
        raise NotesiftError(
            f"Every note of {name} was picked by hand or by score, or its sample is unfinished, so it represents no "
            "population. Review a random sample."
        )
    remarks += format_count_warnings({"Picked notes, excluded from the sample": len(annotations) - len(notes)})
    annotations = replace(annotations, notes=notes, name=name)
    if has_text and isinstance(labels, str | Path):
        return Review(annotations, match_run_ids(Path(labels), annotations), has_text, has_design)
    return Review(annotations, {note.note_id: note.note_id for note in notes}, has_text, has_design)


def match_units(review: Review, units: Units, population: IndexArray, remarks: list[str]) -> UnitSample:
    """Find the reviewed units among `population`, the ascending indices of the units that have notes."""
    annotations = review.annotations
    run_ids = clean_ids(units.labels.notes["note_id"])
    check_leading_zeros(review.run_ids, run_ids.unique(), f"{annotations.name} and the labels")
    is_reviewed = run_ids.isin(review.run_ids).to_numpy()
    if run_ids[is_reviewed].duplicated().any():
        raise NotesiftError("Several labelled notes share a reviewed note's id. Label with a unique --id-column.")
    remarks += format_count_warnings(
        {"Reviewed notes that are not in the labels, excluded": len(review.run_ids) - int(is_reviewed.sum())}
    )
    positions = units.index.get_positions(np.flatnonzero(is_reviewed & ~units.notes["failed"]))
    candidates = np.flatnonzero(units.index.included.count_positions(positions))
    level = annotations.sample_level
    if level == "window":
        if units.name != level:
            raise NotesiftError(f"{annotations.name} is a sample of windows. Give its --cohort and window options.")
        # Overlapping windows share notes, so a reviewed note does not imply a sampled window.
        candidates = population[units.ids.iloc[population].isin({unit.id for unit in group_sampled_rows(annotations)})]
    elif level:
        group_sampled_rows(annotations)
    elif units.name != "note" and any(note.weight != 1 for note in annotations.notes):
        raise NotesiftError(
            f"{annotations.name} is a sample of notes, which cannot give a prevalence by {units.name}. "
            f"Use --by note, or review a sample of whole units."
        )
    if not len(candidates):
        raise NotesiftError(f"No unit has a note of {annotations.name}. Check that both files have the same note ids.")

    notes_by_id = {note.note_id: note for note in annotations.notes}
    notes_by_unit: dict[int, list[AnnotatedNote]] = {unit: [] for unit in candidates.tolist()}
    partial_units = set()
    pair_units, rows = units.index.find_pairs(units.index.labelled, candidates)
    for unit, run_id in zip(pair_units.tolist(), run_ids.take(rows), strict=True):
        if run_id in review.run_ids:
            notes_by_unit[unit].append(notes_by_id[review.run_ids[run_id]])
        elif run_id not in annotations.empty_note_ids:
            partial_units.add(unit)
    if partial_units:
        raise NotesiftError(
            f"{len(partial_units):,} of the {len(candidates):,} units with a note in {annotations.name} are only "
            f"partly reviewed, so their labels are unknown. Review every note of each sampled {units.name}, or use "
            + (f"--by {level} with the sample's options." if level else "--by note.")
        )
    unit_ids = units.ids.take(candidates)
    draws = {
        unit: _get_draw(notes, unit_id, level, units.name)
        for (unit, notes), unit_id in zip(notes_by_unit.items(), unit_ids, strict=True)
        if notes
    }
    weights = np.array([weight for weight, _ in draws.values()])
    if review.has_design:
        _check_frame(weights, len(population), annotations.name, remarks)
    else:
        weights *= len(population) / len(weights)
        remarks.append(
            f"{annotations.name} has no sampling columns, so it is taken as a simple random sample. "
            "If its notes were chosen in any other way, the estimates may be biased."
        )
    strata = np.unique([stratum or "" for _, stratum in draws.values()], return_inverse=True)[1]
    return UnitSample(population.searchsorted(list(draws)), [notes_by_unit[unit] for unit in draws], weights, strata)


def _get_draw(notes: list[AnnotatedNote], unit_id: str, level: str | None, name: str) -> tuple[float, str | None]:
    """Return the weight and stratum of the sampled unit that contains all of `notes`."""
    if level is None:
        return notes[0].weight, notes[0].stratum
    for unit in notes[0].units:
        if (level != "window" or unit.id == unit_id) and all(unit in note.units for note in notes):
            return unit.weight, unit.stratum
    raise NotesiftError(f"The review was sampled by {level}, and a {name} spans several of those. Use --by {level}.")


def _check_frame(weights: np.ndarray, unit_count: int, name: str, remarks: list[str]) -> None:
    """The weights sum to the size of the population that was sampled, which must include every analysed unit."""
    shortfall = unit_count - weights.sum()
    message = f"The weights of {name} represent {weights.sum():,.0f} of the {unit_count:,} units"
    # Under independent draws the sum has this variance; a design with a fixed size has less.
    if shortfall > 0.5 + 3 * np.sqrt(weights @ (weights - 1)):
        raise NotesiftError(
            f"{message}, so it was drawn from another population. Select that population with --where or --cohort."
        )
    if shortfall > 0.5 + 0.02 * unit_count:
        remarks.append(f"{message}. That is chance only if every unit could have been drawn.")
