"""What each note affirms, from a file of notes or from the output of `annotate` or `label`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypedDict

import pandas as pd

from notesift.corpora.columns import describe_columns, find_column, get_candidate_names
from notesift.corpora.labels import read_labels
from notesift.corpora.mentions import (
    ConceptKey,
    build_concept_tables,
    get_affirmed_concept,
    is_annotate_output,
    iter_affirmed_mentions,
)
from notesift.corpora.notes import DATE_COLUMNS, TIME_COLUMNS, Note, NoteOptions, Notes
from notesift.corpora.rows import Rows
from notesift.corpora.run_notes import RunNotes, join_notes, open_note_rows
from notesift.corpora.run_record import RunRecord, get_failures_path, read_record
from notesift.corpora.selection import parse_condition
from notesift.corpora.tables import compute_row_mask, read_table
from notesift.corpora.values import DateOrder, clean_ids, parse_times
from notesift.errors import NotesiftError
from notesift.nlp.options import PipelineOptions
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import Failure, iter_chunks
from notesift.serving.pool import InlinePool, ProcessPool, compute_pool_size
from notesift.studies.inputs.admissions import PERSON_COLUMNS
from notesift.studies.inputs.code_tables import is_label_output
from notesift.studies.inputs.terms import TermResolver, describe_selected_concepts, match_label_terms
from notesift.studies.output import Table, format_count_warnings

_DATES = (*DATE_COLUMNS, "visit_date", "encounter_date", "service_date")


class StudyNoteKeywordArguments(TypedDict, total=False):
    """The fields of `StudyNoteOptions`, as keyword arguments."""

    notes: Table | None
    where: str | Sequence[str]
    include_uncertain: bool
    include_descendants: bool
    text_column: str | None
    id_column: str | None
    patient_column: str | None
    time_column: str | None
    date_order: DateOrder | None
    encoding: str
    workers: int | None
    options: PipelineOptions


@dataclass(frozen=True, slots=True)
class StudyNoteOptions:
    """How a study reads its notes. Each field is the command line's option of that name."""

    notes: Table | None = None
    """The notes that were annotated or labelled, where the study is given that output."""
    where: str | Sequence[str] = ()
    """Conditions that select notes, such as `CATEGORY=Nursing`."""
    include_uncertain: bool = False
    """Count uncertain mentions as affirmed."""
    text_column: str | None = None
    """The column of note text. Like the next three, it is detected if None."""
    id_column: str | None = None
    """The column of note ids."""
    patient_column: str | None = None
    """The column of patient ids."""
    time_column: str | None = None
    """The column of note dates or times."""
    date_order: DateOrder | None = None
    """The order of day and month in ambiguous dates."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    workers: int | None = 1
    """The number of processes; None selects it automatically."""
    options: PipelineOptions = field(default_factory=PipelineOptions)
    """The pipeline's options."""
    include_descendants: bool = False
    """A term also selects the descendants of its concept."""

    @property
    def note_options(self) -> NoteOptions:
        where = (self.where,) if isinstance(self.where, str) else tuple(self.where)
        return NoteOptions(self.text_column, self.id_column, self.encoding, where=where)

    @property
    def patient_names(self) -> tuple[str, ...]:
        return get_candidate_names(self.patient_column, PERSON_COLUMNS)

    @property
    def date_names(self) -> list[tuple[str, ...]]:
        return [(self.time_column,)] if self.time_column else [_DATES, TIME_COLUMNS]

    def to_settings(self) -> dict[str, object]:
        return {
            "where": self.note_options.where,
            "include_uncertain": self.include_uncertain,
            "include_descendants": self.include_descendants,
            "pipeline": self.options,
        }


@dataclass(frozen=True, slots=True)
class AffirmedConcepts:
    notes: pd.DataFrame
    """A row of strings for each note that was read without error, indexed by its row index."""
    dates: pd.Series
    patients: pd.Series | None
    concepts: pd.DataFrame
    """The fields of `ConceptKey`."""
    mentions: pd.DataFrame
    """The indices of a `note` and of a `concept` that it affirms."""
    concepts_by_term: dict[str, list[int]]
    """The concepts of each term."""
    remarks: list[str]


def read_affirmed(
    source: Table,
    terms: Sequence[str],
    study_options: StudyNoteOptions,
    *,
    extra_columns: Sequence[str] = (),
    needs_patients: bool = False,
) -> AffirmedConcepts:
    """Read the concepts that each note of `source` affirms. `extra_columns` are kept if the notes have them."""
    if study_options.include_descendants and not terms:
        raise NotesiftError("--include-descendants applies to named terms, and none was given.")
    required_columns = _RequiredColumns(study_options, extra_columns, needs_patients)
    with _open_source(source, RunRecord(), required_columns) as rows:
        if is_label_output(rows.columns):
            tables = _read_label_output(source, terms, required_columns)
        elif is_annotate_output(rows.columns):
            tables = _read_annotate_output(source, rows, terms, required_columns)
        elif study_options.notes is not None:
            raise NotesiftError(f"--notes goes with the output of annotate or label, which {rows.source} is not.")
        else:
            tables = _read_notes(rows, terms, required_columns)
    table, usable, concepts, mentions, concepts_by_term, remarks = tables
    remarks += describe_selected_concepts(concepts, concepts_by_term) if concepts_by_term else []
    source_name = table.attrs["source"]
    if not usable.any():
        raise NotesiftError(f"{source_name} has no notes that could be read.")
    date_columns, patient = (
        required_columns.find_date_columns(table.columns, source_name),
        required_columns.find_patient_column(table.columns, source_name),
    )
    dates, *fallback_dates = (
        parse_times(table[column], source=source_name, order=study_options.date_order).values for column in date_columns
    )
    patients = clean_ids(table[patient]).replace("", None)[usable] if patient else None
    mentions = mentions[usable.to_numpy()[mentions["note"]]]
    dates = dates.fillna(fallback_dates[0]) if fallback_dates else dates
    return AffirmedConcepts(table[usable], dates[usable], patients, concepts, mentions, concepts_by_term, remarks)


_SourceTables = tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.DataFrame, dict[str, list[int]], list[str]]
"""The notes, whether each is usable, and the last four fields of `AffirmedConcepts`."""


@dataclass(frozen=True, slots=True)
class _RequiredColumns:
    """The columns of the notes that a study needs."""

    study_options: StudyNoteOptions
    extra_columns: Sequence[str]
    needs_patients: bool

    def find_date_columns(self, columns: Sequence[str], source: object) -> list[str]:
        matches = [find_column(columns, *names, source=source) for names in self.study_options.date_names]
        if not any(matches):
            raise _build_missing_column_error(
                self.study_options.time_column or "date", "--time-column", columns, source
            )
        return list(filter(None, matches))

    def find_patient_column(self, columns: Sequence[str], source: object) -> str | None:
        column = find_column(columns, *self.study_options.patient_names, source=source)
        if not column and (self.needs_patients or self.study_options.patient_column):
            raise _build_missing_column_error(
                self.study_options.patient_column or "patient", "--patient-column", columns, source
            )
        return column

    def get_note_options(self, rows: Rows) -> NoteOptions:
        columns, source = rows.columns, rows.source
        optional_columns = [
            self.find_patient_column(columns, source),
            *(find_column(columns, name, source=source) for name in self.extra_columns),
        ]
        keep = (*self.find_date_columns(columns, source), *filter(None, optional_columns))
        return replace(self.study_options.note_options, keep=keep)


def _build_missing_column_error(name: str, option: str, columns: Sequence[str], source: object) -> NotesiftError:
    advice = ", or give the file of notes with --notes" if "error" in columns else ""
    return NotesiftError(f"{source} has no {name} column. {describe_columns(columns)} Name one with {option}{advice}.")


def _open_source(source: Table, record: RunRecord, columns: _RequiredColumns) -> AbstractContextManager[Rows]:
    study_options = columns.study_options
    expect = [*study_options.patient_names, *sum(study_options.date_names, ()), *columns.extra_columns]
    return open_note_rows(source, record, study_options.note_options, expect)


class _ConceptExtractor:
    def __init__(self, config: JobConfig, include_uncertain: bool) -> None:
        self.job, self.include_uncertain = config.load_cached(), include_uncertain

    def extract_concepts(self, notes: Sequence[Note]) -> list[list[ConceptKey] | None]:
        return [
            None
            if isinstance(rows, Failure)
            else list(dict.fromkeys(filter(None, (get_affirmed_concept(row, self.include_uncertain) for row in rows))))
            for rows in self.job.run_per_note(notes)
        ]


def _iter_affirmed_concepts(
    notes: Iterable[Note], config: JobConfig, *, include_uncertain: bool, workers: int | None
) -> Iterator[list[ConceptKey] | None]:
    """For each note in turn, its concepts, or None if it failed."""
    worker_count, chunks = compute_pool_size(iter_chunks(notes), workers)
    create_worker = partial(_ConceptExtractor, config, include_uncertain)
    with ProcessPool(create_worker, worker_count) if worker_count > 1 else InlinePool(create_worker) as pool:
        for results in pool.map_items(_ConceptExtractor.extract_concepts, chunks):
            yield from results


def _read_notes(rows: Rows, terms: Sequence[str], required_columns: _RequiredColumns) -> _SourceTables:
    study_options, notes = required_columns.study_options, Notes(rows, required_columns.get_note_options(rows))
    term_resolver = TermResolver(terms, study_options.options, include_descendants=study_options.include_descendants)
    kept_rows: list[tuple[str, ...]] = []
    usable: list[bool] = []

    def iter_and_record_notes() -> Iterator[Note]:
        for note in notes:
            kept_rows.append(note.kept)
            yield note

    def iter_mentions(config: JobConfig) -> Iterator[tuple[int, ConceptKey]]:
        results = _iter_affirmed_concepts(
            iter_and_record_notes(),
            config,
            include_uncertain=study_options.include_uncertain,
            workers=study_options.workers,
        )
        for note_index, concepts in enumerate(results):
            usable.append(concepts is not None)
            yield from ((note_index, concept) for concept in concepts or ())

    with term_resolver.include_unknown_terms() as options:
        concepts, mentions = build_concept_tables(iter_mentions(JobConfig(options=options, include_text=False)))
    table = pd.DataFrame(kept_rows, columns=notes.kept_columns, dtype=str)
    table.attrs.update(source=str(rows.source), columns=rows.columns)
    remarks = [*term_resolver.get_warnings(), *_describe_excluded(notes), *_describe_failed(usable.count(False))]
    return table, pd.Series(usable, dtype=bool), concepts, mentions, term_resolver.match_concepts(concepts), remarks


def _read_annotate_output(
    source: Table, rows: Rows, terms: Sequence[str], required_columns: _RequiredColumns
) -> _SourceTables:
    study_options = required_columns.study_options
    if study_options.notes is None:
        raise NotesiftError(f"{rows.source} lacks the notes that have no mention. Give the file of notes with --notes.")
    run_vocabulary = read_record(source).options.get("vocab")
    if study_options.include_descendants and run_vocabulary and not study_options.options.vocab:
        raise NotesiftError(f"--include-descendants requires the run's hierarchy. Add --vocab {run_vocabulary}.")
    note_indices: dict[str, int] = {}
    affirmed = iter_affirmed_mentions(rows, study_options.include_uncertain)
    concepts, mentions = build_concept_tables(
        (note_indices.setdefault(note, len(note_indices)), concept) for note, concept in affirmed
    )
    note_ids = pd.Series(list(note_indices), dtype=str)
    table, row_indices, usable, remarks = _join_run(
        source, study_options.notes, note_ids, required_columns, lists_all_notes=False
    )
    failed = table.index.isin(_read_failed_ids(source))
    mentions["note"] = row_indices[mentions["note"]]
    term_resolver = TermResolver(terms, study_options.options, include_descendants=study_options.include_descendants)
    concepts_by_term = term_resolver.match_concepts(concepts)
    if absent := [term for term in term_resolver.unknown if not concepts_by_term[term]]:
        raise NotesiftError(
            f"{absent[0]} is not in the vocabulary, so annotate cannot find it. Give the notes instead."
        )
    remarks += [*term_resolver.get_warnings(), *_describe_failed(int((failed & usable).sum()))]
    return table.reset_index(drop=True), usable & ~failed, concepts, mentions, concepts_by_term, remarks


def _read_label_output(source: Table, terms: Sequence[str], required_columns: _RequiredColumns) -> _SourceTables:
    study_options = required_columns.study_options
    if study_options.include_descendants:
        raise NotesiftError("--include-descendants applies to concepts, and the output of label has only labels.")
    labels = read_labels(source, encoding=study_options.encoding)
    is_labelled = (labels.notes["error"] == "").to_numpy()
    all_labels = [(model, label) for model, names in labels.labels.items() for label in names]
    positive_labels = pd.MultiIndex.from_frame(labels.positives[["model", "label"]].astype(str))
    concept = pd.MultiIndex.from_tuples(all_labels, names=positive_labels.names).get_indexer(positive_labels)
    mentions = pd.DataFrame({"note": labels.positives["row"], "concept": concept})
    concepts = pd.DataFrame(
        [ConceptKey(f"{model}_{label}", "", "label") for model, label in all_labels], columns=ConceptKey._fields
    )
    if study_options.notes is None:
        table = labels.notes
        usable, remarks = compute_row_mask(table, study_options.note_options.where)
        usable &= is_labelled
    else:
        note_ids = labels.notes["note_id"]
        table, row_indices, usable, remarks = _join_run(
            source, study_options.notes, note_ids, required_columns, lists_all_notes=True
        )
        table = table.reset_index(drop=True)
        usable &= table.index.isin(row_indices[is_labelled])
        mentions = mentions.assign(note=row_indices[mentions["note"]])
    return (
        table,
        usable,
        concepts,
        mentions,
        match_label_terms(terms, all_labels),
        remarks + _describe_failed(int((~is_labelled).sum())),
    )


def _join_run(
    output: Table, source: Table, note_ids: pd.Series, columns: _RequiredColumns, *, lists_all_notes: bool
) -> tuple[pd.DataFrame, pd.Index, pd.Series, list[str]]:
    """The run's notes indexed by id, the row index of each of `note_ids`, the mask of `--where`, and remarks."""
    record = read_record(output)
    with _open_source(source, record, columns) as rows:
        options = columns.get_note_options(rows)
        options = replace(options, keep=(*options.keep, *(parse_condition(term).column for term in options.where)))
        run_notes = RunNotes(rows, record, options, set(clean_ids(note_ids)) if lists_all_notes else None)
        table, row_indices = join_notes(run_notes, note_ids)
    counts = run_notes.notes.counts
    outside_count = counts.pop("filtered", 0) + len(run_notes.skipped_ids)
    try:
        is_selected, remarks = compute_row_mask(table.reset_index(drop=True), options.where)
    except NotesiftError as error:
        run_filter = " ".join(f"--where {term}" for term in record.options.get("where", ())) or "no --where"
        raise NotesiftError(f"{error} Only the run's notes count, and it had {run_filter}.") from None
    remarks += [
        *format_count_warnings({"Notes that the run did not read, left out": outside_count}),
        *_describe_excluded(run_notes.notes),
    ]
    if not run_notes.is_verifiable:
        remarks.append("The notes were joined by id alone, since the run has no digest or --notes has no text.")
    return table, row_indices, is_selected, remarks


def _read_failed_ids(output: Table) -> list[str]:
    """A note that `annotate` failed on has no row, but must not count as one that affirms nothing."""
    if isinstance(output, pd.DataFrame):
        return list(clean_ids(pd.Series(read_record(output).failed_ids, dtype=str)))
    if not (path := get_failures_path(Path(output))).is_file():
        return []
    return list(clean_ids(read_table(path, only=["note_id"])["note_id"]))


def _describe_excluded(notes: Notes) -> list[str]:
    notes.selection.check_matches()
    counts = {
        "Notes left out by --where": notes.counts["filtered"],
        "Notes with no text, which affirm nothing": notes.counts["empty"],
        "Notes marked as withdrawn (ISERROR), left out": notes.counts["withdrawn"],
    }
    reader_remarks = [*notes.source.remarks, *notes.source.describe_skipped()]
    return [*reader_remarks, *format_count_warnings(counts), *notes.selection.describe_unmatched_values()]


def _describe_failed(count: int) -> list[str]:
    return format_count_warnings({"Notes that could not be read, left out (notesift annotate lists them)": count})
